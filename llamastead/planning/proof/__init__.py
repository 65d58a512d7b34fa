"""Judges whether a running server does what was planned."""
