"""Hash every model file again, and repair any that is corrupt. Not part of a deploy."""

from llamastead.run import task

task("verify")
