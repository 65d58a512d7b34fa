"""Add the pins that llamastead.lock lacks. Existing pins stay as they are."""

from llamastead.run import task

task("lock")
