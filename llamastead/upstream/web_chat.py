"""llama.cpp's web chat. Its built files are not in git: upstream publishes them for each build."""

import re

from llamastead.base.problems import Refused
from llamastead.formats.lock_file import SourcePin

MAX_BYTES = 64 * 2**20


def archive_url(hub: str, source: SourcePin) -> str:
    return f"{hub}/buckets/ggml-org/llama-ui/resolve/b{source.build}/dist.tar.gz"


def with_web_chat(hub: str, source: SourcePin) -> SourcePin:
    """Never a refusal: the API serves without it."""
    try:
        said = fetch(f"{archive_url(hub, source)}.sha256", 1024) if source.build else b""
    except Refused:
        return source
    found = re.match(rb"[0-9a-fA-F]{64}\b", said)
    return source.model_copy(update={"web_chat": found[0].decode().lower()}) if found else source


def fetch(url: str, most: int) -> bytes:
    from huggingface_hub import get_session

    from llamastead.upstream.hub_client import headers_for, reaching

    content = b""
    with reaching(url), get_session().stream("GET", url, headers=headers_for(None)) as response:
        if response.status_code != 200:
            raise Refused(f"{url} answered HTTP {response.status_code}.", "Try again later.")
        for chunk in response.iter_bytes(2**20):
            content += chunk
            if len(content) > most:
                raise Refused(f"{url} is larger than {most} bytes.", 'Check "llama_hub".')
    return content
