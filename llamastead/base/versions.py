"""Dotted versions of drivers, kernels, toolkits and tags, made comparable."""

import re


def numbers(version: str) -> tuple[int, ...]:
    """The first run of dotted numbers: "6.12.9+deb13-amd64" gives (6, 12, 9)."""
    found = re.search(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def within(version: str, wanted: str) -> bool:
    """580.173.02 is within 580, within itself, and within a word such as "auto"."""
    return numbers(version)[: len(numbers(wanted))] == numbers(wanted)


def driver_release(package_version: str) -> str | None:
    """The driver that a package is part of: "1:580.95.05-0ubuntu1" gives "580.95.05"."""
    found = re.match(r"(?:\d+:)?(\d{3}(?:\.\d+){1,2})(?!\d)", package_version)
    return found[1] if found else None


def kernel_order(kernel: str) -> tuple[int, ...]:
    """Kernels of one series differ after the dash: 6.8.0-100-generic follows 6.8.0-90-generic."""
    return tuple(map(int, re.findall(r"\d{1,9}", kernel)))
