"""Getting the bytes to the host, over a line and from a Hub that misbehave."""

import re

import pytest

from tests.lab import large
from tests.lab.hub import MOST_AT_ONCE
from tests.lab.proxy import CLOSED_PORT, Proxy
from tests.lab.site import STORE, server
from tests.lab.waiting import wait_for

MODELS = "tasks/models.py"
PIECE = 2**20  # of a small file
NO_HUB = f"http://127.0.0.1:{CLOSED_PORT}"
TOKEN = "hf_NotARealTokenButItMustNotLeak"
KILL = "pkill -KILL -s $(cat /run/llamastead/jobs/model-*/pid | paste -sd,)"


def traces_of(site, secret):
    places = "/etc /opt /run/llamastead /tmp /var/lib/llamastead /var/log /var/cache/llamastead"
    # With brackets, so that this command's own line is no trace.
    pattern = f"{secret[:-1]}[{secret[-1]}]"
    found = f"grep -rlas '{pattern}' {places} /proc/[0-9]*/cmdline /proc/[0-9]*/environ"
    return site.machine.sh(f"{found} --exclude-dir=builds --exclude=environment; true")


@pytest.mark.slow
def test_a_capped_line_is_used_eight_times_over_with_progress_on_screen(site):
    sample = site.sample("capped", 2**25)
    site.hub.faults.bytes_per_second = 500_000
    said = site.converge(MODELS).text
    assert site.holds(sample)
    assert (site.hub.most_connections, site.hub.bytes_sent) == (8, sample.size)
    assert re.search(r"sample-Q4_0.gguf: \d+ MiB of 32 MiB at [\d.]+ MiB/s, 0:\d\d left", said)
    assert all(re.fullmatch(r"bytes=\d+-\d+", asked) for asked in site.hub.ranges)
    assert sum("/resolve/" in path for path in site.hub.requests) <= 10 < len(site.hub.ranges)


def test_drops_busy_servers_and_expired_urls_cost_no_byte_twice(site):
    sample = site.sample("faults", 2**24)
    faults = site.hub.faults
    faults.cut_after = [500_000, 0, 500_000, 1]
    faults.cdn = [500, 403, (429, {"Retry-After": "1"}), 200, 404, 502]
    faults.resolve = [503, (429, {"RateLimit": '"resolvers";r=0;t=1'})]
    faults.signature_lasts, faults.signs_method, faults.most_connections = 2, True, 3
    site.converge(MODELS)
    assert site.holds(sample)
    assert (site.hub.bytes_sent, faults.cdn, faults.resolve) == (sample.size, [], [])
    log = site.machine.sh("cat $(ls -t /var/log/llamastead/model-*.log | head -n 1)")
    assert "error: 429. Next try in 2 s" in log


@pytest.mark.slow
def test_a_signed_address_serves_every_range_although_the_hub_would_bind_it_to_one(site):
    sample = site.sample("bound", 40_000_000)
    site.hub.faults.signs_range = True
    site.converge("tasks/models.py")
    assert site.holds(sample)
    assert max(site.hub.signatures.values()) > 10 and len(site.hub.signatures) <= 10


def test_a_stalled_connection_is_given_up_and_resumed(site, sample):
    site.hub.faults.stall_after = [500_000]
    site.converge(MODELS)
    assert site.holds(sample)
    assert site.hub.bytes_sent == sample.size


@pytest.mark.slow
def test_a_server_that_ignores_range_is_read_from_the_start(site, sample):
    site.hub.faults.ignore_range = True
    site.hub.faults.cut_after = [1_000_000] * 8
    site.converge(MODELS)
    assert site.holds(sample)

    # What is there is kept, even so.
    site.machine.sh(f"rm {sample.path}")
    site.machine.write(f"{sample.path}.part", sample.content[:2_900_000])
    site.hub.faults.cut_after = [0, 0, 2_950_000, *[1000] * 9]
    site.task("models").fails("could not be downloaded")
    assert site.machine.host.file(f"{sample.path}.part").content == sample.content[:2_950_000]
    site.hub.faults.cut_after = []
    site.task("models").succeeds()
    assert site.holds(sample)


@pytest.mark.slow
def test_retries_are_bounded_and_the_server_goes_on(site, sample):
    site.hub.faults.cdn = [503] * 100
    site.deploy().fails("could not be downloaded", "503", "The next run resumes")
    assert len(site.hub.faults.cdn) >= 100 - 3 * 5
    site.settings["llama_hub"] = NO_HUB
    site.task("models").fails("could not be downloaded", "Failed to connect", "llama_proxy")
    assert "Paris" in site.ask("chat")


@pytest.mark.slow
def test_a_download_of_an_earlier_release_is_resumed_or_if_damaged_begun_again(site, sample):
    for part, sent in ((sample.content[:1_234_567], 1_765_433), (bytes(1_234_567), 4_765_433)):
        site.machine.sh(f"rm -f {sample.path}")
        site.machine.write(f"{sample.path}.part", part)
        site.hub.reset()
        site.converge(MODELS)
        assert site.holds(sample)
        assert site.hub.bytes_sent == sent


def cut_off_at_three_fifths(site, sample, how):
    """Returns how many times over the file was sent in all."""
    site.interrupt(lambda: site.hub.bytes_sent > sample.size * 3 // 5)
    resolved = sum("/resolve/" in path for path in site.hub.requests)
    {
        "cut": site.hub.drop_connections,
        "killed": lambda: site.machine.sh(KILL),
        "rebooted": site.machine.reboot,
    }[how]()
    assert site.hub.bytes_sent < sample.size * 0.9
    site.hub.faults.bytes_per_second = None
    site.converge()
    assert site.holds(sample)
    # Only a download that was disturbed goes back to the Hub.
    assert sum("/resolve/" in path for path in site.hub.requests) > resolved
    return site.hub.bytes_sent / sample.size


@pytest.mark.slow
def test_a_killed_download_is_resumed(site):
    sample = site.sample("killed", 2**25)
    site.hub.faults.bytes_per_second = 500_000
    assert cut_off_at_three_fifths(site, sample, "killed") <= 1.1


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cut", "killed", "rebooted"])
def test_two_gigabytes_cut_off_at_three_fifths_cost_a_tenth_more_at_most(site, tmp_path, how):
    sample = large.blob(tmp_path / "large", 2 * 10**9)
    sample.path = f"{STORE}/{sample.sha256}/large-Q8_0.gguf"
    site.hub.publish("lab/large", {"large-Q8_0.gguf": sample})
    site.servers["large"] = server(model="lab/large:Q8_0", enabled=False)
    site.hub.reset()
    site.hub.faults.bytes_per_second = 10_000_000
    try:
        ratio = cut_off_at_three_fifths(site, sample, how)
        print(f"{how}: {ratio:.4f} times its bytes")
        assert ratio <= 1.1
    finally:
        site.machine.sh(f"rm -rf {STORE}/{sample.sha256}")


@pytest.mark.slow
def test_a_fast_connection_is_used_alone_and_others_take_over_when_it_fails(site, tmp_path):
    sample = large.blob(tmp_path / "large", 700_000_000)
    site.hub.publish("lab/near", {"near-Q8_0.gguf": sample})
    site.servers["near"] = server(model="lab/near:Q8_0", enabled=False)
    site.hub.faults.cut_after = [2**25, 100_000_001, 7]
    site.converge(MODELS)
    assert site.holds(sample, f"{STORE}/{sample.sha256}/near-Q8_0.gguf")
    assert site.hub.ranges[0] == f"bytes=0-{2**25 - 1}"
    assert (site.hub.most_connections > 1, site.hub.bytes_sent < 1.05 * sample.size) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "size, program, flush, kept",
    [
        pytest.param(300_000_000, "sync", "-d*lost-Q8_0*", 0, id="on a fast line"),
        pytest.param(3 * PIECE, "dd", "*lost-Q8_0*fdatasync*", PIECE, id="as pieces are joined"),
        pytest.param(3 * PIECE + 1, "sync", "--*lost-Q8_0*.part", 0, id="at the end"),
    ],
)
def test_a_write_that_the_disk_loses_fails_the_download_and_is_fetched_again(
    site, tmp_path, size, program, flush, kept
):
    sample = large.blob(tmp_path / "large", size)
    site.hub.publish(f"lab/lost{size}", {"lost-Q8_0.gguf": sample})
    site.servers["lost"] = server(model=f"lab/lost{size}:Q8_0", enabled=False)
    # As the kernel does, it tells the first who asks, and no one after.
    site.machine.write(
        f"/usr/local/bin/{program}",
        f'#!/bin/sh\n/bin/{program} "$@" || exit\n'
        f"case $* in {flush}) mkdir /run/told-{size} 2>/dev/null || exit 0 ;; *) exit 0 ;; esac\n"
        "echo 'Input/output error' >&2; exit 1\n",
        0o755,
    )
    ran = site.task("models")
    site.machine.sh(f"rm /usr/local/bin/{program}")
    ran.fails("Input/output error")
    path = f"{STORE}/{sample.sha256}/lost-Q8_0.gguf"
    assert int(site.machine.sh(f"cat {path} {path}.part 2>/dev/null | wc -c")) == kept
    site.converge(MODELS)
    assert site.holds(sample, path)


def test_a_file_of_over_fifty_gigabytes_is_asked_for_in_bounded_ranges(site, tmp_path, disk):
    site.hub.publish("lab/huge", {"huge-BF16.gguf": large.hole(tmp_path / "h", MOST_AT_ONCE + 1)})
    site.settings["llama_models_dir"] = disk("/srv/huge", 60_000)
    site.servers = {"huge": server(model="lab/huge:BF16", enabled=False)}
    site.hub.faults.bytes_per_second = 1_000_000
    site.task("downloads").succeeds()
    wait_for(lambda: len(site.hub.connections) == 8, "eight connections")
    site.machine.sh(KILL)
    spans = [re.fullmatch(r"bytes=(\d+)-(\d+)", asked).groups() for asked in site.hub.ranges]
    assert max(int(last) + 1 - int(first) for first, last in spans) == 2**26


def test_a_gated_file_takes_the_token_to_the_hub_alone_and_leaves_it_nowhere(site, tmp_path):
    sample, hub = site.sample("gated", 2**23), site.hub
    site.folder.environment = {"HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": ""}
    site.task("lock").succeeds()
    hub.gated.add(sample.repo)
    site.deploy().fails("is gated", "401", "hf auth login", f"{hub.url}/{sample.repo}")
    (tmp_path / "hf").mkdir(exist_ok=True)
    (tmp_path / "hf/token").write_text(f"{TOKEN}\r\n")
    hub.tokens[TOKEN] = set()
    site.deploy().fails("no access", "403", "Accept its terms")

    hub.tokens[TOKEN].add(sample.repo)
    hub.faults.bytes_per_second = 50_000
    said = site.deploy("-y", "-vvv", "--debug", file="tasks/downloads.py").succeeds().text
    wait_for(lambda: len(hub.connections) == 8, "eight connections")
    assert traces_of(site, TOKEN) == ""
    assert site.machine.sh("pgrep -af '[E]xpires='; true") == ""
    hub.faults.bytes_per_second = None
    said += site.converge().text
    assert site.holds(sample)
    assert hub.tokens_seen == {(hub.url, TOKEN)}
    assert TOKEN not in said + site.folder.lock.read_text()
    assert traces_of(site, TOKEN) == ""


@pytest.mark.slow
def test_a_proxy_is_taken_from_the_host_or_the_settings_and_its_password_kept_quiet(site, sample):
    site.task("lock").succeeds()
    site.settings["llama_hub"] = NO_HUB
    with Proxy(site.hub, "me:s3cret$'word") as proxy:
        site.machine.write("/etc/environment", f'HTTP_PROXY="{proxy.url}"\n')
        try:
            assert "s3cret" not in site.converge(MODELS).text
        finally:
            site.machine.write("/etc/environment", "")
        assert site.holds(sample)
        assert traces_of(site, "s3cret") == ""
    site.machine.sh(f"rm {sample.path}")
    with Proxy(site.hub) as proxy:
        site.settings["llama_proxy"] = proxy.url
        site.converge(MODELS)
        assert site.holds(sample)
        assert any(path.startswith("/cdn/") for path in proxy.relayed)


@pytest.mark.slow
def test_the_rate_limit_holds_for_all_connections_together(site):
    sample = site.sample("limited", 2**24)
    site.settings["llama_download_rate"] = "16 Mbit/s"
    site.converge(MODELS)
    assert site.holds(sample)
    # A ceiling on speed, which a slow machine cannot break.
    took = float(site.machine.sh(f"stat -c %.3Z {sample.path}")) - site.hub.first_transfer
    assert sample.size / took <= 2_000_000 * 1.05


@pytest.mark.slow
def test_files_are_pushed_to_a_host_that_reaches_no_hub(site, tmp_path):
    sample = site.sample("pushed", 40_000_000)
    site.settings["llama_download_via"] = "controller"
    site.folder.environment = {"HF_HUB_CACHE": str(tmp_path / "cache")}
    site.machine.write("/usr/local/bin/curl", "#!/bin/sh\nexit 7\n", 0o755)
    try:
        site.machine.write(f"{sample.path}.part", sample.content[:1_000_000])
        site.hub.faults.cut_after, site.hub.faults.cdn = [5_000_000, 0], [503, 403]
        assert "pushed" in site.converge(MODELS).text
        assert site.holds(sample)
        assert site.hub.bytes_sent == sample.size - 1_000_000

        # From this machine's own cache, with no Hub at all.
        site.machine.sh(f"rm {sample.path}")
        blobs = tmp_path / "cache/models--any--name/blobs"
        blobs.mkdir(parents=True)
        site.settings["llama_hub"] = NO_HUB
        (blobs / sample.sha256).write_bytes(bytes(sample.size))
        site.task("models").fails("is damaged, so it is not used", "cannot be reached")
        (blobs / sample.sha256).write_bytes(sample.content)
        site.converge(MODELS)
        assert site.holds(sample)
    finally:
        site.machine.sh("rm /usr/local/bin/curl")


@pytest.mark.slow
def test_a_disk_that_fills_up_stops_the_download_short_and_harms_no_server(site, disk):
    sample, before = site.sample("full", 2**26), site.invocations()
    folder = disk(f"{STORE}/{sample.sha256}", 400)
    site.hub.faults.bytes_per_second = 1_000_000
    site.task("downloads").succeeds()
    site.machine.sh(f"fallocate -l 300M {folder}/else")
    site.deploy().fails("would fill up", "The next run resumes")
    assert int(site.machine.sh(f"stat -f -c %a {folder}")) > 0
    assert "Paris" in site.ask("chat")

    site.machine.sh(f"rm {folder}/else")
    site.hub.faults.bytes_per_second = None
    site.converge()
    assert site.holds(sample)
    assert site.hub.bytes_sent == sample.size
    assert site.invocations()["chat"] == before["chat"]
