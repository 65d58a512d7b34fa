"""Have every pinned file on the host, verified."""

from llamastead.operations import models
from llamastead.run import planned

if planned("lock", "packages", "accounts"):
    models.fetch(name="Fetch and verify the models")
