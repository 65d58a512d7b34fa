"""A container that really runs: systemd-nspawn, in the unit pve-container@ID."""

import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from . import mounts, release, schema
from .cli import Refused
from .guest import Guest

# Init waits here while the node mounts things, as it would for LXC's hooks.
_HOLD = "touch /run/lab-held; while [ -e /run/lab-held ]; do sleep 0.02; done; exec /sbin/init"
_NEVER = "CAP_SYS_MODULE,CAP_SYS_TIME,CAP_SYS_RAWIO,CAP_MAC_ADMIN,CAP_MAC_OVERRIDE,CAP_SYS_RESOURCE"
_FROM_THE_KERNEL = ("/sys/bus/pci/devices", "/proc/driver", "/proc/devices", "/proc/cmdline")
_AT_ONCE = re.compile(
    r"description|onboot|startup|protection|hostname|hookscript|cores|tags|lock"
    r"|memory|swap|cpulimit|cpuunits|net\d+"
)


def _numbered(conf, name):
    return [value for key, value in conf.main.values.items() if re.fullmatch(rf"{name}\d+", key)]


def _device(value):
    device = schema.DEVICE.parse(value)
    if "path" not in device:
        raise Refused("Path has to be defined")
    path = Path(device["path"])
    if not path.exists():
        raise Refused(f"Device {path} does not exist")
    if not (path.is_char_device() or path.is_block_device()):
        raise Refused(f"{path} is not a device")
    return device


def _memlock(conf):
    limits = [value for key, value in conf.main.raw if key == "lxc.prlimit.memlock"]
    return bool(limits) and limits[-1].split(":")[-1] == "unlimited"


def _has_route(conf):
    """Only vmbr0 has a router and DHCP, and only without a VLAN."""
    return any(
        (card.get("bridge"), card.get("tag")) == ("vmbr0", None)
        and (card.get("ip") == "dhcp" or {"ip", "gw"} <= card.keys())
        for card in map(schema.NETWORK.parse, _numbered(conf, "net"))
    )


class Container(Guest):
    kind, label = "lxc", "CT"
    lock_file = "/run/lock/lxc/pve-config-{}.lock"
    stale = "detected modified configuration - file changed by other user? Try again."

    def __init__(self, vmid):
        super().__init__(vmid)
        self.root = Path(f"/var/lib/lxc/{vmid}/rootfs")
        self.unit = f"pve-container@{vmid}.service"
        self._run = Path(f"/run/pve-container-{vmid}")  # which goes when the unit stops
        self._errors = Path(f"/run/pve-container-{vmid}.stderr")

    def pid(self):
        try:
            pid = int((self._run / "pid").read_text())
        except (OSError, ValueError):
            return None
        return pid if Path(f"/proc/{pid}").exists() else None

    def running(self):
        return self.pid() is not None

    def unpack(self):
        self.root.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-aT", "--reflink=auto", "/lab/template", self.root], check=True)

    def accept(self, conf, key, value):
        if key == "unprivileged":
            raise Refused(f"unable to modify read-only option: '{key}'")
        if re.fullmatch(r"mp\d+|rootfs", key) and conf.main.values.get("protection") == "1":
            raise Refused(f"can't update CT {self.vmid} drive '{key}' - protection mode enabled")
        if key.startswith("mp") and self._is_replicated():
            mount = schema.MOUNT.parse(value)
            if mount["volume"].startswith("/") and mount.get("replicate") != "0":
                raise Refused("cannot add non-replicatable volume to a replicated VM")
        if key.startswith("dev"):
            _device(value)
        return value

    def _is_replicated(self):
        jobs = Path("/etc/pve/replication.cfg")
        return jobs.exists() and re.search(rf"(?m)^local: {self.vmid}-\d+$", jobs.read_text())

    def settle(self, key, value):
        if key.startswith("mp"):
            return schema.MOUNT.text(schema.MOUNT.parse(value))
        if key.startswith("net"):
            made = {"hwaddr": f"BC:24:11:{os.urandom(3).hex(':').upper()}", "type": "veth"}
            return schema.NETWORK.text(made | schema.NETWORK.parse(value))
        return value

    def after_set(self, conf):
        """The real one writes LXC's own file now, and so fails on any device that is missing."""
        for value in _numbered(conf, "dev"):
            _device(value)

    def hot_plug(self, key, old, new):
        if old is None and key.startswith("mp"):
            self._mount(self.pid(), new)
        elif old is None and key.startswith("dev") and release.hot_plugs_devices():
            self._pass_through(self.pid(), new)
        else:
            return bool(_AT_ONCE.fullmatch(key))
        return True

    def launch(self, conf):
        self.after_set(conf)
        release.check_system(self.root)
        for card in map(schema.NETWORK.parse, _numbered(conf, "net")):
            if "bridge" not in card:
                raise Refused("missing bridge configuration")
            if not Path("/sys/class/net", card["bridge"], "bridge").exists():
                raise Refused(f"bridge '{card['bridge']}' does not exist")
        self._errors.unlink(missing_ok=True)
        if subprocess.run(["systemctl", "start", self.unit], capture_output=True).returncode:
            said = self._errors.read_text() if self._errors.exists() else ""
            raise Refused(f"{said}startup for container '{self.vmid}' failed")

    def stop(self, options, kill=True):
        if not self.running():
            raise Refused(f"CT {self.vmid} not running")
        super().stop(options, kill)

    def halt(self, kill):
        # Asked again and again, because an init that has only just started does not listen yet.
        while pid := self.pid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if kill else signal.SIGRTMIN + 4)
            for _ in range(20):
                time.sleep(0.05 * self.running())
        subprocess.run(["systemctl", "stop", self.unit], check=True)

    def exec(self, options):
        self.load()
        if not (pid := self.pid()):
            raise Refused(f"container '{self.vmid}' not running!")
        if not options["rest"]:
            raise Refused("missing command")
        group = Path(f"/sys/fs/cgroup{(self._run / 'group').read_text()}/.lxc")
        group.mkdir(exist_ok=True)
        (group / "cgroup.procs").write_text("0")
        status = Path(f"/proc/{pid}/status").read_text()
        allowed = int(re.search(r"CapBnd:\s*(\w+)", status)[1], 16)
        last = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
        dropped = ",".join(f"-cap_{bit}" for bit in range(last + 1) if not allowed >> bit & 1)
        here = Path.cwd() if Path(f"/proc/{pid}/root{Path.cwd()}").is_dir() else "/"
        command = ["nsenter", f"--target={pid}", "--all", f"--wdns={here}"]
        command += ["/usr/bin/setpriv", "--inh-caps=-all", f"--bounding-set={dropped}", "--"]
        kept = os.environ if options.get("keep-env") != "0" else {"PATH": os.environ["PATH"]}
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execve("/usr/bin/nsenter", command + options["rest"], {**kept, "container": "lxc"})

    def become_nspawn(self):
        conf = self.load()
        features = schema.FEATURES.parse(conf.main.values.get("features", ""))
        nesting = features.get("nesting") == "1"
        name = conf.main.values.get("hostname", f"CT{self.vmid}")
        self._keep("/etc/hostname", f"{name}\n")
        self._keep("/etc/hosts", f"{Path('/etc/hosts').read_text()}\n127.0.1.1 {name}\n")
        command = [
            *("systemd-nspawn", f"--directory={self.root}", f"--machine=ct{self.vmid}", "--quiet"),
            *("--register=no", "--keep-unit", "--console=passive", "--timezone=off"),
            *("--resolv-conf=off", "--link-journal=no", "--kill-signal=SIGRTMIN+4"),
            *(f"--hostname={name}", "--bind=/lab/objects", "--system-call-filter=@memlock"),
            "--capability=" + ("all" if nesting else "CAP_IPC_LOCK"),
            f"--drop-capability={_NEVER}" + ",CAP_IPC_LOCK" * (not _memlock(conf)),
            *(["--system-call-filter=add_key keyctl bpf"] * nesting),
            *(["--private-network"] * (not _has_route(conf))),
            *("/bin/sh", "-c", _HOLD),
        ]
        names = {"SYSTEMD_NSPAWN_CONTAINER_SERVICE": "lxc", "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}
        os.execvpe(command[0], command, os.environ | names)

    def furnish(self, nspawn):
        """Mounts everything while init is held, and then lets it go."""
        pid, conf = self._held_init(nspawn), self.load()
        try:
            self.share_kernel(pid)
            for value in _numbered(conf, "mp"):
                self._mount(pid, value)
            for key, value in conf.main.raw:
                if key == "lxc.mount.entry":
                    self._mount_entry(pid, value)
            for value in _numbered(conf, "dev"):
                self._pass_through(pid, value)
        except Refused:
            os.kill(pid, signal.SIGKILL)
            raise
        if _memlock(conf):
            limits = Path(f"/proc/{pid}/limits")
            row = f"{'Max locked memory':26}{'unlimited':21}{'unlimited':21}{'bytes':10}"
            (self._run / "limits").write_text(
                re.sub("Max locked memory.*", row, limits.read_text())
            )
            subprocess.run(["mount", "--bind", self._run / "limits", limits], check=True)
        group = re.search("^0::(.*)", Path(f"/proc/{pid}/cgroup").read_text(), re.MULTILINE)[1]
        (self._run / "group").write_text(group)
        (self._run / "pid").write_text(str(pid))
        self.count_start()
        Path(f"/proc/{pid}/root/run/lab-held").unlink()

    def share_kernel(self, pid):
        """What a real container sees because the kernel is its host's."""
        for path in _FROM_THE_KERNEL:
            mounts.bind(pid, path, path)
        for path in map(Path, ("/usr/local/bin/uname", "/lab/kernel", "/lab/capability")):
            if path.exists() and self._keep(path, path.read_text()):
                shutil.copymode(path, f"{self.root}{path}")

    def _keep(self, path, text):
        file = Path(f"{self.root}{path}")
        return (not file.exists() or file.read_text() != text) and file.write_text(text)

    def _held_init(self, nspawn):
        while Path(f"/proc/{nspawn}").exists():
            search = subprocess.run(["pgrep", "-P", nspawn], capture_output=True, text=True)
            for pid in search.stdout.split():
                if Path(f"/proc/{pid}/root/run/lab-held").exists():
                    return int(pid)
            time.sleep(0.05)
        raise Refused(f'Failed to spawn container "{self.vmid}"')

    def _mount(self, pid, value):
        mount = schema.MOUNT.parse(value)
        source = Path(mount["volume"])
        if not source.is_absolute():  # a volume of some storage
            source = self.root.parent / mount["mp"].replace("/", "-")
            source.mkdir(exist_ok=True)
        if not source.is_dir():
            raise Refused(f"directory '{source}' does not exist")
        for each in [*reversed(source.parents), source]:
            if each.is_symlink():
                raise Refused(f"symlink encountered at: /{each}")
        mounts.bind(pid, source, mount["mp"], mount.get("ro") == "1")

    def _mount_entry(self, pid, entry):
        source, target, _, words = entry.split()[:4]
        options = words.split(",")
        if not {"bind", "rbind"} & {*options} or target.startswith("/"):
            return  # LXC passes over a target outside the container's root
        inside = Path(f"/proc/{pid}/root/{target}")
        # LXC makes the target first, so an optional source that is missing leaves an empty file.
        if not inside.exists() and {"create=file", "create=dir"} & {*options}:
            inside.parent.mkdir(parents=True, exist_ok=True)
            inside.touch(0) if "create=file" in options else inside.mkdir()
        if Path(source).exists() and inside.exists():
            mounts.bind(pid, source, target, "ro" in options)
        elif "optional" not in options:
            raise Refused(f'No such file or directory - Failed to mount "{source}" onto "{target}"')

    def _pass_through(self, pid, value):
        device = _device(value)
        found, node = Path(device["path"]).stat(), Path(f"/proc/{pid}/root{device['path']}")
        if node.exists():
            raise Refused(f"Could not mknod {device['path']}: File exists")
        node.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(node, stat.S_IFMT(found.st_mode), found.st_rdev)
        os.chown(node, int(device.get("uid", 0)), int(device.get("gid", 0)))
        node.chmod(int(device.get("mode", "0660"), 8))


def main():
    """The steps of the unit, and of laying out a container by hand."""
    step, vmid, *arguments = sys.argv[1:]
    try:
        getattr(Container(vmid), step)(*arguments)
    except Refused as error:
        sys.exit(str(error))
