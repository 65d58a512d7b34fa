"""Start the servers that changed, prove them, and remove those that left the inventory."""

from llamastead.run import task

task("servers")
