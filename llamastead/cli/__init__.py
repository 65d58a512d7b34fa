"""The `llamastead` command."""

# gevent must patch the standard library before anything imports ssl.
import pyinfra_cli  # noqa: F401
