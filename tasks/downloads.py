"""Start the downloads and leave them running, beside whatever comes next."""

from llamastead.run import task

task("downloads")
