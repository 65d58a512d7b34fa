"""Load the driver. This comes late in a deploy, so that any reboot follows the other work."""

from llamastead.run import task

task("driver")
