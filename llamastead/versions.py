"""Dotted versions of drivers, kernels, toolkits and tags, made comparable."""

import re


def numbers(version: str) -> tuple[int, ...]:
    """The first run of dotted numbers: "6.12.9+deb13-amd64" gives (6, 12, 9)."""
    found = re.search(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()
