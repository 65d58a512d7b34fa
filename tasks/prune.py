"""Delete the models and builds that no server and no rollback needs. Not part of a deploy."""

from llamastead.operations import prune
from llamastead.run import planned

if planned(adding=False):
    prune.prune(name="Delete what nothing needs")
