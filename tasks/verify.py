"""Hash every model file again, and repair what has rotted. Not part of a deploy."""

from llamastead.operations import verify
from llamastead.run import planned

if planned(adding=False):
    verify.verify(name="Hash the models again; repair any, and restart its servers")
