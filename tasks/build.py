"""Build the pinned llama.cpp, beside any earlier build."""

from llamastead.run import task

task("build")
