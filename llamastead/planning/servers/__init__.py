"""Servers: their command lines, units and generations."""
