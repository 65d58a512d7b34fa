"""On a Proxmox node or an LXC host: its driver, then its guests, before any guest's own tasks."""

from llamastead.run import task

task("guests")
