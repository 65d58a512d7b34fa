"""A server on "den" with the workers "attic" and "shed", each host in a network of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.lab import cache
from tests.lab.fleet import Fleet
from tests.lab.folder import Folder
from tests.lab.machine import Machine
from tests.lab.network import Network
from tests.lab.site import Site, server
from tests.lab.upstream import Upstream

WORKERS = ("attic", "shed")


def with_workers(**keys):
    workers = [{"host": name, "threads": 1} for name in WORKERS]
    return server(**{"workers": workers, "listen": "0.0.0.0", "api_key": False} | keys)


@contextmanager
def cluster(first, scratch):
    """Copies of the Site `first`. They cannot reach apt, so they get their packages beforehand."""
    with ExitStack() as stack:
        network, folder = stack.enter_context(Network()), Folder(scratch / "folder")
        upstream = stack.enter_context(Upstream(cache.source(), address=network.address))
        with Machine("template", like=first.machine) as template:
            site = Site(template, folder, first.hub, upstream, {"chat": with_workers()})
            site.others = {name: {"llama_servers": {}} for name in WORKERS}
            site.task("build", "--limit", "box").succeeds()
            template.sh("apt-get install -y socat")
            machines = {
                name: Machine(name, like=template, port=network.port())
                for name in ("den", *WORKERS)
            }
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(stack.enter_context, machines.values()))
        sites = {name: Site(each, folder, first.hub, upstream) for name, each in machines.items()}
        sites["den"].servers = site.servers
        yield Fleet(folder, sites), network
