"""Undo the last deploy's switch, with no build and no download. Not part of a deploy."""

from llamastead.operations import rollback, servers, watch
from llamastead.run import planned

if planned(adding=False) and rollback.roll_back(name="Go back, and prove the servers"):
    watch.install(name="Watch for servers that hang")
    servers.publish(name="Record what is installed")
    rollback.summarise(name="Report")
