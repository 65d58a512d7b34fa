"""Adapters and their scales as llama-server's options, in an order that gives them their ids."""

from collections.abc import Iterable, Sequence

from llamastead.base.problems import Refused
from llamastead.formats.path_lists import join_paths, split_paths
from llamastead.settings.args import Option, Options

Scaled = tuple[str, float]  # a path, and its scale


def write_adapters(adapters: Sequence[Scaled], takes_lists: bool) -> Options:
    """Older builds take one adapter in each option, and its scale as a second word."""
    scaled = any(scale != 1 for _, scale in adapters)
    if not takes_lists and not scaled and not any("," in path for path, _ in adapters):
        return tuple(Option("--lora", (path,)) for path, _ in adapters)
    if not takes_lists:
        return tuple(Option("--lora-scaled", (path, f"{scale:g}")) for path, scale in adapters)
    for path in (path for path, _ in adapters if scaled and ":" in path):
        raise Refused(
            f'llama.cpp cannot take a "scale" beside {path}, since that path has a colon.',
            "Rename the file or its folder.",
        )
    parts = [(path, f"{scale:g}" * scaled) for path, scale in adapters]
    return (Option("--lora-scaled" if scaled else "--lora", (join_paths(parts),)),)


def read_adapters(options: Iterable[Option]) -> list[Scaled]:
    """Of those that `write_adapters` wrote."""
    parts = []
    for option in options:
        if option.flag == "--lora-scaled" and len(option.values) == 2:
            parts += split_paths(join_paths([(option.values[0], option.values[1])]), scaled=True)
        elif option.flag in ("--lora", "--lora-scaled") and option.values:
            parts += split_paths(option.values[0], option.flag == "--lora-scaled")
    return [(path, float(scale or 1)) for path, scale in parts]
