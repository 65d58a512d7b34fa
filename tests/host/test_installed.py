"""llamastead as a user installs it, outside the checkout."""

import sys

import pytest

from tests.lab import cache
from tests.lab.checkout import copy_checkout
from tests.lab.folder import Folder
from tests.lab.site import server


def wheel(source):
    cache.run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", source)
    return next((source.parent / "dist").glob("*.whl"))


def git_url(source):
    git = ("git", "-C", source, "-c", "user.name=lab", "-c", "user.email=lab@localhost")
    for command in (["init"], ["add", "--all"], ["commit", "--message=all"]):
        cache.run(*git, *command)
    return f"git+file://{source}"


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_init_and_the_same_command_do_the_same_job(site, tmp_path, package):
    source = copy_checkout(tmp_path / "source")
    cache.run(sys.executable, "-m", "venv", tmp_path / "venv")
    cache.run(tmp_path / "venv/bin/pip", "install", package(source))
    cache.run("rm", "-rf", source)
    site.machine.sh("rm -r /opt/llamastead/builds/* /var/lib/llamastead/models/*")

    first, site.folder = site.folder, Folder(tmp_path / "mine", programs=tmp_path / "venv/bin")
    site.folder.clone(first)
    site.folder.lock.unlink()
    site.servers = {package.__name__: server()}
    assert "The capital of France is Paris." in site.converge().text
    assert site.machine.locked_kib(package.__name__) > 139_000
    assert site.folder.lock.is_file()
    assert site.deploy("-y", file="tasks/models.py").succeeds().changed == []
