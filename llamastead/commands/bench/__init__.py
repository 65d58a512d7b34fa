"""`llamastead bench` and `compare`: how fast a server is, and was."""
