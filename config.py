"""pyinfra reads this first. It makes Ctrl-C, or a run that matches no host, exit non-zero."""

from llamastead.run import configure

configure()
