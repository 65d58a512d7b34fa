"""Hosts whose login is noisy, foreign or cramped simply work, with a sudo password too."""

import pytest

from tests.lab.machine import SUDO_USER

PASSWORD = "it's $ecret-staple"
# Each command line that sudo and the login shell get, as ps would show it.
SPY = '#!/bin/sh\ncat /proc/[0-9]*/cmdline >>/var/tmp/seen 2>/dev/null\nexec /usr/bin/sudo "$@"\n'


@pytest.mark.slow
def test_a_bare_host_with_all_of_these_at_once_is_served(fresh):
    machine = fresh.machine
    machine.sh("apt-get update && apt-get install -y --no-install-recommends locales")
    machine.sh("localedef -i de_DE -f UTF-8 de_DE.UTF-8")
    machine.host.run("echo %s | chpasswd", f"{SUDO_USER}:{PASSWORD}")
    machine.write(f"/etc/sudoers.d/{SUDO_USER}", f"{SUDO_USER} ALL=(ALL) ALL\n", 0o440)
    login = b"export LC_ALL=de_DE.UTF-8 LANGUAGE=de\nprintf 'Gr\xfc\xdfe\\nok'\nprintf '\xe4' >&2\n"
    machine.write(f"/home/{SUDO_USER}/.bashrc", login)
    machine.write("/usr/local/bin/sudo", SPY, 0o755)
    machine.sh("mount -t tmpfs -o size=1M,noexec lab /tmp && cat /dev/zero >/tmp/full; true")
    said = machine.host.run(
        f"runuser -u {SUDO_USER} -- env LC_ALL=de_DE.UTF-8 /usr/bin/sudo -n true"
    )
    assert "Passwort" in said.stderr

    fresh.settings["_sudo_password"] = "wrong"
    fresh.deploy().fails("cannot become root", "sudo password")
    del fresh.settings["_sudo_password"]
    command = ("pyinfra", "inventory/home.py", "tasks/lock.py", "-y")
    typed = fresh.save().run(*command, answer=f"{PASSWORD}\n").succeeds()
    assert typed.text.count("sudo password:") == 1

    fresh.settings["_sudo_password"] = PASSWORD
    ran = fresh.deploy("-y", "-vvv").succeeds()
    assert fresh.converge().changed == [] and "Paris" in fresh.ask("chat")
    fresh.settings["_use_sudo_login"] = True
    assert fresh.deploy().succeeds().changed == []
    seen = machine.host.file("/var/tmp/seen").content
    assert b"sudo" in seen and b"ecret-staple" not in seen and "ecret-staple" not in ran.text
