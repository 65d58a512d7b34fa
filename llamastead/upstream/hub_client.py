"""How this machine talks to the Hub: who gets the token, and what is tried again.

Slow to import, so imported only when there is something to ask.
"""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from huggingface_hub import constants, get_session, get_token, set_client_factory
from pyinfra import logger

from llamastead.base.problems import Refused, Unreachable

TRIES = 4
LONGEST_WAIT = 330  # the Hub counts requests in windows of five minutes
_BUSY = (408, 429, 500, 502, 503, 504)

_Origin = tuple[str, str, int | None]
# huggingface_hub makes a listing's requests itself, so this is how its hub reaches the client.
_token_origin: ContextVar[_Origin | None] = ContextVar("token_origin", default=None)


class _Client(httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # httpx drops it on a redirect, but a listing may also name its next page on another host.
        if _token_origin.get() not in (None, _origin(request.url)):
            request.headers.pop("Authorization", None)
        for attempt in range(TRIES - 1):
            response = super().send(request, **options)
            if response.status_code not in _BUSY:
                return response
            response.close()
            seconds = _patience(response.headers, attempt)
            if seconds > 5:
                logger.warning(f"{request.url.host} is busy. Trying again in {seconds} s.")
            time.sleep(seconds)
        return super().send(request, **options)


def _new_client() -> httpx2.Client:
    # truststore, the default on some systems, fails under gevent.
    context = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE") or None)
    timeout = httpx2.Timeout(30, connect=10)
    try:
        return _Client(verify=context, follow_redirects=True, timeout=timeout)
    except (ValueError, httpx2.InvalidURL, ImportError):
        # Their own words would quote the proxy's password.
        raise Unreachable(
            "this machine's https_proxy, http_proxy or all_proxy cannot be used.",
            'Write it as "http://HOST:PORT", with any password percent-encoded. '
            'A socks5:// proxy needs "pip install socksio".',
        ) from None


set_client_factory(_new_client)


def login() -> str | None:
    """The token of `hf auth login` or HF_TOKEN. Call it only once the Hub has asked for one."""
    try:
        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
    except (OSError, ValueError) as error:
        raise Refused(
            f"this machine's Hugging Face login cannot be read ({type(error).__name__}).",
            'Run "hf auth login" again, or set HF_TOKEN.',
        ) from None
    token = token and token.removeprefix("\ufeff")
    if token and not re.fullmatch(r"[\w.~+/=-]{1,8192}", token, re.ASCII):
        raise Refused(
            "this machine's Hugging Face token contains invalid characters.",
            'Run "hf auth login" again, or correct HF_TOKEN.',
        )
    return token


@contextmanager
def token_only_for(hub: str) -> Iterator[None]:
    """Until it ends, this thread's or greenlet's requests take no token to another host."""
    before = _token_origin.set(_origin(httpx2.URL(hub)))
    try:
        yield
    finally:
        _token_origin.reset(before)


def headers_for(token: str | None) -> dict[str, str]:
    return {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {token}"} if token else {})


def peek(url: str, token: str | None) -> httpx2.Response:
    """The Hub's own answer for a file. It stops at the redirect that has the hash."""
    session = get_session()
    response = session.head(url, headers=headers_for(token), follow_redirects=False)
    for _ in range(5):
        onward = response.next_request
        if not onward or "X-Linked-Etag" in response.headers:
            break
        if _origin(onward.url) != _origin(response.url):
            break
        response = session.send(onward, follow_redirects=False)
    return response


def denial(hub: str, repo: str, response: httpx2.Response, token: str | None) -> Refused:
    """What to do about a status that is no success."""
    status, said = response.status_code, response.headers.get("X-Error-Message", "")
    gated = response.headers.get("X-Error-Code") == "GatedRepo"
    log_in = 'run "hf auth login" on this machine, or set HF_TOKEN'
    if "is disabled" in said:
        return Refused(f"{hub} has disabled {repo}.", "Use another repository.")
    if status == 401 and token and (gated or "Invalid credentials" in said):
        return Refused(
            f"{hub} rejects this machine's token (HTTP 401).",
            f"Create a token with read access at {hub}/settings/tokens, and {log_in}.",
        )
    if gated and not token:
        return Refused(
            f"{repo} is gated, and this machine is not logged in to Hugging Face (HTTP {status}).",
            f"Accept its terms at {hub}/{repo}, and {log_in}.",
        )
    if gated:
        return Refused(
            f"{repo} is gated, and your account has no access to it (HTTP {status}).",
            f"Accept its terms at {hub}/{repo}, and wait for approval if it asks for that. "
            "A fine-grained token must be allowed to read gated repositories.",
        )
    if status == 403:
        return Refused(
            f"{hub} denies access to {repo} (HTTP 403).",
            'Check the spelling of "model", and that no proxy or mirror blocks it.',
        )
    if status in (401, 404):
        seen = (
            f"repository {repo} that your token may read" if token else f"public repository {repo}"
        )
        return Refused(
            f"{hub} has no {seen} (HTTP {status}).",
            'Check the spelling of "model".' + ("" if token else f" If it is private, {log_in}."),
        )
    return Unreachable(f"{hub} answered HTTP {status} for {repo}.", "Try again later.")


@contextmanager
def reaching(hub: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise Unreachable(
            f"{hub} cannot be reached: {str(error).rstrip('.') or type(error).__name__}.",
            'Check "llama_hub", and this machine\'s network and proxy.',
        ) from None


def _origin(url: httpx2.URL) -> _Origin:
    return url.scheme, url.host, url.port


def _patience(headers: httpx2.Headers, attempt: int) -> int:
    if window := re.search(r"; *r=0; *t=(\d{1,9})", headers.get("RateLimit", "")):
        return min(int(window[1]) + 1, LONGEST_WAIT)
    asked = re.fullmatch(r"\d{1,9}", headers.get("Retry-After", ""), re.ASCII)
    return min(int(asked[0]), LONGEST_WAIT) if asked else 1 << attempt
