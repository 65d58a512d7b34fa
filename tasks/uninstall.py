"""Remove what we added. Models and the driver stay unless told otherwise. Not part of a deploy."""

from llamastead.operations import uninstall
from llamastead.run import leaving

if leaving():
    uninstall.uninstall(name="Remove llamastead")
