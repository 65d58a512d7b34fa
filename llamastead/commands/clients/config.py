"""One client's config, and what its user must be told."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llamastead.base.problems import Refused
from llamastead.commands.clients.endpoint import Endpoint
from llamastead.output.client_url import ClientUrl


@dataclass(frozen=True)
class Config:
    text: str
    hints: Sequence[str]


def shown_key(endpoint: Endpoint) -> str:
    if not endpoint.key:
        raise Refused(
            f"{endpoint.subject}: its API key cannot be read on this machine.",
            'Put the key in the variable or file that "api_key" names, or leave --show-key out.',
        )
    return endpoint.key


def check_pasted(endpoint: Endpoint, client: str, misread: re.Pattern[str], what: str) -> None:
    """Some clients put a secret into their config's text as it is, and only then parse that."""
    if misread.search(endpoint.key):
        raise Refused(
            f"{endpoint.subject}: {client} would misread its API key, which {what}.",
            'Pass --show-key, or deploy another key, such as one from "openssl rand -hex 24".',
        )


def left_out(endpoints: Sequence[Endpoint], used: Sequence[Endpoint], why: str) -> list[str]:
    """A hint for each that the client has no use for. With none used, there is no config."""
    if not used:
        subjects = ", ".join(endpoint.subject for endpoint in endpoints)
        raise Refused(f"{subjects}: {why}.", "Name a server for chat.")
    return [f"{each.subject} is left out: {why}." for each in endpoints if each not in used]


def hints_on(endpoint: Endpoint) -> Iterator[str]:
    """What holds whatever the client."""
    client_url, timeout = endpoint.client_url, endpoint.timeout
    yield f"{endpoint.subject} gets a timeout of {timeout.seconds} s: {timeout.basis}."
    yield from (f"{endpoint.subject}: {hint}" for hint in endpoint.hints)
    yield from hints_on_url(endpoint.host, client_url)
    if client_url.url.startswith("https:") and not endpoint.trusted_file:
        yield f"{endpoint.host}: the client must trust its certificate for {client_url.url}."


def hints_on_url(host: str, client_url: ClientUrl) -> Iterator[str]:
    if client_url.tunnel:
        yield f"{host}: from this machine, {client_url.url} needs a tunnel: {client_url.tunnel}"
    if client_url.enclosed:
        yield (
            f"{host}: {client_url.url} answers only inside that container. To reach it "
            'from outside, set "listen" to an address of the container, and deploy.'
        )
