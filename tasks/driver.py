"""Have the driver running. It comes late in a deploy, so that a reboot waits for all else."""

from llamastead.run import task

task("driver")
