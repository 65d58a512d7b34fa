"""Build the pinned llama.cpp, beside any earlier build."""

from llamastead.operations import llama_cpp
from llamastead.run import planned

if planned("lock", "packages", "accounts"):
    llama_cpp.build(name="Build llama.cpp")
