"""Start the servers that changed, prove them, and remove those that left the inventory."""

from llamastead.operations import lock_file, servers, watch
from llamastead.run import planned

if plan := planned("build", "image", "models", "driver"):
    watch.install(name="Watch for servers that hang")
    servers.serve(name=servers.name_of_step(plan), rolls=True)
    lock_file.record_fits(name='Pin what "auto" came to')
    servers.publish(name="Record what is installed")
    servers.summarise(name="Report")
