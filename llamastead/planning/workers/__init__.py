"""Servers that spread their layers over other hosts, through llama.cpp's RPC back end."""
