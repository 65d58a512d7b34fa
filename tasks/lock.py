"""Add the pins that llamastead.lock lacks. No pin moves."""

from llamastead.run import task

task("lock")
