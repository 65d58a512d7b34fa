"""What is to be done to one guest, and what the guest's own host in the inventory asks of it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from llamastead.base import layout
from llamastead.base.problems import Problem, Refused
from llamastead.facts.guest_config import Config
from llamastead.facts.hypervisor import Hypervisor
from llamastead.formats.lock_file import Lock
from llamastead.planning.decision import Decision
from llamastead.settings.guest import Guest
from llamastead.settings.host import Settings


@dataclass(frozen=True)
class GuestHost:
    """The host in the inventory that a guest is."""

    name: str
    settings: Settings
    pins: Lock
    in_run: bool = True


def models_folder(guest_host: GuestHost | None) -> str:
    return guest_host.settings.llama_models_dir if guest_host else layout.MODELS


@dataclass(frozen=True)
class Sharing:
    folder: str
    owner: int
    how: Literal["own", "acl"]


@dataclass(frozen=True)
class NewContainer:
    template: str
    storages: tuple[str, ...]  # to look for it in; the first takes a download
    options: dict[str, str]

    @property
    def system(self) -> str:
        """As the template's name has it, such as "debian 13"; or none."""
        found = re.match(r"([a-z]+)-(\d[\d.]*)-", self.template.rpartition("/")[2])
        return f"{found[1]} {found[2]}" if found else ""

    @property
    def is_stock(self) -> bool:
        """One of Proxmox's own, with a bare system in it."""
        name = self.template.rpartition("/")[2].partition("_")[0]
        return re.fullmatch(r"[a-z]+-\d[\d.]*-(standard|default)", name) is not None


@dataclass
class GuestPlan:
    id: str
    tool: Literal["pct", "qm", "lxc"]
    config: Config
    create: NewContainer | None = None
    sharing: Sharing | None = None
    cards: list[str] = field(default_factory=list)  # the addresses that its "gpu" comes to
    gets_first_card: bool = False
    options: dict[str, str] = field(default_factory=dict)  # for the tool to set
    text: str = ""  # its config, with the raw lines that the tool cannot set
    power: Literal["start", "restart"] | None = None
    pending: list[str] = field(default_factory=list)  # what only a restart brings
    unfinished: str = ""  # what we have no consent to do
    decisions: list[Decision] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{'VM' if self.tool == 'qm' else 'container'} {self.id}"

    @property
    def has_work(self) -> bool:
        return bool(self.create or self.sharing or self.options or self.text or self.power)

    @property
    def second_run(self) -> Problem | None:
        if not self.unfinished:
            return None
        restart = "restart" in self.unfinished
        how = f"{self.tool} {'reboot' if restart else 'start'} {self.id}"
        if self.tool == "lxc":
            how = f"lxc-stop -n {self.id} && " * restart + f"lxc-start -n {self.id}"
        return Problem(
            f"{self} {self.unfinished}. A second run is needed.",
            f'Run "{how}", or set "restart" to True in its entry. Then deploy again.',
        )

    def decide(self, choice: str, reason: str, warning: bool = False) -> None:
        self.decisions.append(Decision(str(self), choice, reason, warning))

    def settle_power(self, guest: Guest, node: Hypervisor, is_in_run: bool) -> None:
        """A guest is restarted only with its own "restart". One that we make is ours to start."""
        running, waiting = self.id in node.running, ", ".join(dict.fromkeys(self.pending))
        if running and waiting and guest.restart:
            self.power = "restart"
            self.decide(
                "restart it",
                f'"restart" is set, and these changes need a restart: {waiting}',
                warning=True,
            )
        elif running and waiting:
            self.unfinished = f"needs a restart for: {waiting}"
            self.decide(
                f"leave it to you to restart it, which these changes need: {waiting}",
                '"restart" is not set',
                True,
            )
        elif not running and (guest.create or (guest.restart and is_in_run)):
            self.power = "start"
            self.decide("start it", "it is not running")
        elif not running and is_in_run and self.id in node.kept_running:
            self.power = "start"
            self.decide("wait for its start", "it is not running, and HA is set to start it")
        elif not running and is_in_run:
            self.unfinished = "is not running"
            self.decide("leave it to you to start it", '"restart" is not set', warning=True)
        elif not self.has_work:
            self.decide("keep it as it is", "it already matches its settings in the inventory")
        if self.has_work:
            self._check_free()

    def _check_free(self) -> None:
        if lock := self.config.options.get("lock"):
            raise Refused(
                f"Proxmox has locked it for a task ({lock}).",
                f'Wait for that task to finish. If none is running, run "{self.tool} unlock '
                f'{self.id}".',
            )
        if self.config.options.get("template") == "1":
            raise Refused("it is a template.", "Clone it, and name the clone.")
        if "\ufffd" in self.config.text:
            raise Refused(
                "its config is not UTF-8.", "Convert it to UTF-8, so that editing it loses nothing."
            )
