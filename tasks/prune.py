"""Delete the models and builds that no server and no rollback needs. Not part of a deploy."""

from llamastead.run import task

task("prune")
