"""A throw-away Debian host: real systemd, sshd and apt, in systemd-nspawn."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import testinfra

from tests.lab import cache
from tests.lab.cgroups import own_group
from tests.lab.ports import free_port
from tests.lab.waiting import wait_for

SUDO_USER = "ada"
# The network is this machine's, so an engine must leave it alone.
DOCKER_SETTINGS = {"iptables": False, "ip6tables": False, "ip-forward": False, "bridge": "none"}
_REBOOT = 133  # nspawn's exit status when the host asks to restart


class Machine:
    def __init__(self, name="box", suite="trixie", nesting=False, like=None, binds=None, port=None):
        """With `nesting`, it can run containers of its own.

        It starts with the files of the host that it is `like`, and with its servers disabled.
        On a `port` of a Network, it does not share this machine's.
        """
        self._suite = suite
        self._nesting = nesting
        self._binds = binds or {}
        self.name = name
        self.link = port
        self.address = port.address if port else "127.0.0.1"
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"host-{name}-", dir=cache.CACHE))
        self.root = self.folder / "root"
        self.key = self.folder / "key"
        self._process = None
        self._stopping = False
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        if like:
            self._copy(like.root)
        else:
            cache.run("cp", "-a", "--reflink=auto", cache.root_file_system(suite), self.root)
            self._set_up_system()
        self._configure()
        self.host = testinfra.get_host("ssh://lab", ssh_config=str(self.folder / "ssh_config"))

    def __enter__(self):
        self._thread.start()
        try:
            self.wait_for_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._stopping = True
        if self._process:
            self._process.terminate()
            self._thread.join(60)
        shutil.rmtree(self.folder)

    def ssh_data(self, user=SUDO_USER):
        """This host's entry in an inventory."""
        return {
            "ssh_hostname": self.address,
            "ssh_port": self.port,
            "ssh_user": user,
            "ssh_key": str(self.key),
            "ssh_config_file": "/dev/null",
            "ssh_known_hosts_file": str(self.folder / "known_hosts"),
            "ssh_allow_agent": False,
            "ssh_look_for_keys": False,
        }

    def sh(self, command):
        result = self.host.run(command)
        assert result.succeeded, f"{command}\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
        return result.stdout.strip()

    def write(self, path, content, mode=0o644):
        """Into the root file system, whether or not the host runs."""
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def unit(self, name, field):
        return self.sh(f"systemctl show --value -p {field} llama-{name}.service")

    def wait_until_stopped(self, name):
        wait_for(lambda: self.unit(name, "ActiveState") == "inactive", f"{name} to stop", 60)

    def arguments(self, name):
        """The running server's own argv."""
        command_line = self.host.file(f"/proc/{self.unit(name, 'MainPID')}/cmdline")
        return command_line.content_string.split("\0")[:-1]

    def locked_kib(self, name):
        return int(self.sh(f"grep VmLck /proc/{self.unit(name, 'MainPID')}/status").split()[1])

    def snapshot(self):
        """Every file that a deploy could touch, less its lock, and every start of a server."""
        files = self.sh(
            "find /etc /opt /root /home /srv /usr/local /var/lib/llamastead /var/cache/llamastead "
            "/var/log/llamastead /run/llamastead /var/lib/dpkg/status /var/lib/apt/lists "
            "! -type d ! -path '/run/llamastead/turn*' -printf '%p %i %s %C@\\n' 2>/dev/null; true"
        )
        units = self.sh("systemctl show -p Id,InvocationID 'llama-*.service' | paste - - -")
        return {*files.splitlines(), *units.splitlines()}

    def boot_id(self):
        result = self.host.run("cat /proc/sys/kernel/random/boot_id")
        return result.stdout.strip()

    def wait_for_boot(self, after=None):
        def booted():
            if not self._thread.is_alive():
                raise RuntimeError(f"the lab host did not start:\n{self._console()}")
            ssh = ["ssh", "-F", self.folder / "ssh_config", "-o", "ControlPath=none", "lab"]
            ask = "systemctl is-system-running --wait; cat /proc/sys/kernel/random/boot_id"
            said = subprocess.run([*ssh, ask], capture_output=True, text=True).stdout.split()
            return said[:1] in (["running"], ["degraded"]) and said[1:] != [after]

        wait_for(booted, "the lab host to boot")

    def reboot(self):
        before = self.boot_id()
        self.sh("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self.wait_for_boot(after=before)

    def cut_power(self):
        """Nothing is told of it: its cable goes dead first."""
        self.link.plug(False)
        self._stopping = True
        self._process.terminate()
        self._thread.join(60)

    def power_on(self):
        self.link.plug(True)
        self._stopping = False
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()
        self.wait_for_boot()

    def pip_environment(self):
        """What pip inside needs in order to reach the index that this machine uses."""
        names = ("PIP_INDEX_URL", "http_proxy", "https_proxy", "no_proxy")
        variables = {name: os.environ[name] for name in names if name in os.environ}
        variables["PIP_CERT"] = "/etc/ssl/certs/ca-certificates.crt"
        return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())

    def _console(self):
        return (self.folder / "console").read_text(errors="replace")[-3000:]

    def _copy(self, root):
        """Most of the bytes are packages' files, which are replaced and never rewritten."""
        shared = ("usr/lib", "usr/libexec", "usr/share", "usr/include", "usr/bin")
        left_out = (*shared, "var/cache/llamastead/*/*", "var/log/journal/*", "*.wants/llama-*")
        left_out += ("var/lib/llamastead/owner.json",)
        self.root.mkdir()
        copy = 'from=$1 to=$2; shift 2; tar -C "$from" -c "$@" . | tar -C "$to" -x --numeric-owner'
        options = ("--format=posix", "--numeric-owner", *(f"--exclude=./{p}" for p in left_out))
        cache.run("sh", "-c", copy, "sh", root, self.root, *options)
        cache.run("cp", "-al", *(root / path for path in shared), self.root / "usr")

    def _set_up_system(self):
        for path in ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt"):
            self.write(path, Path(path).read_bytes())
        # As a local authority too, so that it outlasts an update of the bundle.
        bundle = Path("/etc/ssl/certs/ca-certificates.crt").read_bytes()
        self.write("/usr/local/share/ca-certificates/lab.crt", bundle)
        self.write("/etc/default/locale", "LANG=C.UTF-8\n")
        self.write("/etc/hostname", "localhost\n")
        self.write(f"/etc/sudoers.d/{SUDO_USER}", f"{SUDO_USER} ALL=(ALL) NOPASSWD: ALL\n", 0o440)
        self.write("/etc/ccache.conf", "remote_storage = file:/lab/objects|umask=000\n")
        self.write("/etc/dpkg/dpkg.cfg.d/lab", "force-unsafe-io\n")
        if self._nesting:
            self.write("/etc/docker/daemon.json", json.dumps(DOCKER_SETTINGS))
        cache.run("chroot", self.root, "/usr/sbin/useradd", "-m", "-s", "/bin/bash", SUDO_USER)
        for timer in ("apt-daily.timer", "apt-daily-upgrade.timer"):
            (self.root / "etc/systemd/system" / timer).symlink_to("/dev/null")

    def _configure(self):
        cache.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        self.write("/etc/ssh/lab_keys", self.key.with_suffix(".pub").read_bytes())
        self.write(
            "/etc/ssh/sshd_config.d/lab.conf",
            f"ListenAddress {self.address}:{self.port}\nAuthorizedKeysFile /etc/ssh/lab_keys\n"
            "PasswordAuthentication no\n"
            + "PerSourcePenalties no\n"
            * (self._suite != "bookworm"),  # whose sshd has none
        )
        (self.folder / "known_hosts").touch()
        (self.folder / "ssh_config").write_text(
            f"Host lab\nHostName {self.address}\nPort {self.port}\nUser root\n"
            f"IdentityFile {self.key}\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {self.folder}/known_hosts\n"
            "StrictHostKeyChecking accept-new\nLogLevel ERROR\nBatchMode yes\n"
        )

    def _keep_running(self):
        command = [
            "systemd-nspawn",
            f"--directory={self.root}",
            f"--machine=lab-{self.port}",
            "--kill-signal=SIGKILL",  # nothing in it is kept, so an orderly halt only costs time
            f"--bind={cache.compiler_cache()}:/lab/objects",
            *(f"--bind={here}:{there}" for here, there in self._binds.items()),
            *("--boot", "--register=no", "--keep-unit", "--console=passive", "--timezone=off"),
            *("--resolv-conf=off", "--link-journal=no", "--capability=CAP_IPC_LOCK"),
            *(("--capability=all", "--system-call-filter=add_key keyctl bpf") * self._nesting),
        ]
        if self.link:
            command.append(f"--network-namespace-path=/run/netns/{self.link.namespace}")
            command.append("--capability=CAP_NET_ADMIN")  # as any host with a network has
        environment = os.environ | {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}
        with (self.folder / "console").open("w") as console:
            while not self._stopping:
                with own_group(f"lab-{self.port}") as prefix:
                    self._process = subprocess.Popen(
                        [*prefix, *command],
                        env=environment,
                        stdin=subprocess.DEVNULL,
                        stdout=console,
                        stderr=console,
                    )
                    if self._process.wait() != _REBOOT:
                        return
