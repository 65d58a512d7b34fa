"""Remove what we added. Models and the driver stay unless told otherwise. Not part of a deploy."""

from llamastead.run import task

task("uninstall")
