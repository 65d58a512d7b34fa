"""One address for many servers."""
