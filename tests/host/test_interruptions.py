import signal

import pytest

from tests.lab import cache
from tests.lab.site import server


@pytest.mark.slow
def test_a_first_deploy_is_finished_by_the_next_run_wherever_it_is_interrupted(fresh):
    fresh.save().plan()  # caches the model's header, so that only the download's bytes count
    fresh.hub.bytes_sent, fresh.hub.faults.bytes_per_second = 0, 500_000
    try:
        assert "Interrupted" in fresh.interrupt(fresh.running("dpkg .*--unpack"))
        fresh.interrupt(fresh.running("cmake -S"), signal.SIGKILL)
        assert 0 < fresh.hub.bytes_sent < cache.model().stat().st_size
    finally:
        fresh.hub.faults.bytes_per_second = None
    unit = fresh.machine.root / "etc/systemd/system/llama-chat.service"
    fresh.interrupt(unit.exists, signal.SIGTERM)

    assert "The capital of France is Paris." in fresh.converge().text
    assert fresh.hub.bytes_sent == cache.model().stat().st_size
    assert fresh.machine.sh("dpkg --audit") == ""


@pytest.mark.slow
def test_a_dropped_connection_is_an_error_and_leaves_the_server_serving(site):
    before = site.invocations()
    site.machine.sh(f"rm {site.model_path('chat')}")
    site.hub.bytes_sent, site.hub.faults.bytes_per_second = 0, 600_000
    process = site.save().start("pyinfra", "inventory/home.py", "deploy.py", "-y")
    for line in process.stderr:
        if " of 138 MiB" in line:  # its progress
            break
    site.machine.sh("pkill -KILL -u ada")
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "box: the host stopped answering" in said
    assert "Traceback" not in said

    site.hub.faults.bytes_per_second = None
    site.converge()
    assert site.hub.bytes_sent == cache.model().stat().st_size
    assert site.invocations() == before


@pytest.mark.slow
def test_a_download_that_is_no_longer_wanted_does_not_hold_up_the_next(site):
    site.hub.publish("lab/sizes", {"m-F16.gguf": bytes(2**26), "m-Q2_K.gguf": b"small"})
    site.hub.bytes_sent, site.hub.faults.bytes_per_second = 0, 50_000
    site.servers["other"] = server(model="lab/sizes:F16", enabled=False)
    site.interrupt(lambda: site.hub.bytes_sent)
    site.servers["other"]["model"] = "lab/sizes:Q2_K"
    site.converge()
    assert site.hub.bytes_sent < 2**25
    assert not site.running("curl")()


@pytest.mark.slow
def test_a_deploy_waits_for_apts_locks(fresh):
    machine = fresh.machine
    machine.sh(
        "apt-get update && apt-get install -y --no-install-recommends libfile-fcntllock-perl"
    )
    hold = (
        'open my $f, ">>", shift; my $l = File::FcntlLock->new(l_type => F_WRLCK); '
        "$l->lock($f, F_SETLK) or die; system shift"
    )
    # Until the deploy has met it, however long a busy machine takes to get there.
    until = "until grep -qsz '{}' /var/log/llamastead/packages.log; do sleep 1; done"
    for path, wait in (
        ("/var/lib/apt/lists/lock", "sleep 12"),
        ("/var/lib/dpkg/lock-frontend", until.format("for cache lock")),
        ("/var/cache/apt/archives/lock", until.format("for cache lock.*Waiting for apt")),
    ):
        command = f"systemd-run perl -MFile::FcntlLock -e %s {path} %s"
        machine.host.check_output(command, hold.replace("$", "$$"), wait)
    fresh.converge("tasks/packages.py")
    log = machine.sh("cat /var/log/llamastead/packages.log")
    assert "Waiting for cache lock" in log
    assert "Waiting for apt's lock" in log
    assert machine.host.package("ninja-build").is_installed
