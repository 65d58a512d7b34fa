"""Have every pinned file on the host, verified."""

from llamastead.run import task

task("models")
