"""The question that a server is asked, and whether its reply is the known answer."""

import json
import re

from llamastead.base.problems import Refused, quoted_lines
from llamastead.facts.reply import as_object, dig
from llamastead.settings.server import Question

# A short try suits most models. One that thinks although asked not to gets a long one.
ANSWER_TOKENS = (24, 2048)
# Some "reasoning-format"s leave the thoughts in the answer. These may be cut off, too.
_THOUGHTS = re.compile(
    r"\A.*(</think>|\[/THINK\]|<channel\|>|<\|channel\|>final<\|message\|>)"
    r"|(<think>|\[THINK\]|<\|channel>thought|<\|channel\|>analysis).*\Z",
    re.DOTALL,
)
# What a faulty kernel leaves: one short piece again and again, or bytes that are no text.
_STUCK = re.compile(r"(\S.{0,11}?) ?(\1 ?){5,}.{0,11}\Z")
# The same anywhere, short of what rules, tables and numbers are made of.
_NOISE = re.compile(r"([^\s\d=*#_.:|~─-])\1{7}|(\S{2,12}?)(?<![\d=*#_.:|~─-])\2{7}|(\ufffd.*){3}")


def request_body(name: str, question: Question, tokens: int) -> str:
    return json.dumps(
        {
            "model": name,
            "messages": [{"role": "user", "content": question.prompt}],
            "temperature": 0,
            "max_tokens": tokens,
            "chat_template_kwargs": {"enable_thinking": False},
        }
    )


def is_cut_off(reply: str) -> bool:
    return bool(dig(as_object(reply), "choices", 0, "finish_reason") == "length")


def said_in(reply: str) -> str:
    """Less its thoughts. Where a template took all that it said for one, that thought's end."""
    message = dig(as_object(reply), "choices", 0, "message")
    content, thoughts = (str(dig(message, part) or "") for part in ("content", "reasoning_content"))
    last = re.split(r"(?<=[.!?])\s+", thoughts.strip())[-1]
    said = _THOUGHTS.sub("", content) if content.strip() or is_cut_off(reply) else last
    return " ".join(said.split())


def is_gibberish(reply: str) -> bool:
    """A model that is sound ends by itself, or is still making sense where it is cut off."""
    said = said_in(reply)
    return bool(_NOISE.search(said[:2000]) or (is_cut_off(reply) and _STUCK.search(said[-200:])))


def needs_longer(question: Question, reply: str) -> bool:
    return is_cut_off(reply) and (is_gibberish(reply) or not _is_right(question, said_in(reply)))


def check_answer(question: Question | None, reply: str) -> str | None:
    """The sentence that has the answer."""
    if question is None:
        return None
    if not reply.strip():
        raise Refused(
            f'it was asked "{question.prompt}", but gave no reply: it hangs, or has crashed.',
            'Check its journal, and check "dmesg" for GPU errors.',
        )
    if "does not support logits" in reply:
        raise Refused(
            f'it was asked "{question.prompt}", but its model does not generate text.',
            'In "args", an embedding model needs "embeddings": True, and a reranker "reranking".',
        )
    said = said_in(reply)
    if _is_right(question, said) and not is_gibberish(reply):
        sentences = re.split(r"(?<=[.!?]) ", said)
        return next((s for s in sentences if _is_right(question, s)), said)[:200]
    fault = f'did not say "{question.expect}"'
    if _is_right(question, said):
        fault = f'said "{question.expect}", and went on in gibberish'
    elif is_cut_off(reply) and not said:
        fault += f", and was still thinking after {ANSWER_TOKENS[-1]} tokens"
    raise Refused(
        f'it was asked "{question.prompt}", but {fault}:'
        + quoted_lines([said or reply.strip() or "(nothing)"]),
        'A miscompiled build or a broken quant can cause this: try another "llama_ref" or quant. '
        'An embedding model needs "embeddings": True in "args", and a reranker "reranking": True. '
        'If this model is not meant to answer that, set "known_answer" to False, or to {"prompt": '
        'TEXT, "expect": TEXT}.',
    )


def _is_right(question: Question, said: str) -> bool:
    # Whole words: "comparison" is not Paris.
    expected = re.escape(question.expect.casefold())
    return re.search(rf"(?<![a-z0-9]){expected}(?![a-z0-9])", said.casefold()) is not None
