"""Where things live on a host. The shell scripts get these names as variables."""

HOST_FORMAT = 1

SERVICE_USER = "llamastead"
BUILD_USER = "llamastead-build"

BUILDS = "/opt/llamastead/builds"
GENERATIONS = "/opt/llamastead/servers"
LAUNCHERS = "/opt/llamastead/bin"
KEYS = "/etc/llamastead"
STATE = "/var/lib/llamastead"
MODELS = "/var/lib/llamastead/models"
CACHE = "/var/cache/llamastead"
LOGS = "/var/log/llamastead"
RUN = "/run/llamastead"
UNITS = "/etc/systemd/system"

VARIABLES = {name: str(value) for name, value in dict(globals()).items() if name.isupper()}


def unit_name(server: str) -> str:
    return f"llama-{server}.service"


def launcher(server: str) -> str:
    return f"{LAUNCHERS}/llama-{server}"


def key_file(server: str) -> str:
    return f"{KEYS}/{server}.key"
