"""Keys, variables and the sudo password reach nobody else on the host, and old keys stay dead."""

import json
import re

import pytest

from tests.lab.site import server

slow = pytest.mark.slow


def readable_by_all(site, word):
    places = (
        "/etc /opt /var/lib/llamastead/servers /var/lib/llamastead/*.* /run/llamastead /var/log"
    )
    command = f"grep -rlsF --exclude-dir=builds {word} {places} /proc/[0-9]*/environ; true"
    return site.machine.host.run("runuser -u nobody -- sh -c %s", command).stdout.split()


def environment(site):
    return site.machine.sh(f"tr '\\0' '\\n' </proc/{site.machine.unit('chat', 'MainPID')}/environ")


def test_env_is_private_and_a_value_may_come_from_this_machine(site):
    site.folder.environment["MINE"] = "it's $ecret-staple"
    site.servers["chat"]["env"] = {"PLAIN": "plain-staple", "TOKEN": {"env": "MINE"}}
    ran = site.deploy("-y", "--diff", "-vvv").succeeds()
    assert "ecret-staple" not in ran.text + json.dumps(site.folder.plan())
    assert "+++ /etc/llamastead/chat.env (new secret values, not shown)" in ran.text
    assert "TOKEN=it's $ecret-staple" in environment(site)

    (site.folder.path / "token").write_bytes(b"\xef\xbb\xbfnext-staple\r\n")
    site.servers["chat"]["env"]["TOKEN"] = {"file": "token"}
    site.servers["chat"]["args"]["ctx-size"] = 768
    site.converge()
    site.task("rollback").succeeds()
    assert "TOKEN=next-staple\n" in environment(site) + "\n"
    assert readable_by_all(site, "-e -staple") == []
    assert readable_by_all(site, "-e --alias") != []


@slow
def test_a_value_from_this_machine_that_it_cannot_start_with_leaves_it_serving(site):
    site.folder.environment["MINE"] = "600"
    site.servers["chat"]["env"] = {"LLAMA_ARG_TIMEOUT": {"env": "MINE"}}
    site.deploy().succeeds()
    site.folder.environment["MINE"] = "ten minutes"
    site.deploy().fails('"chat" is serving again, and proven')
    assert "LLAMA_ARG_TIMEOUT=600" in environment(site)


@slow
def test_an_old_key_comes_back_neither_by_a_missing_file_nor_across_two_renames(site):
    entry = site.servers["chat"] | {"api_key": {"env": "KEY"}}
    for name, key in (("chat", "first"), ("talk", "first"), ("voice", "second")):
        site.folder.environment["KEY"], site.servers = key, {name: entry}
        site.deploy().succeeds()
    site.task("rollback", "--data", "llama_rollback_steps=2").succeeds()
    assert site.units() == ["chat"]
    assert "Paris" in site.ask("voice", "-H", "Authorization: Bearer second")

    site.servers = {"chat": entry}
    site.deploy().succeeds()
    site.folder.environment["KEY"], entry["args"]["lora"] = "third", "/srv/missing.gguf"
    site.deploy().fails("there is no file /srv/missing.gguf")
    assert "Paris" in site.ask("chat", "-H", "Authorization: Bearer third")


@slow
def test_a_new_key_stays_when_the_change_beside_it_fails(site):
    site.folder.environment["KEY"] = "first"
    site.servers["chat"]["api_key"] = {"env": "KEY"}
    site.deploy().succeeds()
    site.folder.environment["KEY"] = "second"
    site.servers["chat"]["args"]["no-such-option"] = True
    site.deploy().fails('"chat" still has its old API key')

    site.servers["chat"]["args"] = {"ctx-size": 768}
    site.servers["chat"]["known_answer"] = {"prompt": "Say hi.", "expect": "zebra"}
    site.deploy().fails('"chat" is serving again, and proven')
    assert "Invalid API Key" in site.ask("chat", "-H", "Authorization: Bearer first")
    assert "Paris" in site.ask("chat", "-H", "Authorization: Bearer second")


def check_members_own_port(site):
    """With the key "sesame", and the member "code" loaded."""
    machine = site.machine
    port = re.search(r"--port (\d+)", machine.sh("pgrep -af '[l]lama-server .*--alias code'"))[1]
    assert machine.sh(f"curl -s -o /dev/null -w '%{{http_code}}' 127.0.0.1:{port}/props") == "401"
    url = f"127.0.0.1:{site.servers['chat']['port']}/props?model=code"
    for header in ("Authorization: Bearer sesame", "X-Api-Key: sesame"):
        assert "model_path" in machine.sh(f"curl -s -H '{header}' {url}")


@slow
def test_a_member_wants_the_key_on_its_own_port_and_starts_with_tmp_full(site, disk):
    site.folder.environment["KEY"] = "sesame"
    both = {"swap_group": "pair", "api_key": {"env": "KEY"}}
    site.servers = {"chat": site.servers["chat"] | both, "code": server(port=None, **both)}
    site.machine.sh(f"cat /dev/zero >{disk('/tmp', 1)}/full; true")
    site.converge()
    check_members_own_port(site)
