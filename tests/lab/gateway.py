"""A client of a gateway, on this machine."""

import http.client
import json
import ssl
from dataclasses import dataclass

from llamastead.base import layout

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@dataclass
class GatewayClient:
    port: int
    key: str | None = None
    trust: ssl.SSLContext | None = None

    def send(self, path, body=None, method=None, **headers):
        """The connection, before any of the reply is read. A header's _ is its -."""
        given = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        given |= {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        if self.trust:
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=300, context=self.trust
            )
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        given = {name: value for name, value in given.items() if value is not None}
        connection.request(method or ("GET" if body is None else "POST"), path, data, given)
        return connection

    def ask(self, path, body=None, **options):
        connection = self.send(path, body, **options)
        reply = connection.getresponse()
        reply.text = reply.read().decode(errors="replace")
        connection.close()
        return reply

    def chat(self, model, **options):
        body = {"model": model, "messages": QUESTION, "temperature": 0, "max_tokens": 8}
        return self.ask(CHAT, body, **options)

    def models(self):
        return [entry["id"] for entry in json.loads(self.ask("/v1/models").text)["data"]]


def own_certificate(machine):
    return machine.root / layout.GATEWAY_KEYS[1:] / "self-signed.crt"


def metrics_key(machine):
    return (machine.root / layout.GATEWAY_KEYS[1:] / "metrics.key").read_text().strip()


def workers(machine):
    return machine.sh(f"pgrep -u {layout.GATEWAY_USER} | sort")
