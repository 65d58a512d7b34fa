"""Start the downloads and leave them running, beside whatever comes next."""

from llamastead.operations import models
from llamastead.run import planned

if planned("lock", "packages", "accounts"):
    models.start_fetching(name="Start the downloads")
