"""A forward proxy for plain HTTP to the stand-in Hub, which may want a login."""

import base64
import http.client
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.lab.ports import free_port

CLOSED_PORT = 1


class Proxy(ThreadingHTTPServer):
    """Takes requests for a closed port to the Hub's, so that only it can reach the Hub."""

    request_queue_size = 128

    def __init__(self, hub, login=None):
        super().__init__(("127.0.0.1", free_port()), _Handler)
        self.hub, self.login, self.relayed = hub, login, []
        self.url = f"http://{f'{login}@' if login else ''}127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        proxy, url = self.server, urlsplit(self.path)
        wanted = proxy.login and f"Basic {base64.b64encode(proxy.login.encode()).decode()}"
        if self.headers.get("Proxy-Authorization") != wanted:
            return self.send_error(407)
        proxy.relayed.append(url.path)
        port = urlsplit(proxy.hub.url if url.port == CLOSED_PORT else proxy.hub.cdn).port
        onward = http.client.HTTPConnection("127.0.0.1", port)
        onward.request("GET", f"{url.path}?{url.query}", headers=dict(self.headers))
        reply = onward.getresponse()
        self.send_response(reply.status)
        for name, value in reply.getheaders():
            self.send_header(name, value)
        self.end_headers()
        shutil.copyfileobj(reply, self.wfile)
        return onward.close()
