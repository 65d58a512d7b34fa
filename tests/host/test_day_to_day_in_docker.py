import pytest

from tests.lab.folder import Folder
from tests.lab.images import import_base
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.site import Site, server

pytestmark = pytest.mark.slow


def test_a_container_is_restarted_stopped_and_started_and_its_log_is_read(
    tmp_path, lab_hub, lab_upstream
):
    with Machine("docker", nesting=True) as machine:
        # The first deploy installs the engine, and finds no registry on the host's own loopback.
        settings = {"llama_runtime": "docker", "llama_docker_base": f"127.0.0.1:{free_port()}/base"}
        folder = Folder(tmp_path / "folder")
        site = Site(machine, folder, lab_hub, lab_upstream, {"chat": server()}, settings)
        site.deploy().fails("could not be pulled")
        import_base(machine)
        del settings["llama_docker_base"]
        site.deploy().succeeds()

        folder.llamastead("restart", "chat").succeeds()
        folder.llamastead("stop", "chat").succeeds()
        assert machine.sh("docker ps --all --quiet") == ""
        folder.llamastead("start", "chat").succeeds()
        assert site.deploy().succeeds().changed == []

        log = folder.llamastead("logs", "chat").succeeds().stdout
        assert log.count("listening on http") == 3
        assert "total time" in log and "sampler" not in log and "top_k" not in log
        assert "?[" not in log
        assert "top_k" in folder.llamastead("logs", "chat", "--all").succeeds().stdout
