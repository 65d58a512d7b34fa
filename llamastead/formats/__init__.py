"""Files and names that we read or write: the lock file, GGUF, quants, the router's preset."""
