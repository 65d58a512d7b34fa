"""A stand-in for llama-server that notes what reaches it, and streams only when told to."""

import json
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Recorder(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, name, key, prefix=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.key, self.prefix, self.port = name, key, prefix, self.server_address[1]
        self.seen = []  # each request's path, headers and body
        self.go_on, self.was_left = threading.Event(), threading.Event()
        self.status = 200

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        own = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        own.seen.append((self.path, self.headers, body))
        is_let_in = self.headers.get("Authorization") == f"Bearer {own.key}"
        if is_let_in and b'"silent"' in body[:100] and not self._wait():
            return
        self.send_response(401 if not is_let_in else own.status)
        self.end_headers()
        if b'"stream"' in body[:100]:
            self.wfile.write(b"data: first\n\n")
            if self._wait():
                self.wfile.write(b"data: last\n\n")
            return
        choice = {"message": {"content": "Paris."}, "finish_reason": "stop"}
        self.wfile.write(json.dumps({"model": own.name, "choices": [choice]}).encode())

    def _wait(self):
        """False if its client leaves first."""
        while not self.server.go_on.wait(0.02):
            if select.select([self.connection], [], [], 0)[0]:
                self.server.was_left.set()
                return False
        return True
