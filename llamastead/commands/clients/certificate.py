"""A gateway's certificate, and how each client comes to trust it."""

import hashlib
import re
import shlex
import ssl
from collections.abc import Iterator
from dataclasses import dataclass

from llamastead.base import layout
from llamastead.base.problems import Refused
from llamastead.commands.clients.request import Request
from llamastead.planning.gateway.plan import SELF_SIGNED
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell

FILE = "gateway.pem"
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----\n[A-Za-z0-9+/=\n]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Certificate:
    pem: str
    self_signed: bool
    is_ours: bool
    names: tuple[str, ...]
    address: str  # in the URL that clients are given
    covers_address: bool

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.pem)).digest().hex(":").upper()

    def mismatch(self) -> Iterator[str]:
        if not self.covers_address:
            anew = f", or delete {layout.GATEWAY_KEYS}/self-signed.crt on the host and deploy"
            yield (
                f"the gateway's certificate is for {', '.join(self.names) or 'no name'}, and not "
                f"for {self.address}. Use a name in the URL that it is for{anew * self.is_ours}."
            )


def read_certificate(shell: Shell, path: str, address: str) -> Certificate:
    doing = "read the gateway's certificate"
    scope = shell.must(doing, script("certificate_scope", cert=path, address=address))
    if not (pem := _PEM.search(shell.must(doing, script("gateway_certificate", cert=path)).text)):
        raise Refused(f"{path} holds no certificate.", "Put it back, or deploy.")
    return Certificate(
        pem=f"{pem[0]}\n",
        self_signed=bool(scope["self-signed"]),
        is_ours=path in SELF_SIGNED,
        names=tuple(re.findall(r"(?:DNS|IP Address):([^,\s]+)", scope["names"])),
        address=address,
        covers_address="does match" in scope["match"],
    )


def saved_at(request: Request) -> str:
    return str(request.folder.absolute() / FILE)


def how_to_trust(request: Request) -> list[str]:
    """For the client that was asked for. Continue's and Open WebUI's configs name the file."""
    path = saved_at(request)
    file = shlex.quote(path)
    in_python = (
        "  Python: give httpx, and so OpenAI's and Anthropic's libraries, "
        f"verify=ssl.create_default_context(cafile={path!r}). Or start the program with "
        f"SSL_CERT_FILE={file}, and it trusts only that."
    )
    in_general = [f"  curl: --cacert {file}", in_python, f"  Node: NODE_EXTRA_CA_CERTS={file}"]
    then = {
        "opencode": [f"Then start opencode with: NODE_EXTRA_CA_CERTS={file} opencode"],
        "continue": ['The config names that file as "caBundlePath".'],
        "open-webui": [
            "AIOHTTP_CLIENT_SSL_CERT_FILE names that file. In Docker, mount it at the same path.",
            "Open WebUI then trusts only that file. For other providers and web search, add the "
            f"system's authorities: cat /etc/ssl/certs/ca-certificates.crt >> {file}",
        ],
        "env": in_general,
        "certificate": [
            *in_general,
            f"  Debian or Ubuntu: sudo cp {file} /usr/local/share/ca-certificates/llamastead.crt "
            "&& sudo update-ca-certificates",
        ],
    }
    return [
        "The gateway's certificate is self-signed. To trust it, save it: "
        f"{request.command('certificate')} > {file}",
        *then[request.kind],
    ]
