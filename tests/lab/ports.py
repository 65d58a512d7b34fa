"""Lab hosts share this machine's network, so everything listens on a free loopback port."""

import random
import socket

_given = set()


def free_port():
    while True:
        # Below the range that outgoing connections take their ports from.
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given:
            _given.add(port)
            return port
