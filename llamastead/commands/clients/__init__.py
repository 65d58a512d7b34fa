"""Configs for the programs that talk to a server."""
