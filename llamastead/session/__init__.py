"""The state of one run: what is known of each host, and what became of it."""
