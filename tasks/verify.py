"""Hash every model file again, and repair what has rotted. Not part of a deploy."""

from llamastead.run import task

task("verify")
