"""Packages and their sources, on systems that use apt."""
