"""A closed network for some lab hosts: a bridge, and a namespace for each."""

import random
from dataclasses import dataclass

from tests.lab import cache


@dataclass(frozen=True)
class Port:
    namespace: str
    address: str

    def _ip(self, *words):
        return cache.run("ip", "-n", self.namespace, *words)

    def plug(self, is_in):
        self._ip("link", "set", "eth0", "up" if is_in else "down")

    def received(self):
        """Bytes."""
        return int(self.run("cat", "/sys/class/net/eth0/statistics/rx_bytes"))

    def run(self, *command):
        return cache.run("ip", "netns", "exec", self.namespace, *command)


class Network:
    def __init__(self):
        # From the range that is set aside for benchmarks.
        number = random.SystemRandom().randrange(512)
        self._prefix, self._bridge = f"198.{18 + number // 256}.{number % 256}", f"lab{number}"
        self.address = f"{self._prefix}.1"  # this machine's
        self._ports = []

    def __enter__(self):
        cache.run("ip", "link", "add", self._bridge, "up", "type", "bridge")
        cache.run("ip", "address", "add", f"{self.address}/24", "dev", self._bridge)
        return self

    def __exit__(self, *_):
        for port in self._ports:
            cache.run("ip", "netns", "delete", port.namespace)
        cache.run("ip", "link", "delete", self._bridge)

    def port(self):
        number = len(self._ports) + 2
        port = Port(f"{self._bridge}-{number}", f"{self._prefix}.{number}")
        name = port.namespace
        cache.run("ip", "netns", "add", name)
        self._ports.append(port)
        peer = ("type", "veth", "peer", "eth0", "netns", name)
        cache.run("ip", "link", "add", name, "up", "master", self._bridge, *peer)
        cache.run("ip", "-n", name, "address", "add", f"{port.address}/24", "dev", "eth0")
        cache.run("ip", "-n", name, "link", "set", "lo", "up")
        port.plug(True)
        return port
