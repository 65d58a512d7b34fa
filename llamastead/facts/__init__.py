"""What hosts say, parsed. Nothing here changes a host."""
