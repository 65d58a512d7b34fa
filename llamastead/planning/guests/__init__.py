"""A hypervisor's containers and virtual machines."""
