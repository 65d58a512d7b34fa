"""llama.cpp's back ends: one type, and a module for each row of data/backends.yaml."""
