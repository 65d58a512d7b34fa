"""What containers and VMs have in common: the file, its locks, and pending changes."""

import fcntl
import hashlib
import json
import re
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from . import config, ha, schema
from .cli import STATE, VMID, Command, Refused, bad_parameter

PVE = Path("/etc/pve")
NODE = "localhost"
FOLDERS = {"lxc": "lxc", "qemu": "qemu-server"}


def listed():
    """Each guest's kind, by its ID."""
    files = {file: kind for kind, name in FOLDERS.items() for file in (PVE / name).glob("*.conf")}
    return dict(sorted((file.stem, kind) for file, kind in files.items() if file.stem.isdigit()))


def write_list():
    rows = [
        f'"{vmid}": {{ "node": {json.dumps(NODE)}, "type": "{kind}", "version": {number} }}'
        for number, (vmid, kind) in enumerate(listed().items(), 1)
    ]
    ids = ',\n"ids": {\n' + ",\n".join(rows) + "}\n" if rows else ""
    (PVE / ".vmlist").write_text(f'{{\n"version": {len(rows) + 1}{ids}\n}}\n')


def _words(text):
    return re.findall(r"[^\s,;]+", text)


class Guest:
    """A subclass gives kind, label, lock_file, running(), launch(), halt() and hot_plug()."""

    def __init__(self, vmid):
        self.vmid = vmid
        self.name = f"nodes/{NODE}/{FOLDERS[self.kind]}/{vmid}.conf"
        self.file = PVE / self.name

    def load(self):
        if not self.file.exists():
            raise Refused(f"Configuration file '{self.name}' does not exist", 2)
        conf = config.parse(self.file.read_text(), self.kind)
        for line in conf.unread:
            print(f"vm {self.vmid} - unable to parse config: {line}", file=sys.stderr)
        return conf

    def save(self, conf):
        fresh = self.file.with_suffix(".conf.tmp")
        fresh.write_text(conf.text())
        fresh.chmod(0o640)
        shutil.chown(fresh, "root", "www-data")
        fresh.rename(self.file)

    @contextmanager
    def flocked(self):
        path = Path(self.lock_file.format(self.vmid))
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            for attempt in range(100):
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if not attempt:
                        print("trying to acquire lock...", file=sys.stderr)
                    time.sleep(0.1)
            else:
                raise Refused(f"can't lock file '{path}' - got timeout")
            if attempt:
                print(" OK", file=sys.stderr)
            yield

    @contextmanager
    def held(self, options):
        with self.flocked():
            conf = self.load()
            if "lock" in conf.main.values and options.pop("skiplock", "0") == "0":
                raise Refused(f"{self.label} is locked ({conf.main.values['lock']})")
            yield conf

    def count_start(self):
        with (STATE / "starts").open("a") as starts:
            print(self.vmid, file=starts)

    def accept(self, conf, key, value):
        """What is noted as pending for a new value."""
        return value

    def settle(self, key, value):
        """What is stored once a value takes effect."""
        return value

    def after_set(self, conf):
        pass

    def apply(self, conf, keys=None, running=False):
        values, pending = conf.main.values, conf.pending.values
        changes = dict.fromkeys(_words(pending.pop("delete", ""))) | pending
        pending.clear()
        for key, value in sorted(changes.items()):
            if values.get(key) == value:
                continue
            try:
                chosen = keys is None or key in keys
                now = chosen and (not running or self.hot_plug(key, values.get(key), value))
            except Refused as error:
                raise bad_parameter(key, f"unable to hotplug {key}: {error}") from None
            if now and value is None:
                del values[key]
            elif now:
                values[key] = self.settle(key, value)
            elif value is None:
                pending["delete"] = ",".join([*_words(pending.get("delete", "")), key])
            else:
                pending[key] = value

    def set(self, options):
        digest = options.pop("digest", "")
        if not options:
            raise Refused("no options specified")
        with self.held(options) as conf:
            if digest and digest != hashlib.sha1(self.file.read_bytes()).hexdigest():
                raise Refused(self.stale)
            options.pop("skiplock", None)
            pending = conf.pending.values
            lists = {name: _words(options.pop(name, "")) for name in ("delete", "revert")}
            for name, keys in lists.items():
                for key in keys:
                    if key not in schema.OPTIONS[self.kind]:
                        raise bad_parameter(name, f"unknown option '{key}'")
                    if key in options:
                        said = f"you can't use '-{key}' and '-{name} {key}' at the same time"
                        raise bad_parameter(name, said)
                    if name == "delete" and key not in conf.main.values | pending:
                        said = f"cannot delete '{key}' - not set in current configuration!"
                        print(said, file=sys.stderr)
                    pending.pop(key, None)
            deleted = set(_words(pending.get("delete", ""))) - {*lists["revert"], *options}
            pending["delete"] = ",".join(deleted | {*lists["delete"]})
            for key, value in sorted(options.items()):
                pending[key] = self.accept(conf, key, value)
            self.apply(conf, [*options, *lists["delete"]], self.running())
            self.save(conf)
            self.after_set(conf)

    def start_now(self, conf):
        if conf.pending.values:
            self.apply(conf)
            self.save(conf)
        self.launch(conf)

    def start(self, options):
        if ha.state(self) and (self.kind == "qemu" or not self.running()):
            ha.request(self, "start")
            return
        if self.running():
            raise Refused(f"{self.label} {self.vmid} already running")
        with self.held(options) as conf:
            if conf.main.values.get("template") == "1":
                raise Refused(f"you can't start a {self.label} if it's a template")
            self.start_now(conf)

    def stop(self, options, kill=True):
        if ha.state(self):
            ha.request(self, "stop")
            return
        with self.held(options):
            self.halt(kill)

    def shutdown(self, options):
        self.stop(options, kill=False)

    def reboot(self, _):
        """This one does not go through the HA manager."""
        if not self.running():
            raise Refused(f"VM {self.vmid} not running")  # pct says VM too
        with self.flocked():
            self.halt(kill=False)
            self.start_now(self.load())

    def status(self, _):
        self.load()
        print("status:", "running" if self.running() else "stopped")

    def unlock(self, _):
        with self.held({"skiplock": "1"}) as conf:
            conf.main.values.pop("lock", None)
            self.save(conf)

    def config(self, options):
        conf = self.load()
        values = conf.main.values
        if options.get("current") != "1":
            values |= conf.pending.values
            for key in _words(values.pop("delete", "")):
                values.pop(key, None)
        for key, value in [*sorted(values.items()), *conf.main.raw]:
            print(f"{key}: {config.encode(value) if key == 'description' else value}")

    def pending(self, _):
        conf = self.load()
        values, pending = conf.main.values, conf.pending.values
        deleted = _words(pending.pop("delete", ""))
        for key in sorted(values | pending):
            for mark, source in (("del" if key in deleted else "cur", values), ("new", pending)):
                if value := source.get(key):
                    print(
                        f"{mark} {key}: {config.encode(value) if key == 'description' else value}"
                    )

    def snapshot(self, name, options):
        with self.held({}) as conf:
            values = conf.main.values
            if name in conf.snapshots:
                raise Refused(f"snapshot name '{name}' already used")
            if any(re.fullmatch(r"mp\d+", key) and values[key][0] == "/" for key in values):
                raise Refused("snapshot feature is not available")
            copy = {key: value for key, value in values.items() if key != "description"}
            copy |= {"snaptime": str(int(time.time()))} | options
            conf.snapshots[name] = config.Section(copy, conf.main.raw)
            values["parent"] = name
            self.save(conf)

    @classmethod
    def command(cls, method, arguments=None, **keys):
        def run(vmid, *others):
            getattr(cls(vmid), method)(*others)

        return Command(run, VMID | (arguments or {}), **keys)

    @classmethod
    def commands(cls):
        skip, timeout = {"skiplock": schema.BOOLEAN}, {"timeout": schema.NATURAL}
        edits = {"digest": ".{0,40}", "delete": schema.ANY, "revert": schema.ANY}
        changing = {
            "set": schema.OPTIONS[cls.kind] | edits | (skip if cls.kind == "qemu" else {}),
            "start": skip,
            "stop": skip,
            "shutdown": timeout | {"forceStop": schema.BOOLEAN},
            "reboot": timeout,
            "unlock": {},
        }
        return {
            **{name: cls.command(name, options=changing[name], changes=True) for name in changing},
            "snapshot": cls.command(
                "snapshot",
                {"snapname": r"(?i)[a-z][\w-]+"},
                options={"description": schema.ANY},
                changes=True,
            ),
            "status": cls.command("status"),
            "pending": cls.command("pending"),
            "config": cls.command("config", options={"current": schema.BOOLEAN}),
        }
