"""`llamastead tune`: a search for faster settings, on the real host."""
