"""Model files on a host."""
