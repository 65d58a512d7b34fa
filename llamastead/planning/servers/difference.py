"""What sets one generation apart from another, in a few words."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace

from llamastead.base import layout
from llamastead.facts.launcher import FILE_FLAGS, Launch
from llamastead.settings.args import Option, value_of
from llamastead.settings.duration import duration_text

_MOST_OPTIONS, _LONGEST = 6, 50


def difference(old: Launch | None, new: Launch | None) -> str:
    """Variables are not shown: one may be a secret."""
    if old is None or new is None:
        return "another launcher"
    words = []
    if old.build != new.build:
        words.append("another build")
    if old.files != new.files:
        words.append("other model files")
    before, now = old.contents, new.contents
    words += [f"{path} has changed" for path in now if before.get(path, now[path]) != now[path]]
    words += [f"with {path}" for path in new.copies if path not in before and old.copies]
    then, since = ([link.worker for link in launch.workers] for launch in (old, new))
    if then != since:
        words.append(f"with the workers {', '.join(since)}" if since else "without workers")
    elif old.workers != new.workers and (old.build, old.files) == (new.build, new.files):
        words.append("a worker has changed")
    if old.cards != new.cards:
        words.append("other cards" if old.cards else "it is tied to its cards")
    return (
        ", ".join([*words, *settings_changed(old, new)]) or "other variables, unit or file contents"
    )


def settings_changed(old: Launch, new: Launch) -> list[str]:
    old, new = _as_clients_see(old), _as_clients_see(new)
    words = [f'with "{name}"' for name in new.members if name not in old.members]
    words += [f'without "{name}"' for name in old.members if name not in new.members]
    before, now = (launch.idle and launch.idle.seconds for launch in (old, new))
    if before != now:
        words.append(f'with "idle_stop" {duration_text(now)}' if now else 'without "idle_stop"')
    words += _options(old, new)
    for name in (name for name in new.members if name in old.members):
        own = _options(old.members[name], new.members[name], {*old.options, *new.options})
        words += [f'"{name}" {change}' for change in own]
    return words


def _as_clients_see(launch: Launch) -> Launch:
    if not launch.idle:
        return launch
    public = {"--host": (launch.idle.listen,), "--port": (str(launch.idle.port),)}
    options = tuple(replace(o, values=public.get(o.flag, o.values)) for o in launch.options)
    members = {name: _as_clients_see(member) for name, member in launch.members.items()}
    return replace(launch, options=options, members=members)


def _options(old: Launch, new: Launch, told: Iterable[Option] = ()) -> Iterator[str]:
    before, now = (
        [f"{posixpath.basename(path)} at {scale:g}" for path, scale in launch.adapters]
        for launch in (old, new)
    )
    if before != now:
        yield f'with "lora" {" and ".join(now)}' if now else 'without "lora"'
    told = {*told, *old.adapter_options, *new.adapter_options}
    told |= {o for each in (old, new) if each.workers for o in each.options if o.flag == "--rpc"}
    for word, these, those in (("with", new, old), ("without", old, new)):
        options = [
            str(option)
            for option in these.options
            if option not in those.options and option not in told and option.flag not in FILE_FLAGS
            if layout.COPIES not in str(option) or not value_of(those.options, option.flag)
        ]
        shown = [_cut(" ".join(text.split())) for text in options[:_MOST_OPTIONS]]
        if shown:
            yield " ".join([word, *shown, *["…"] * (len(options) > len(shown))])


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
