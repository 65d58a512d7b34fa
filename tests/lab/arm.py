"""A Debian 13 host for arm64, whose programs run under qemu as on a Neoverse N1.

systemd and sshd need system calls that qemu lacks, and GCC's inner stages would take hours, so
those are the same releases' x86 programs. apt, CMake, GCC's driver, ld and llama.cpp are arm64's.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.lab import cache
from tests.lab.machine import Machine

_SUITE = "trixie-arm64"
_PACKAGES = "systemd:amd64,systemd-sysv,dbus:amd64,openssh-server:amd64,ca-certificates,procps"
_MAGIC = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
_MASK = r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff"
_STAGES = "/usr/libexec/gcc/aarch64-linux-gnu/14"
_CROSS = "/lab/cross/usr/libexec/gcc-cross/aarch64-linux-gnu/14"
_LIBRARIES = "/lab/cross/usr/lib/x86_64-linux-gnu"
_C_HEADERS = "-isystem /usr/lib/gcc/aarch64-linux-gnu/14/include"
_CXX_HEADERS = "-isystem /usr/include/c++/14 -isystem /usr/include/aarch64-linux-gnu/c++/14"


def _unpacked(name, package):
    def make(path, _):
        cache.run("mmdebstrap", "--variant=extract", f"--include={package}", "trixie", path)

    return cache.cached(name, make)


def _emulator():
    """Debian 13's, since older ones show the real /proc/cpuinfo."""

    def make(path, _):
        path.mkdir()
        shutil.copy(_unpacked("qemu-user", "qemu-user") / "usr/bin/qemu-aarch64", path)
        cache.run("gcc", "-static", Path(__file__).with_name("qemu_cpu.c"), "-o", path / "start")

    return cache.cached("qemu-arm64", make)


@contextmanager
def _emulating():
    name = f"llamastead-lab-{os.getpid()}"
    with tempfile.TemporaryDirectory() as folder:
        cache.run("mount", "-t", "binfmt_misc", "lab", folder)
        try:
            Path(folder, "register").write_text(f":{name}:M::{_MAGIC}:{_MASK}:/lab/qemu/start:P")
            try:
                yield
            finally:
                Path(folder, name).write_text("-1")
        finally:
            cache.run("umount", folder)


def _make_root(path, _):
    copy = f'mkdir -p "$1/lab" && cp -r {_emulator()} "$1/lab/qemu"'
    options = ("--variant=apt", "--components=main", "--architectures=arm64,amd64")
    options += ("--skip=check/qemu", f"--setup-hook={copy}", f"--include={_PACKAGES}")
    cache.run("mmdebstrap", *options, "trixie", path)


@contextmanager
def arm_machine():
    """It has no sudo, whose setuid bit the emulator would not honour. Deploy to it as root."""
    binds = {_unpacked("cross-arm64", "g++-14-aarch64-linux-gnu"): "/lab/cross"}
    with _emulating():
        cache.cached(_SUITE, _make_root)
        with Machine("arm", _SUITE, binds=binds) as machine:
            for name, command in {
                "cc1": f"{_CROSS}/cc1 {_C_HEADERS}",
                "cc1plus": f"{_CROSS}/cc1plus {_CXX_HEADERS} {_C_HEADERS}",
                "as": "/lab/cross/usr/bin/aarch64-linux-gnu-as",
            }.items():
                machine.sh(f"dpkg-divert --local --no-rename {_STAGES}/{name}")
                text = f'#!/bin/sh\nLD_LIBRARY_PATH={_LIBRARIES} exec {command} "$@"\n'
                machine.write(f"{_STAGES}/{name}", text, 0o755)
            yield machine
