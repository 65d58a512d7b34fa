"""`llamastead restart`, `stop` and `start`."""
