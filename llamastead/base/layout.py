"""Where things live on a host. The shell scripts get these names as variables."""

HOST_FORMAT = 1

SERVICE_USER = "llamastead"
BUILD_USER = "llamastead-build"
GATEWAY_USER = "llamastead-gateway"
WORKER_USER = "llamastead-worker"
LINK_USER = "llamastead-link"

BUILDS = "/opt/llamastead/builds"
INCOMING = "/opt/llamastead/builds/.incoming"  # a builder's files, each named by its hash
EXPORTS = "/var/cache/llamastead/exports"  # the builds that this host has made for others
GENERATIONS = "/opt/llamastead/servers"
LAUNCHERS = "/opt/llamastead/bin"
COPIES = "/opt/llamastead/files"  # of templates and the like, each named by its hash
LARGEST_COPY = 16 * 2**20
KEYS = "/etc/llamastead"
STATE = "/var/lib/llamastead"
MODELS = "/var/lib/llamastead/models"
CACHE = "/var/cache/llamastead"
LOGS = "/var/log/llamastead"
RUN = "/run/llamastead"
UNITS = "/etc/systemd/system"
TOOLS = "/opt/llamastead/tools"
DOWNLOADS = "/var/cache/llamastead/downloads"

CURRENT = "/opt/llamastead/current"
ON_PATH = "/usr/local/bin"
INSTALLED = "/var/lib/llamastead/installed.yaml"
ADDED_PACKAGES = "/var/lib/llamastead/packages"

LEASE = "/run/llamastead/turn"  # the name that a run of the last release looks for too
TRIAL = "/run/llamastead/trial"
RUNNING = "/run/llamastead/running"  # a folder for each server with "idle_stop", while it runs
DOWN = "/run/llamastead/down"  # marks those that a request would not start, for the gateway
AWAKE = "/run/llamastead/awake"  # until when each of those must not stop
LEASE_SECONDS = 45  # of silence, after which a run counts as gone
SWITCHES = "/var/lib/llamastead/switches"
GUARD = "/opt/llamastead/guard"
GUARD_UNIT = "/etc/systemd/system/llamastead-guard.service"
WATCH = "/opt/llamastead/watch"
WATCH_UNIT = "/etc/systemd/system/llamastead-watch.service"
OWNER = "/var/lib/llamastead/owner.json"
MODEL_FOLDERS = "/var/lib/llamastead/model-folders"  # each that this host has had

GATEWAY = "/opt/llamastead/gateway"
GATEWAY_KEYS = "/etc/llamastead/gateway"
GATEWAY_RUN = "/run/llamastead-gateway"
GATEWAY_UNIT = "/etc/systemd/system/llamastead-gateway.service"

WORKER = "/opt/llamastead/worker"
WORKER_KEYS = "/etc/llamastead/worker"
WORKER_CACHE = "/var/cache/llamastead/worker"
WORKER_SOCKET = "/etc/systemd/system/llamastead-worker.socket"
WORKER_UNIT = "/etc/systemd/system/llamastead-worker@.service"
LINKS = "/opt/llamastead/links"  # a server's ways to its workers, each named by its address
LINK_KEYS = "/etc/llamastead/links"
LINK_SOCKET = "/etc/systemd/system/llamastead-link@.socket"
LINK_UNIT = "/etc/systemd/system/llamastead-link@.service"
LINK_PORT = 7023  # on those addresses, which are all on loopback

COMPOSE = "/opt/llamastead/compose"  # a link to the generation of each server that is in Docker
DOCKER_SETTINGS = "/etc/docker/daemon.json"
DOCKER_SOCKET = "unix:///var/run/docker.sock"
CDI_SPEC = "/var/run/cdi/nvidia.yaml"
TOOLKIT_SOURCE = "/etc/apt/sources.list.d/llamastead-container-toolkit.list"
TOOLKIT_KEY = "/etc/apt/keyrings/llamastead-container-toolkit.asc"

GUESTS = "/var/lib/llamastead/guests"  # their configs, as they were before each change
VFIO_OPTIONS = "/etc/modprobe.d/llamastead-vfio.conf"
VFIO_MODULES = "/etc/modules-load.d/llamastead-vfio.conf"
VFIO_GRUB = "/etc/default/grub.d/llamastead-vfio.cfg"
KERNEL_CMDLINE = "/etc/kernel/cmdline"

BOOTED = "/run/systemd/inaccessible"  # systemd makes it as it boots, and nothing touches it later
DRIVER_RECORD = "/var/lib/llamastead/driver.json"
OLD_DRIVER = "/var/lib/llamastead/old-driver"  # a copy, for as long as it is being replaced
CARD_UNIT = "/etc/systemd/system/llamastead-nvidia.service"
WAKE = "/opt/llamastead/wake"
WAKE_UNIT = "/etc/systemd/system/llamastead-wake.service"
NO_NOUVEAU = "/etc/modprobe.d/llamastead-nouveau.conf"
NO_UPGRADES = "/etc/apt/apt.conf.d/52llamastead-nvidia"
NVIDIA_SOURCE = "/etc/apt/sources.list.d/llamastead-nvidia.list"
NVIDIA_KEY = "/etc/apt/keyrings/llamastead-nvidia.asc"
NVIDIA_PIN = "/etc/apt/preferences.d/llamastead-nvidia"

MODULE_FILE = r"/nvidia(-current(-open)?)?\.ko"  # as a pattern, in a kernel's modules.dep

VARIABLES = {name: str(value) for name, value in dict(globals()).items() if name.isupper()}


def unit_name(server: str) -> str:
    return f"llama-{server}.service"


def socket_name(server: str) -> str:
    return f"llamastead-idle-{server}.socket"


def proxy_name(server: str) -> str:
    return f"llamastead-idle-{server}.service"


def launcher(server: str) -> str:
    return f"{LAUNCHERS}/llama-{server}"


def compose_override(server: str) -> str:
    return f"{KEYS}/{server}.compose.yaml"


def secrets_file(server: str) -> str:
    return f"{KEYS}/{server}.env"


def key_file(server: str) -> str:
    return f"{KEYS}/{server}.key"


def closed_mark(server: str) -> str:
    return f"{DOWN}/{server}.closed"


def failed_mark(server: str) -> str:
    return f"{DOWN}/{server}.failed"
