"""A client that keeps asking a server, and notes when it got no answer."""

import json
import threading
import time
import urllib.request
from http.client import HTTPException


def complete(port, tokens=1, address="127.0.0.1"):
    """How many tokens came, or 0 if the request failed."""
    body = {"prompt": "Count: 1, 2,", "n_predict": tokens, "ignore_eos": True}
    request = urllib.request.Request(
        f"http://{address}:{port}/completion", json.dumps(body).encode()
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)["tokens_predicted"]
    except (OSError, HTTPException):
        return 0


class Client:
    def __init__(self, port, pause=0.3, address="127.0.0.1"):
        self._port, self._pause, self._address = port, pause, address
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._ask, daemon=True)
        self.answers = []  # when each request ended, by the monotonic clock, and whether well

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join(60)

    @property
    def outages(self):
        """Each from the last answer before it to the first after it."""
        found, last, failing = [], None, False
        for at, ok in self.answers:
            if ok and failing:
                found.append((last, at))
            last, failing = (at, False) if ok else (last, True)
        assert not failing, "the server never answered again"
        return found

    def _ask(self):
        while True:
            ending = self._done.is_set()  # one more, so that the last word is from afterwards
            ok = bool(complete(self._port, address=self._address))
            self.answers.append((time.monotonic(), ok))
            if ending:
                return
            self._done.wait(self._pause)
