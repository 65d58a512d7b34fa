"""A stand-in for the Hugging Face Hub on loopback: listings, and a redirect to a CDN."""

import hashlib
import io
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from tests.lab import cache
from tests.lab.ports import free_port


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

    def open(self):
        return (
            self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)
        )


class Hub:
    def __init__(self):
        self.repos = {}  # name -> {commit: {path: Blob}}, newest last
        self.gated = set()
        self.page_size = 1000
        self.requests = []
        self.bytes_sent = 0
        # Faults of the CDN.
        self.cut_after = []  # one entry for each of the next transfers
        self.ignore_range = False
        self.bytes_per_second = None
        self._servers = [
            ThreadingHTTPServer(("127.0.0.1", free_port()), _Handler) for _ in range(2)
        ]
        self.url, self.cdn = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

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
        if found := re.fullmatch(r"/cdn/(\w+)", url.path):
            return self._transfer(found[1])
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
        if repo is None:
            return self._error(401, "RepoNotFound")
        if repo != asked:
            return self._reply(307, headers={"Location": self.path.replace(asked, repo, 1)})
        history = self.hub.repos[repo]
        commit = list(history)[-1] if revision == "main" else revision
        if commit not in history:
            return self._error(404, "RevisionNotFound")
        if verb == "tree":
            return self._tree(history[commit], url)
        if verb == "resolve":
            return self._resolve(repo, commit, history[commit].get(path))
        siblings = [{"rfilename": name} for name in history[commit]]
        gated = "manual" if repo in self.hub.gated else False
        return self._reply(200, {"id": repo, "sha": commit, "gated": gated, "siblings": siblings})

    def _tree(self, files, url):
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
                "lfs": {"oid": blob.sha256, "size": blob.size, "pointerSize": 134},
            }
            for path, blob in files.items()
        ]
        link = f'<{self.hub.url}{url.path}?recursive=true&cursor={end}>; rel="next"'
        self._reply(200, entries[start:end], {"Link": link} if end < len(entries) else {})

    def _resolve(self, repo, commit, blob):
        if repo in self.hub.gated:
            return self._error(401, "GatedRepo")
        if blob is None:
            return self._error(404, "EntryNotFound")
        headers = {
            "Location": f"{self.hub.cdn}/cdn/{id(blob)}?Expires={int(time.time()) + 3600}",
            "X-Repo-Commit": commit,
            "X-Linked-Size": blob.size,
            "X-Linked-Etag": f'"{blob.sha256}"',
        }
        return self._reply(302, headers=headers)

    def _transfer(self, name):
        trees = [files for history in self.hub.repos.values() for files in history.values()]
        blob = next(blob for files in trees for blob in files.values() if str(id(blob)) == name)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = 0, blob.size
        if ranged := asked and not self.hub.ignore_range:
            start, end = int(asked[1]), min(int(asked[2] or end) + 1, end)
        self.send_response(206 if ranged else 200)
        if ranged:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{blob.size}")
        self.send_header("Content-Length", end - start)
        self.send_header("ETag", f'"{_other_hash(blob)}"')
        self.end_headers()
        if self.command == "HEAD":
            return
        if self.hub.cut_after:
            end = min(end, start + self.hub.cut_after.pop(0))
        self.close_connection = True
        with blob.open() as file:
            file.seek(start)
            try:
                while chunk := file.read(min(2**18, end - file.tell())):
                    self.wfile.write(chunk)
                    self.hub.bytes_sent += len(chunk)
                    if rate := self.hub.bytes_per_second:
                        time.sleep(len(chunk) / rate)
            except ConnectionError:
                pass

    def _error(self, status, code):
        self._reply(status, {"error": code}, {"X-Error-Code": code})

    def _reply(self, status, data=None, headers=None):
        body = b"" if data is None else json.dumps(data).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _other_hash(blob):
    """The CDN's ETag and the Xet hash look like a SHA-256, and are not the file's."""
    return hashlib.sha256(blob.sha256.encode()).hexdigest()
