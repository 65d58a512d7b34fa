"""pct."""

from . import config, pveam, pvesm, release, schema
from .cli import VMID, Command, Refused, dispatch
from .container import Container
from .guest import NODE, listed, write_list

_ONLY_TO_CREATE = {"start": schema.BOOLEAN, "storage": schema.ANY, "password": schema.ANY}
_ONLY_TO_CREATE |= {"ssh-public-keys": schema.ANY, "pool": schema.ANY}


def _create(container, template, options):
    vmid = container.vmid
    if kind := listed().get(vmid):
        raise Refused(f"{'CT' if kind == 'lxc' else 'VM'} {vmid} already exists on node '{NODE}'")
    root = schema.ROOT.parse(options.get("rootfs", f"{options.get('storage', 'local')}:4"))
    storage, _, size = root["volume"].partition(":")
    if "rootdir" not in pvesm.contents(storage):
        raise Refused(f"storage '{storage}' does not support container directories")
    if not size.replace(".", "", 1).isdigit():
        raise Refused(f"unable to parse volume ID '{root['volume']}'")
    if template not in pveam.volumes(template.partition(":")[0]):
        raise Refused(f"volume '{template}' does not exist")
    values = {"arch": "amd64", "hostname": f"CT{vmid}", "memory": "512", "swap": "512"}
    values |= {"ostype": template.partition("/")[2].partition("-")[0], "unprivileged": "1"}
    values |= {key: container.settle(key, options[key]) for key in options.keys() - _ONLY_TO_CREATE}
    root |= {"volume": f"{storage}:vm-{vmid}-disk-0", "size": f"{size}G"}
    conf = config.Config("lxc", config.Section(values | {"rootfs": schema.ROOT.text(root)}))
    container.after_set(conf)
    print(f"extracting archive '{pveam.FOLDER}/{template.partition('/')[2]}'")
    release.check_system("/lab/template")
    container.unpack()
    print("Detected container architecture: amd64")
    container.save(conf)
    write_list()


def create(vmid, template, options):
    container = Container(vmid)
    try:
        with container.flocked():
            _create(container, template, options)
    except Refused as error:
        raise Refused(f"unable to create CT {vmid} - {error}") from None
    if options.get("start") == "1":
        container.start({})


def main():
    options = schema.OPTIONS["lxc"] | _ONLY_TO_CREATE
    own = {
        "create": Command(create, VMID | {"ostemplate": schema.ANY}, options, changes=True),
        "exec": Container.command("exec", options={"keep-env": schema.BOOLEAN}, rest=True),
    }
    dispatch(Container.commands() | own)
