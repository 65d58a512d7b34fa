"""Several lab hosts in one inventory, each with a server "chat" on a port of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.lab.folder import Folder
from tests.lab.machine import Machine
from tests.lab.site import Site


@contextmanager
def copies(machine, count, **options):
    """Hosts that have its packages, build and model, so that a deploy has only to start them."""
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        made = [Machine(f"copy{number}", like=machine, **options) for number in range(count)]
        yield list(pool.map(stack.enter_context, made))


def hosts_said(ran):
    """The summary that ends a run: each host's line."""
    lines = ran.stderr.rpartition("\n--> Hosts")[2].splitlines()[1:]
    return dict(line.split(None, 1) for line in lines if line.startswith("    "))


@dataclass
class Fleet:
    folder: Folder
    sites: dict[str, Site]  # in the inventory's order

    def __getitem__(self, name):
        return self.sites[name]

    def save(self):
        entries = {n: site.machine.ssh_data() | site.data() for n, site in self.sites.items()}
        self.folder.inventory(**entries)
        return self.folder

    def deploy(self, *flags, answer=None):
        command = ("pyinfra", "inventory/home.py", "deploy.py", *flags)
        return self.save().run(*command, answer=answer)

    def contexts(self):
        """Of the servers that are running."""
        return [int(site.option("chat", "--ctx-size")) for site in self.sites.values()]

    def set_context(self, tokens):
        for site in self.sites.values():
            site.servers["chat"]["args"]["ctx-size"] = tokens

    def snapshot(self):
        return {(n, line) for n, site in self.sites.items() for line in site.machine.snapshot()}

    def converge(self, *flags):
        """Deploys twice, and returns both runs. The second must change and restart nothing."""
        first = self.deploy("-y", *flags).succeeds()
        before = self.snapshot()
        second = self.deploy("-y", *flags).succeeds()
        assert second.changed == [], second.text
        touched = self.snapshot() ^ before
        assert not touched, sorted(touched)
        return first, second
