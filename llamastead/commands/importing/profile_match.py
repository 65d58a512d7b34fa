"""Which of our profiles an entry is, or nearly is."""

from collections.abc import Iterator
from functools import cache

from llamastead.data.tables import table
from llamastead.settings.model_name import HubModel
from llamastead.settings.option_names import identity, long_name
from llamastead.settings.profile import profile_names
from llamastead.settings.server import Server, read_server

_TRUTH = {"on": True, "true": True, "off": False, "false": False}
_LEAST_SHARE = 2 / 3
_LEAST_WITHOUT_A_MODEL = 6  # fewer options are anyone's


def profile_remarks(server: Server, model: str | None) -> Iterator[str]:
    """`model` is the entry's, as written."""
    given = _settings(server)
    sampling = {*map(identity, table("option_names")["sampling"])}
    for name, profile in _profiles().items():
        ours = _settings(profile)
        shared, every = given.keys() & ours.keys(), (given.keys() | ours.keys()) - sampling
        if model is None:
            has_model = len(shared) >= _LEAST_WITHOUT_A_MODEL
        else:
            has_model = _is_model_of(profile, server, model)
        agrees = all(given[key] == ours[key] for key in shared)
        if not (has_model and agrees and len(shared & every) >= _LEAST_SHARE * len(every)):
            continue
        remark = f'This matches our profile for {profile.model}: {{"profile": "{name}"}}.'
        for verb, keys in (("adds", ours.keys() - shared), ("lacks", given.keys() - shared)):
            names = sorted(long_name(key).lstrip("-") for key in keys)
            remark += f" The profile {verb} {', '.join(names)}." * bool(names)
        yield remark


def _is_model_of(profile: Server, server: Server, written: str) -> bool:
    """From the Hub, or as a file with the name that it has there."""
    assert isinstance(profile.model, HubModel)
    stem = profile.model.repo.partition("/")[2].removesuffix("-GGUF")
    if written.lower().endswith(f"{stem}-{profile.model.choice}.gguf".lower()):
        return True
    return isinstance(server.model, HubModel) and server.model.key == profile.model.key


@cache
def _profiles() -> dict[str, Server]:
    return {name: read_server(name, {"profile": name}) for name in profile_names(None)}


def _settings(server: Server) -> dict[str, object]:
    """The same for every spelling of an option and its value."""
    settings: dict[str, object] = {
        key: True for key in ("mlock", "mmproj", "draft") if getattr(server, key)
    }
    for option in server.args:
        text = " ".join(option.values).lower()
        value: object = _TRUTH.get(text, text)
        if not option.values:
            value = option.off == long_name(option.flag).startswith("--no-")
        elif text.replace(".", "", 1).isdecimal():
            value = float(text)  # 1.0 also equals True
        settings[identity(option.flag)] = value
    return settings
