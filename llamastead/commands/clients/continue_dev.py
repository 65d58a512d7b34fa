"""Continue's config.yaml."""

import re
from collections.abc import Sequence

import yaml

from llamastead.base.problems import Refused
from llamastead.commands.clients.config import Config, check_pasted, shown_key
from llamastead.commands.clients.endpoint import NO_KEY, Endpoint, by_url

_ROLES = {"chat": ("chat", "edit", "apply"), "embed": ("embed",), "rerank": ("rerank",)}
# A secret passes through .env, and is then read as YAML 1.2: Continue drops any quotes of ours.
_MISREAD = re.compile(
    r"""\# | ^[][{},&*!|>'"%@`] | :$
    | ^(?: [-?~] | null | true | false | 0o[0-7]+ | 0x[\da-f]+ | \.nan
         | [-+]?(?: \.inf | (?:\.\d+|\d+\.?\d*) (?:e[-+]?\d+)? ) )$""",
    re.VERBOSE | re.IGNORECASE,
)


class _Dumper(yaml.SafeDumper):
    """Continue reads YAML 1.2, in which a bare 1e3 or 0o7 is a number."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        numeric = tag.endswith(":str") and re.match(r"[-+.\d]", value)
        return super().represent_scalar(tag, value, '"' if numeric else style)


def continue_dev(endpoints: Sequence[Endpoint], show_key: bool) -> Config:
    names = [each.name for each in endpoints]
    models, hints = [], ["Merge this into ~/.continue/config.yaml."]
    for place, served in by_url(endpoints).items():
        first = served[0]
        if first.key_source is None:
            key = NO_KEY
        elif show_key:
            key = _literal(first)
        else:
            check_pasted(first, "Continue", _MISREAD, 'has a "#" or is not plain text in YAML')
            key = f"${{{{ secrets.{first.variable} }}}}"
            source = first.key_source
            where = source.place if source.kind == "file" else f"${source.place}"
            hints.append(f"In ~/.continue/.env, set {first.variable} to the key in {where}.")
        for each in served:
            title = each.name if names.count(each.name) == 1 else f"{each.name} ({place})"
            models.append(_model(each, title, key))
    config = {"name": "llamastead", "version": "1.0.0", "schema": "v1", "models": models}
    return Config(yaml.dump(config, Dumper=_Dumper, sort_keys=False, width=2**16), hints)


def _literal(endpoint: Endpoint) -> str:
    if "${{" in (key := shown_key(endpoint)):
        raise Refused(
            f"{endpoint.subject}: Continue would read part of its API key as a template.",
            "Give it another key, and deploy.",
        )
    return key


def _model(endpoint: Endpoint, title: str, key: str) -> dict[str, object]:
    model: dict[str, object] = {
        "name": title,
        "provider": "openai",
        "model": endpoint.name,
        "apiBase": endpoint.client_url.url,
        "apiKey": key,
        "roles": list(_ROLES[endpoint.role]),
    }
    if endpoint.role == "chat":
        model["capabilities"] = ["tool_use"] * endpoint.tools + ["image_input"] * endpoint.vision
        limits = {"contextLength": endpoint.context, "maxTokens": endpoint.answer}
        model["defaultCompletionOptions"] = limits
    # Its sockets take this as seconds, and its OpenAI adapter as milliseconds. This suits both.
    options: dict[str, object] = {"timeout": 1000 * endpoint.timeout.seconds}
    if endpoint.trusted_file:
        options["caBundlePath"] = endpoint.trusted_file
    return model | {"requestOptions": options}
