"""What clients need of a server beyond an answer. Each try gives its outcome, or is refused."""

import json
from collections.abc import Callable, Mapping

from llamastead.base.problems import Problem, Refused, quoted_lines
from llamastead.commands.bench.prompts import Prompts
from llamastead.commands.status.findings import ServerStatus
from llamastead.facts.reply import Reply, as_object
from llamastead.operations.proof.image_proof import check_images
from llamastead.planning.servers.server import ServerPlan
from llamastead.remote.api import Api
from llamastead.remote.shell import ConnectionLost

ANSWER_SECONDS = 900
FILL_SECONDS = 6 * 3600  # a long context, on a CPU
_TEMPLATE_FIX = (
    'Remove "no-jinja" and any "chat-template" from "args", or give the model\'s current one as '
    '"chat-template-file". A newer upload or llama.cpp may fix it: run "llamastead update".'
)
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}},
    "required": ["city"],
    "additionalProperties": False,
}


def try_all(api: Api, server: ServerPlan, shown: ServerStatus) -> list[Problem]:
    if server.role != "chat":
        shown.notes.append("It generates no text, so --deep has nothing to try.")
        return []
    problems: list[Problem] = []
    attempts: dict[str, Callable[[], str]] = {
        "template": lambda: _template(api),
        "json": lambda: _json(api),
        "tools": lambda: _tools(api),
        "image": lambda: _image(api),
        "context": lambda: _fill(api, server, shown.context or 0),
    }
    for name, attempt in attempts.items():
        try:
            shown.deep[name] = attempt()
        except ConnectionLost:
            raise
        except Refused as refused:
            shown.deep[name] = "failed"
            problems += refused.problems
    return problems


def _chat(api: Api, content: object, more: Mapping[str, object]) -> Reply:
    values = {
        "messages": [{"role": "user", "content": content}],
        "temperature": 0,
        "max_tokens": 1024,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    return api.ask("/v1/chat/completions", {**values, **more}, ANSWER_SECONDS)


def _said(reply: Reply) -> str:
    said = reply.at("choices", 0, "message", "content")
    return (
        quoted_lines([" ".join(said.split())])
        if isinstance(said, str) and said.strip()
        else str(reply)
    )


def _template(api: Api) -> str:
    conversation = {"system": "Be brief.", "user": "Name a river.", "assistant": "The Seine."}
    messages = [{"role": role, "content": text} for role, text in conversation.items()]
    messages.append({"role": "user", "content": "Name a lake."})
    reply = api.ask("/apply-template", {"messages": messages})
    if not isinstance(prompt := reply.at("prompt"), str):
        raise Refused(f"its chat template fails on a short conversation:{reply}", _TEMPLATE_FIX)
    for message in (message for message in messages if message["content"] not in prompt):
        raise Refused(f"its chat template drops the {message['role']}'s message.", _TEMPLATE_FIX)
    return "ok"


def _json(api: Api) -> str:
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _CITY}}
    reply = _chat(api, "Give the capital of France as JSON.", {"response_format": wanted})
    if not _names_a_city(reply.at("choices", 0, "message", "content")):
        raise Refused(
            f"it was asked for JSON that follows a schema, but did not return it:{_said(reply)}",
            _TEMPLATE_FIX,
        )
    return "ok"


def _tools(api: Api) -> str:
    if api.ask("/props").at("chat_template_caps", "supports_tools") is False:
        return "not in its chat template"
    tool = {"name": "weather", "description": "Today's weather in a city", "parameters": _CITY}
    more = {"tools": [{"type": "function", "function": tool}], "tool_choice": "required"}
    reply = _chat(api, "What is the weather in Paris?", more)
    called = ("choices", 0, "message", "tool_calls", 0, "function")
    if reply.at(*called, "name") != "weather" or not _names_a_city(reply.at(*called, "arguments")):
        fix = f"{_TEMPLATE_FIX} A small model or a low quant may be unable to call tools."
        raise Refused(f"it was asked to call a tool, but did not:{_said(reply)}", fix)
    return "ok"


def _names_a_city(given: object) -> bool:
    text = given if isinstance(given, str) else json.dumps(given)
    return isinstance(as_object(text).get("city"), str)


def _image(api: Api) -> str:
    if not api.ask("/props").at("modalities", "vision"):
        return "no mmproj for images"
    check_images(api, strictly=True)
    return "ok"


def _fill(api: Api, server: ServerPlan, context: int) -> str:
    """Some buffers grow with the prompt, so a server that has loaded may still run out."""
    if api.slots().busy:  # slots may share one cache, and a full one fails every request
        return "not tried, since it has a client's request"
    count = max(context - 8, 1)
    prompt = Prompts(api, count).of(count)
    values = {
        "prompt": prompt,
        "n_predict": 2,
        "cache_prompt": False,
        "response_fields": ["timings"],
    }
    reply = api.ask("/completion", values, FILL_SECONDS)
    if reply.at("timings", "prompt_n") != count:
        raise Refused(
            f"it fails on a prompt of {count} tokens, which its context should hold:{reply}",
            f'Lower "ctx-size" or "ubatch-size" in "args". See "llamastead logs {server.name}".',
        )
    return f"{count} tokens in {(reply.at('timings', 'prompt_ms') or 0) / 1000:.0f} s"
