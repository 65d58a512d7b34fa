"""Everything that uses pyinfra's private names, and so caps its version."""
