"""A stand-in for the Hugging Face Hub on loopback: listings, and a redirect to a CDN."""

import hashlib
import io
import json
import re
import secrets
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from tests.lab import cache
from tests.lab.ports import free_port

MOST_AT_ONCE = 50_000_000_000


@dataclass
class Blob:
    content: Path | bytes
    size: int
    sha256: str

    @classmethod
    def of(cls, content):
        if isinstance(content, Blob):
            return content
        if isinstance(content, Path):
            return cls(content, content.stat().st_size, cache.sha256(content))
        return cls(content, len(content), hashlib.sha256(content).hexdigest())

    @classmethod
    def hollow(cls, header, size):
        """A header and a hole, with a made-up hash: for a model that is never downloaded."""
        blob = cls(header, size, hashlib.sha256(header + str(size).encode()).hexdigest())
        blob._file = tempfile.NamedTemporaryFile()  # noqa: SIM115 (it goes with the blob)
        blob._file.write(header)
        blob._file.truncate(size)
        blob.content = Path(blob._file.name)
        return blob

    def open(self):
        return (
            self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)
        )


@dataclass
class Faults:
    """Each list holds one entry for each of the next requests of its kind."""

    cut_after: list = field(default_factory=list)  # bytes of a transfer
    stall_after: list = field(default_factory=list)
    # A status, or a status and its headers.
    cdn: list = field(default_factory=list)
    resolve: list = field(default_factory=list)  # GET alone, which is the host's
    api: list = field(default_factory=list)
    ignore_range: bool = False
    bytes_per_second: int | None = None  # for each connection
    line_speed: int | None = None  # bytes a second, for all of them together
    most_connections: int | None = None  # any more get 429
    signature_lasts: int | None = None  # transfers
    signs_method: bool = False  # a URL that was signed for HEAD does not serve GET
    signs_range: bool = False  # a URL that was asked for with a Range serves only that one
    hides_hash: bool = False  # as some mirrors do


class Hub:
    def __init__(self):
        self.repos = {}  # name -> {commit: {path: Blob}}, newest last
        self.buckets = {}  # path -> bytes
        self.gated = set()
        self.private = set()
        self.tokens = {}  # each valid one, and the repositories that it may read
        self.page_size = 1000
        self.pages_at = None  # another origin, for a listing's later pages
        self.mutex = threading.Lock()
        self.reset()
        self._servers = [_Server(("127.0.0.1", free_port()), _Handler) for _ in range(2)]
        self.url, self.cdn = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

    def reset(self):
        self.faults = Faults()
        self.requests = []
        self.ranges = []
        self.tokens_seen = set()  # with the origin that each came to
        self.signatures = Counter()
        self.bytes_sent = 0
        self.connections = set()
        self.most_connections = 0
        self.first_transfer = None  # its time
        self.line_free_at = 0

    def publish_chat(self, build, archive):
        """As upstream's release does. Returns the archive's path."""
        path = f"/buckets/ggml-org/llama-ui/resolve/b{build}/dist.tar.gz"
        digest = f"{hashlib.sha256(archive).hexdigest()}  dist.tar.gz\n"
        self.buckets |= {path: archive, f"{path}.sha256": digest.encode()}
        return path

    def drop_connections(self):
        for handler in list(self.connections):
            with suppress(OSError):
                handler.connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repo, files, squash=False):
        """A new commit that holds exactly `files`. A squash destroys the earlier ones."""
        blobs = {path: Blob.of(content) for path, content in files.items()}
        history = self.repos.setdefault(repo, {})
        seed = [repo, list(history), {path: blob.sha256 for path, blob in blobs.items()}]
        commit = hashlib.sha1(json.dumps(seed).encode()).hexdigest()
        if squash:
            history.clear()
        history[commit] = blobs
        return commit


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.hub = self.server.hub
        self.hub.requests.append(self.path)
        url = urlsplit(self.path)
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.token:
            self.hub.tokens_seen.add((f"http://127.0.0.1:{self.server.server_port}", self.token))
        if found := re.fullmatch(r"/cdn/(\w+)", url.path):
            return self._fault(self.hub.faults.cdn) or self._transfer(found[1], parse_qs(url.query))
        if url.path in self.hub.buckets:
            return self._reply(302, headers={"Location": f"{self.hub.cdn}/stored{url.path}"})
        if content := self.hub.buckets.get(url.path.removeprefix("/stored")):
            return self._reply(200, content)
        found = re.fullmatch(
            r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?()", url.path
        ) or re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", url.path)
        if not found:
            return self._reply(404)
        asked, verb, revision, path = (
            found[1],
            found[2],
            unquote(found[3] or "main"),
            unquote(found[4]),
        )
        repo = next((name for name in self.hub.repos if name.lower() == asked.lower()), None)
        faults = self.hub.faults.resolve if verb == "resolve" else self.hub.faults.api
        if self.command == "GET" and self._fault(faults):
            return None
        if self.token and self.token not in self.hub.tokens:
            said = {"X-Error-Message": "Invalid credentials in Authorization header"}
            return self._reply(401, headers=said)
        self.denied = repo not in self.hub.tokens.get(self.token, ())
        if repo is None or (repo in self.hub.private and self.denied):
            return self._error(404 if self.token else 401, "RepoNotFound")
        if repo != asked:
            return self._reply(307, headers={"Location": self.path.replace(asked, repo, 1)})
        history = self.hub.repos[repo]
        commit = list(history)[-1] if revision == "main" else revision
        if commit not in history:
            return self._error(404, "RevisionNotFound")
        if verb == "tree":
            return self._tree(history[commit], url, masked=repo in self.hub.gated and self.denied)
        if verb == "resolve":
            return self._resolve(repo, commit, history[commit].get(path))
        siblings = [{"rfilename": name} for name in history[commit]]
        gated = "manual" if repo in self.hub.gated else False
        return self._reply(200, {"id": repo, "sha": commit, "gated": gated, "siblings": siblings})

    def _tree(self, files, url, masked):
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        end = start + self.hub.page_size
        folders = {path.rpartition("/")[0] for path in files} - {""}
        entries = [
            {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
            for path in sorted(folders)
        ]
        entries += [
            {
                "type": "file",
                "path": path,
                "size": blob.size,
                "oid": hashlib.sha1(path.encode()).hexdigest(),
                "xetHash": _other_hash(blob),
                "lfs": {
                    "oid": "*" * 64 if masked else blob.sha256,
                    "size": blob.size,
                    "pointerSize": 134,
                },
            }
            for path, blob in files.items()
        ]
        origin = self.hub.pages_at or self.hub.url
        link = f'<{origin}{url.path}?recursive=true&cursor={end}>; rel="next"'
        self._reply(200, entries[start:end], {"Link": link} if end < len(entries) else {})

    def _resolve(self, repo, commit, blob):
        if repo in self.hub.gated and self.denied:
            return self._error(403 if self.token else 401, "GatedRepo")
        if blob is None:
            return self._error(404, "EntryNotFound")
        signed = f"Expires={int(time.time()) + 3600}&For={self.command}&Key={secrets.token_hex(8)}"
        if self.hub.faults.signs_range and "Range" in self.headers:
            signed += f"&Range={self.headers['Range']}"
        headers = {"Location": f"{self.hub.cdn}/cdn/{id(blob)}?{signed}", "X-Repo-Commit": commit}
        if not self.hub.faults.hides_hash:
            headers |= {"X-Linked-Size": blob.size, "X-Linked-Etag": f'"{blob.sha256}"'}
        return self._reply(302, "Found. Redirecting.", headers)

    def _transfer(self, name, signed):
        hub, faults = self.hub, self.hub.faults
        trees = [files for history in hub.repos.values() for files in history.values()]
        blob = next((b for files in trees for b in files.values() if str(id(b)) == name), None)
        with hub.mutex:
            hub.signatures[signed["Key"][0]] += 1
            expired = hub.signatures[signed["Key"][0]] > (faults.signature_lasts or 2**63)
        if blob is None or expired or (faults.signs_method and signed["For"] != [self.command]):
            return self._reply(403, "Request has expired")
        if signed.get("Range", [self.headers["Range"]]) != [self.headers["Range"]]:
            return self._reply(403, "Auth failed: invalid range")
        hub.ranges.append(self.headers.get("Range"))
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = 0, blob.size
        if ranged := asked and not faults.ignore_range:
            start, end = int(asked[1]), min(int(asked[2] or end) + 1, end)
        if start >= end:
            return self._reply(416)
        if end - start > MOST_AT_ONCE:
            return self._reply(400, "Too large to download at once")
        with hub.mutex:
            if len(hub.connections) >= (faults.most_connections or 2**63):
                return self._reply(429, "Too many connections")
            hub.connections.add(self)
            hub.first_transfer = hub.first_transfer or time.time()
            hub.most_connections = max(hub.most_connections, len(hub.connections))
        try:
            self.send_response(206 if ranged else 200)
            if ranged:
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{blob.size}")
            self.send_header("Content-Length", end - start)
            self.send_header("ETag", f'"{_other_hash(blob)}"')
            self.send_header("Connection", "close")
            self.end_headers()
            if self.command == "GET":
                self._send(blob, start, end)
        finally:
            hub.connections.discard(self)

    def _send(self, blob, start, end):
        hub = self.hub
        cut, stall = _next(hub.faults.cut_after), _next(hub.faults.stall_after)
        end = min([end, *(start + count for count in (cut, stall) if count is not None)])
        with blob.open() as file:
            while start < end:
                rate, line = hub.faults.bytes_per_second, hub.faults.line_speed
                count = min(end - start, 2**16 if rate or line else 2**20)
                time.sleep(count / rate if rate else 0)
                if line:
                    with hub.mutex:
                        # A tenth of a second of buffer, so that a late wake-up loses no time.
                        due = max(hub.line_free_at, time.monotonic() - 0.1) + count / line
                        hub.line_free_at = due
                    time.sleep(max(due - time.monotonic(), 0))
                file.seek(start)  # sendfile does not, for offset 0 of bytes in memory
                start += self.connection.sendfile(file, start, count)
                with hub.mutex:
                    hub.bytes_sent += count
        if stall is not None:
            self.rfile.read(1)  # until the client gives up

    def _fault(self, faults):
        if fault := _next(faults):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            self._reply(status, "<html>Not the file</html>", headers)
        return bool(fault)

    def _error(self, status, code):
        self._reply(status, {"error": code}, {"X-Error-Code": code})

    def _reply(self, status, data="", headers=None):
        kinds = {str: "text/html", bytes: "application/octet-stream"}
        kind = kinds.get(type(data), "application/json")
        body = data if type(data) in kinds else json.dumps(data)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Type": kind, **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _next(entries):
    try:
        return entries.pop(0)
    except IndexError:
        return None


def _other_hash(blob):
    """The CDN's ETag and the Xet hash look like a SHA-256, and are not the file's."""
    return hashlib.sha256(blob.sha256.encode()).hexdigest()
