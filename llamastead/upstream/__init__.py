"""What is asked of git and the Hub."""
