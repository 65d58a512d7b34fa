"""Make the users that build and serve, and our folders."""

from llamastead.run import task

task("accounts")
