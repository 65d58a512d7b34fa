"""The host's system, kernels and cards."""
