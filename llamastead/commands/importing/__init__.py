"""From a command in a guide to a server's entry. Nothing here runs or expands the text."""
