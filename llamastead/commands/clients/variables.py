"""Clients that are set up by variables, as lines for a POSIX shell."""

import json
import shlex
from collections.abc import Mapping, Sequence

from llamastead.base.problems import Refused
from llamastead.commands.clients.config import Config, left_out, shown_key
from llamastead.commands.clients.endpoint import NO_KEY, Endpoint, by_url


def openai(endpoints: Sequence[Endpoint], show_key: bool) -> Config:
    """Several are all behind one gateway, and so differ only in their model."""
    endpoint = next((each for each in endpoints if each.role == "chat"), endpoints[0])
    words = {
        "OPENAI_BASE_URL": shlex.quote(endpoint.client_url.url),
        "OPENAI_API_BASE": shlex.quote(endpoint.client_url.url),  # the older name
        "OPENAI_API_KEY": key_word(endpoint, show_key),
        "OPENAI_MODEL": shlex.quote(endpoint.name),
        "OPENAI_CONTEXT_LENGTH": str(endpoint.context),
        "OPENAI_TIMEOUT": str(endpoint.timeout.seconds),
    }
    hint = (
        "OpenAI's libraries read the URL and the key by themselves. Pass the timeout yourself: "
        'OpenAI(timeout=float(os.environ["OPENAI_TIMEOUT"])).'
    )
    hints = [hint]
    if others := ", ".join(each.name for each in endpoints if each is not endpoint):
        hints.append(
            f'OPENAI_MODEL is "{endpoint.name}", and the context and timeout are that model\'s. '
            f"The same URL and key also serve: {others}."
        )
    return Config(_exports(words), hints)


def open_webui(endpoints: Sequence[Endpoint], show_key: bool) -> Config:
    chats = [each for each in endpoints if each.role == "chat"]
    embedder = [each for each in endpoints if each.role == "embed"][:1]
    why = "this config takes only chat models and one embedding model"
    hints = left_out(endpoints, [*chats, *embedder], why)
    for each in (each for each in chats if ";" in each.key):
        raise Refused(
            f'{each.subject}: its API key has a ";", at which Open WebUI splits its keys.',
            "Give it another key, and deploy.",
        )
    words = {}
    if connections := by_url(chats):
        firsts = [models[0] for models in connections.values()]
        words["ENABLE_OPENAI_API"] = "true"
        words["OPENAI_API_BASE_URLS"] = shlex.quote(
            ";".join(each.client_url.url for each in firsts)
        )
        words["OPENAI_API_KEYS"] = "';'".join(key_word(each, show_key) for each in firsts)
        if options := _connection_options(connections):
            words["OPENAI_API_CONFIGS"] = shlex.quote(json.dumps(options))
    for each in embedder:
        words["RAG_EMBEDDING_ENGINE"] = "openai"
        words["RAG_EMBEDDING_MODEL"] = shlex.quote(each.name)
        words["RAG_OPENAI_API_BASE_URL"] = shlex.quote(each.client_url.url)
        words["RAG_OPENAI_API_KEY"] = key_word(each, show_key)
    for each in (each for each in [*chats, *embedder] if each.trusted_file):
        words["AIOHTTP_CLIENT_SSL_CERT_FILE"] = shlex.quote(each.trusted_file)
    seconds = str(max(each.timeout.seconds for each in [*chats, *embedder]))
    words |= {"AIOHTTP_CLIENT_TIMEOUT": seconds, "AIOHTTP_CLIENT_STREAM_IDLE_TIMEOUT": seconds}
    hints += [
        "Evaluate this in the shell that starts Open WebUI. In Docker, pass each name with -e, "
        "and use --network host for a loopback URL.",
        "Connections that Open WebUI has already stored override these variables: change them in "
        "its admin settings.",
    ]
    contexts = "".join(f"# {each.name}: {each.context} tokens per request\n" for each in chats)
    # Comments come last: an unquoted eval joins the lines.
    return Config(_exports(words) + contexts, hints)


def _connection_options(connections: Mapping[str, list[Endpoint]]) -> dict[int, dict[str, object]]:
    names = [each.name for models in connections.values() for each in models]
    options: dict[int, dict[str, object]] = {}
    for number, (place, models) in enumerate(connections.items()):
        # Of two models with one name, it would show only one.
        if len({*names}) < len(names):
            options[number] = {"prefix_id": place}
        # A gateway also lists the models that cannot chat.
        if models[0].behind:
            options.setdefault(number, {})["model_ids"] = [each.name for each in models]
    return options


def key_word(endpoint: Endpoint, show_key: bool) -> str:
    source = endpoint.key_source
    if source is None:
        return NO_KEY
    if show_key:
        return shlex.quote(shown_key(endpoint))
    if source.kind == "env":
        return f'"${{{source.place}}}"'
    # Without the byte order mark and line end that a deploy drops too.
    return f"\"$(LC_ALL=C tr -cd '!-~' < {shlex.quote(source.place)})\""


def _exports(words: Mapping[str, str]) -> str:
    return "".join(f"export {name}={word}\n" for name, word in words.items())
