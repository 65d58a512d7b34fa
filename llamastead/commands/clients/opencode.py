"""opencode.json: one provider for each URL."""

import json
import re
from collections.abc import Sequence

from llamastead.commands.clients.config import Config, check_pasted, left_out, shown_key
from llamastead.commands.clients.endpoint import NO_KEY, Endpoint, by_url
from llamastead.commands.clients.variables import key_word

# Only for a variable: it escapes what it reads from a file.
_MISREAD = re.compile(r'["\\]|\{file:')


def opencode(endpoints: Sequence[Endpoint], show_key: bool) -> Config:
    chats = [each for each in endpoints if each.role == "chat"]
    hints = left_out(endpoints, chats, "opencode uses only chat models")
    providers, references = {}, []
    for name, models in by_url(chats).items():
        first = models[0]
        if first.key_source is None:
            key = NO_KEY
        elif show_key:
            key = shown_key(first)
        # opencode finds the path in the raw text, where JSON's escapes are not yet undone.
        elif first.key_source.kind == "file" and _is_plain(first.key_source.place):
            references.append(key := f"{{file:{first.key_source.place}}}")
        else:
            check_pasted(first, "opencode", _MISREAD, 'has a double quote, a backslash or "{file:"')
            references.append(key := f"{{env:{first.variable}}}")
            if first.key_source.kind == "file":
                export = f"export {first.variable}={key_word(first, show_key=False)}"
                hints.append(
                    "opencode's config cannot refer to the path of this key file. Before you "
                    f"start opencode, run: {export}"
                )
        milliseconds = 1000 * max(model.timeout.seconds for model in models)
        providers[name] = {
            "npm": "@ai-sdk/openai-compatible",
            "name": f"{first.unit} on {first.host}",
            "options": {"baseURL": first.client_url.url, "apiKey": key}
            | dict.fromkeys(("timeout", "headerTimeout", "chunkTimeout"), milliseconds),
            "models": {model.name: _model(model) for model in models},
        }
    config = {
        "$schema": "https://opencode.ai/config.json",
        "model": f"{next(iter(providers))}/{chats[0].name}",
        "provider": providers,
    }
    text = json.dumps(config, indent=2, ensure_ascii=False)

    def unless_ours(found: re.Match[str]) -> str:
        return "{" if text.startswith(tuple(references), found.start()) else "\\u007b"

    hints.append("Merge this into opencode.json, in a project or in ~/.config/opencode.")
    return Config(re.sub(r"\{(?=env:|file:)", unless_ours, text) + "\n", hints)


def _is_plain(path: str) -> bool:
    return path.isprintable() and not re.search(r'[{}"\\]', path)


def _model(model: Endpoint) -> dict[str, object]:
    return {
        "name": model.name,
        "tool_call": model.tools,
        "attachment": model.vision,
        "modalities": {"input": ["text", *["image"] * model.vision], "output": ["text"]},
        "limit": {"context": model.context, "output": model.answer},
    }
