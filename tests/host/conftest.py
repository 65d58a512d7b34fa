import copy

import pytest

from tests.lab import cache
from tests.lab.folder import Folder
from tests.lab.machine import Machine
from tests.lab.simulated import QUICK_BUILD, Card, Gpus
from tests.lab.site import Site, server
from tests.lab.upstream import Upstream
from tests.lab.vendors import Vendors


@pytest.fixture(scope="session")
def first_deploy(tmp_path_factory, lab_hub, lab_upstream):
    """A bare host after its first deploy, over SSH as a sudo user; and what that run said."""
    with Machine() as machine:
        folder = Folder(tmp_path_factory.mktemp("first"))
        site = Site(machine, folder, lab_hub, lab_upstream, {"chat": server()})
        yield site, site.converge()


@pytest.fixture(scope="session", autouse=True)
def compiled_once(request):
    """With a cold cache, one of pytest's processes compiles, and the others wait for it."""

    def make(path, _):
        request.getfixturevalue("first_deploy")
        path.touch()

    cache.cached("compiled", make)


@pytest.fixture
def site(first_deploy, tmp_path):
    """That host, serving "chat", with a folder of the test's own."""
    first, _ = first_deploy
    folder = Folder(tmp_path / "folder")
    folder.clone(first.folder)
    site = Site(first.machine, folder, first.hub, first.upstream, copy.deepcopy(first.servers))
    site.deploy().succeeds()
    first.hub.reset()  # so that a test counts its own requests, even when it is the first
    yield site
    first.hub.reset()
    first.machine.sh("rm -rf /etc/systemd/system*/llama-*.service.d && systemctl daemon-reload")


@pytest.fixture
def fork(site):
    """An upstream of the test's own, to add commits to."""
    with Upstream(cache.source()) as upstream:
        site.upstream = upstream
        site.deploy().succeeds()
        yield upstream


@pytest.fixture
def sample(site, request):
    return site.sample(request.node.name)


@pytest.fixture
def disk(site):
    """Mounts a small file system of its own on that host, for the length of the test."""
    folders = []

    def mount(folder, mib):
        site.machine.sh(f"mkdir -p {folder} && mount -t tmpfs -o size={mib}M,mode=755 lab {folder}")
        folders.append(folder)
        return folder

    yield mount
    for folder in folders:
        site.machine.host.run(f"umount --lazy {folder}")


@pytest.fixture(scope="session")
def bare_machine():
    with Machine("bare") as machine:
        yield machine


@pytest.fixture
def bare(bare_machine, tmp_path, lab_hub, lab_upstream):
    """A host that the test must leave untouched, with no lock written either."""
    site = Site(
        bare_machine, Folder(tmp_path / "folder"), lab_hub, lab_upstream, {"chat": server()}
    )
    before = bare_machine.snapshot()
    yield site
    assert bare_machine.snapshot() == before


@pytest.fixture
def fresh(request, tmp_path, lab_hub, lab_upstream):
    """A bare host of the test's own."""
    with Machine("fresh", getattr(request, "param", "trixie")) as machine:
        yield Site(machine, Folder(tmp_path / "folder"), lab_hub, lab_upstream, {"chat": server()})


@pytest.fixture(scope="session")
def first_cuda_deploy(tmp_path_factory, lab_hub, lab_upstream):
    """A bare host with a simulated card, after its first deploy; and what that run said."""
    with Machine("cuda", nesting=True) as machine:
        gpus = Gpus(machine, Card())
        folder = Folder(tmp_path_factory.mktemp("cuda"))
        settings = {"llama_cmake_args": QUICK_BUILD}
        site = Site(machine, folder, lab_hub, lab_upstream, {"chat": server()}, settings)
        yield site, gpus, site.converge()


@pytest.fixture
def gpus(first_cuda_deploy):
    return first_cuda_deploy[1]


@pytest.fixture
def cuda(first_cuda_deploy, gpus, tmp_path):
    """That host, with one sound card and no server, and a folder of the test's own."""
    first = first_cuda_deploy[0]
    folder = Folder(tmp_path / "folder")
    folder.clone(first.folder)
    site = Site(first.machine, folder, first.hub, first.upstream, {}, dict(first.settings))
    gpus.fit(Card())
    site.deploy().succeeds()
    return site


@pytest.fixture
def vendors(fresh):
    """NVIDIA, Ubuntu and Proxmox as stand-ins, for the host of `fresh`."""
    with Vendors(fresh) as vendors:
        yield vendors
