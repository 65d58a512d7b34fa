"""Download every pinned model file that the host lacks, and verify it."""

from llamastead.run import task

task("models")
