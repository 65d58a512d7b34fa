"""NVIDIA's, Ubuntu's and Proxmox's servers on loopback, and a llamastead whose tables name them.

The real keys and checksums cannot be met by a stand-in. So a test runs a copy of the package, and
`trust_*` puts the stand-in's own into that copy's data. Until then, it holds the real ones.
"""

import functools
import http.server
import shutil
import tarfile
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.lab import cache, drivers
from tests.lab.cards import show_card
from tests.lab.packages import Key, publish_flat, publish_suite, write_tree

PVE_KERNEL = "6.17.4-2-pve"
UBUNTU_KERNEL = "6.8.0-90-generic"
_CAPABILITIES = {"1c03": "6.1", "2204": "8.6", "2b85": "12.0"}
_UNAME = '#!/bin/sh\n[ "$*" != -r ] || exec cat /lab/kernel\nexec /usr/bin/uname "$@"\n'


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Vendors:
    def __init__(self, site):
        self.machine = site.machine
        self._base = Path(tempfile.mkdtemp(prefix="vendors-", dir=cache.CACHE))
        self.root = self._base / "www"
        self.key = Key(self._base / "gpg")
        handler = functools.partial(_Quiet, directory=self.root)
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

        product = self._base / "product"
        ignored = shutil.ignore_patterns(".*", "tests", "docs", "__pycache__")
        shutil.copytree(cache.CHECKOUT, product, ignore=ignored)
        site.folder.environment["PYTHONPATH"] = str(product)
        self._data = product / "llamastead/data"
        self._tables = {
            name: yaml.safe_load((self._data / f"{name}.yaml").read_text())
            for name in ("drivers", "archives")
        }
        for table in self._tables.values():
            for row in table.values():
                if "url" in row:
                    row["url"] = self.url + urlsplit(row["url"]).path
        self._save()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.key.close()
        shutil.rmtree(self._base, ignore_errors=True)  # gpg-agent deletes its sockets meanwhile

    def be_proxmox(self, device):
        """Proxmox VE 9.1 with that card and no driver."""
        packages = drivers.kernel(
            PVE_KERNEL,
            "proxmox-kernel",
            "proxmox-headers",
            "proxmox-default-kernel",
            "proxmox-default-headers",
        )
        publish_suite(self.root / "pve", self.key, "Proxmox", "trixie", {"free": packages})
        said = f"pve-manager/9.1.9/ee7bad0a3d1546c9 (running kernel: {PVE_KERNEL})"
        self.machine.write("/usr/local/bin/pveversion", f"#!/bin/sh\necho '{said}'\n", 0o755)
        self._become(device, "pve trixie free", "proxmox-default-kernel", PVE_KERNEL)

    def be_ubuntu(self, device, restricted, release="24.04"):
        """Its sources have main alone. Debian's own archive still gives it the build tools."""
        main = drivers.kernel(
            UBUNTU_KERNEL,
            "linux-image",
            "linux-headers",
            "linux-image-generic",
            "linux-headers-generic",
        )
        components = {"main": main, "restricted": restricted, "universe": []}
        publish_suite(self.root / "ubuntu", self.key, "Ubuntu", "noble", components)
        self.machine.write(
            "/etc/os-release",
            f'PRETTY_NAME="Ubuntu {release}"\nID=ubuntu\nVERSION_ID="{release}"\n'
            "VERSION_CODENAME=noble\n",
        )
        self._become(device, "ubuntu noble main", "linux-image-generic", UBUNTU_KERNEL)

    def repository(self, name, packages):
        row = self._tables["drivers"]["repository"]
        folder = self._path(row["url"].format(name=name))
        publish_flat(folder, self.key, packages)
        (folder / row["keys"][name]["file"]).write_text(self.key.public)
        return folder

    def container_toolkit(self):
        row = self._tables["drivers"]["container_toolkit"]
        publish_flat(
            self._path(row["url"] + row["packages"].format(processor="amd64")),
            self.key,
            [drivers.container_toolkit()],
        )
        self._path(row["url"] + row["key"]).write_text(self.key.public)

    def trust_key(self):
        self._tables["drivers"]["container_toolkit"]["fingerprint"] = self.key.fingerprint
        for key in self._tables["drivers"]["repository"]["keys"].values():
            key["fingerprint"] = self.key.fingerprint
        self._save()

    def installer(self, version, libcuda=None):
        path = self._path(self._tables["drivers"]["installer"]["url"].format(version=version))
        drivers.write_installer(path, version, libcuda)
        return path

    def trust_installer(self, version):
        row = self._tables["drivers"]["installer"]
        self._trust(row["files"][version], row["url"].format(version=version))

    def archives(self, release, files=None, toolkit=None):
        """The first holds all: `files`, or the folder `toolkit`."""
        for number, (_, url) in enumerate(self._archives(release)):
            self._pack(url, {} if number else files or {}, None if number else toolkit)

    def trust_archives(self, release):
        for row, url in self._archives(release):
            self._trust(row, url)

    def cmake(self, files):
        row = self._tables["archives"]["cmake"]
        self._pack(f"{row['url']}/{row['path']}", files)
        self._trust(row, f"{row['url']}/{row['path']}")

    def _archives(self, release):
        cuda = self._tables["archives"]["cuda"]
        return [(row, f"{cuda['url']}/{row['path']}") for row in cuda["releases"][release]["files"]]

    def _pack(self, url, files, folder=None):
        # A real toolkit is left uncompressed, to save minutes. tar goes by the content.
        mode = "w" if folder else f"w:{url.rpartition('.')[2]}"
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(self._path(url), mode) as tar:
            write_tree(Path(scratch), {"LICENSE": "", **files})
            tar.add(folder or scratch, "archive")

    def _trust(self, row, url):
        row |= {"size": self._path(url).stat().st_size, "sha256": cache.sha256(self._path(url))}
        self._save()

    def _path(self, url):
        path = self.root / urlsplit(url).path.strip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _save(self):
        for name, table in self._tables.items():
            (self._data / f"{name}.yaml").write_text(yaml.safe_dump(table, sort_keys=False))

    def _become(self, device, source, kernel_package, kernel):
        machine = self.machine
        machine.write("/lab/vendor.asc", self.key.public)
        machine.write(
            "/etc/apt/sources.list.d/vendor.list",
            f"deb [signed-by=/lab/vendor.asc] {self.url}/{source}\n",
        )
        machine.sh(f"apt-get update && apt-get install -y {kernel_package}")
        machine.write("/lab/kernel", f"{kernel}\n")
        machine.write("/usr/local/bin/uname", _UNAME, 0o755)
        machine.write("/lab/capability", _CAPABILITIES[device])
        machine.write("/lab/load-module.sh", drivers.program("load-module.sh"))
        show_card(machine, device)
