"""pyinfra operations that make a host match its plan."""
