"""Undo the last deploy's switch, with no build and no download. Not part of a deploy."""

from llamastead.run import task

task("rollback")
