"""NVIDIA's driver and toolkits, and what the back ends need on top of them."""
