"""The llama.cpp build, and its Docker image."""
