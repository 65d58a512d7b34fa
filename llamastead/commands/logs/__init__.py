"""`llamastead logs`."""
