"""From a bare Linux host to a proven llama.cpp server."""

__version__ = "0.1.0"
