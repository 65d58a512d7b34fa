"""A real kernel with a real unprivileged LXC: Debian 13 in qemu, with no need for KVM."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import testinfra

from llamastead.base import layout
from tests.lab import cache
from tests.lab.kernel_guest import CONFIG, CPU, GUEST, SETTINGS, guest_disk, host_files
from tests.lab.machine import Machine
from tests.lab.ports import free_port
from tests.lab.waiting import wait_for

__all__ = ["CONFIG", "GUEST", "SETTINGS", "LxcHost"]

_PATIENCE = 600  # seconds, for emulation on a busy machine
# mke2fs keeps only the seconds of a file's date, so the build would count as damaged.
_RENEW_MANIFEST = (
    "cd /opt/llamastead/builds/* && "
    "find . -mindepth 1 ! -name manifest -printf '%P %y %m %T@ %l\\n' | LC_ALL=C sort >manifest"
)
_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet net.ifnames=0 mitigations=off "
    "no_timer_check cryptomgr.notests init_on_alloc=0 norandmaps "
    "systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600"
)


class LxcHost:
    """Its container runs, and starts at each boot. Nothing that is written outlasts the VM."""

    def __init__(self, hub, upstream):
        """The stand-ins serve the deploy that prepares the container, if it is not cached."""
        self._files = host_files()
        self._guest_disk = guest_disk(hub, upstream)
        self.port = free_port()
        self.key = self._files / "key"
        self.folder = Path(tempfile.mkdtemp(prefix="host-qemu-", dir=cache.CACHE))
        self._ssh = ["ssh", "-F", self.folder / "ssh_config", "lab"]
        (self.folder / "known_hosts").touch()
        (self.folder / "ssh_config").write_text(
            f"Host lab\nHostName 127.0.0.1\nPort {self.port}\nUser root\nIdentityFile {self.key}\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {self.folder}/known_hosts\n"
            "StrictHostKeyChecking accept-new\nLogLevel ERROR\nBatchMode yes\n"
            f"ControlMaster auto\nControlPath {self.folder}/ssh\nControlPersist 600\n"
        )
        config = str(self.folder / "ssh_config")
        self.host = testinfra.get_host("ssh://lab?timeout=120&controlpersist=0", ssh_config=config)

    def __enter__(self):
        with (self.folder / "console").open("w") as console:
            self._process = subprocess.Popen(
                self._command(),
                env=os.environ | {"TMPDIR": str(self.folder)},  # for what the disks' writes go to
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        try:
            self.wait_for_boot()
            # The folder that prepared the container is gone, and a test's own takes its place.
            self.inside(f"rm {layout.OWNER} && {_RENEW_MANIFEST}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._hang_up()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)

    address = "127.0.0.1"
    sh = Machine.sh

    def ssh_data(self, user="root"):
        """This host's entry in an inventory."""
        return Machine.ssh_data(self, user)

    def attached(self, command):
        """The host's command that runs `command` in the container, for `host.run`."""
        return f"lxc-attach -n {GUEST} --clear-env -- sh -lc {shlex.quote(command)}"

    def inside(self, command):
        return self.sh(self.attached(command))

    def write(self, path, content, mode=0o644):
        """The container's files are under /var/lib/lxc/box/rootfs, where root is its root."""
        command = f"install -D -m {mode:o} /dev/stdin {shlex.quote(path)}"
        content = content.encode() if isinstance(content, str) else content
        subprocess.run([*self._ssh, command], input=content, check=True)

    def wait_for_boot(self):
        def booted():
            console = (self.folder / "console").read_text(errors="replace")
            if self._process.poll() is not None or "Kernel panic" in console:
                raise RuntimeError(f"the VM did not start:\n{console[-3000:]}")
            # qemu accepts a connection long before sshd does, and then retries only slowly.
            options = ["-o", "ControlPath=none", "-o", "ConnectTimeout=10"]
            ask = "systemctl is-system-running --wait"
            done = subprocess.run([*self._ssh, *options, ask], capture_output=True, text=True)
            said = done.stdout.split()
            return said[:1] in (["running"], ["degraded"])

        wait_for(booted, "the VM to boot", _PATIENCE)
        self.wait_for_guest()

    def wait_for_guest(self):
        def booted():
            assert self.sh(f"lxc-info -n {GUEST} -sH") != "STOPPED", "the container is stopped"
            said = self.host.run(self.attached("systemctl is-system-running --wait")).stdout
            return said.strip() in ("running", "degraded")

        wait_for(booted, "the container to boot", _PATIENCE)

    def restart_guest(self):
        """As a change to its configuration needs."""
        self.sh(f"lxc-stop -n {GUEST}; lxc-start -n {GUEST}")
        self.wait_for_guest()

    def _hang_up(self):
        subprocess.run([*self._ssh, "-O", "exit"], capture_output=True)

    def _command(self):
        disk = "format=raw,snapshot=on,cache=unsafe"
        return [
            "qemu-system-x86_64",
            # One core: with two, qemu 7.2 can panic a kernel that is patching its own code.
            *("-accel", "tcg", "-cpu", CPU, "-smp", "1", "-m", "4G"),
            *("-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-kernel", self._files / "vmlinuz", "-append", _KERNEL_OPTIONS),
            # This kernel has NVMe built in, so it needs no initrd.
            *("-drive", f"file={self._files}/disk,if=none,id=root,{disk}"),
            *("-device", "nvme,drive=root,serial=root"),
            *("-drive", f"file={self._guest_disk},if=virtio,{disk}"),
            *("-nic", f"user,model=virtio,ipv6=off,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
            *("-device", "virtio-rng-pci"),
        ]
