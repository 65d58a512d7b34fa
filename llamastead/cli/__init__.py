"""The `llamastead` command: its arguments and exit codes."""
