"""What planning asks of a back end. A module overrides what its row of data cannot say."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from llamastead.base.problems import Problem
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.formats.device_names import UsedCard, split_device
from llamastead.formats.lock_file import HostPin
from llamastead.planning.build.toolchain import Toolchain
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.downloads import Tool
from llamastead.planning.gpu.driver import Driver
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.hardware.cards import Card
from llamastead.planning.hardware.system import System
from llamastead.planning.package_manager import Candidates
from llamastead.settings.host import Settings
from llamastead.settings.server import Server


@dataclass(frozen=True)
class Platform:
    """What is settled before the back ends have their say."""

    settings: Settings
    survey: Survey
    system: System
    cards: tuple[Card, ...]
    driver: Driver
    locked: HostPin
    candidates: Candidates
    toolchain: Toolchain | None = None  # None: it compiles for itself


@dataclass(frozen=True)
class Recipe:
    """A back end's part in a build."""

    target: str  # in messages
    cmake: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # folders that are on no library path
    architectures: tuple[str, ...] = ()
    # Both name the build. A change of `identity` also ends a rollback.
    identity: Mapping[str, object] = field(default_factory=dict)
    variant: Mapping[str, object] = field(default_factory=dict)
    decisions: tuple[Decision, ...] = ()


@dataclass(frozen=True)
class Setup:
    """What a back end needs on one host."""

    # The first is built, unless the host has a build of another.
    recipes: tuple[Recipe, ...]
    packages: tuple[str, ...] = ()
    build_packages: tuple[str, ...] = ()  # only until the build exists
    groups: tuple[str, ...] = ()  # that the service user has yet to join
    tools: tuple[Tool, ...] = ()
    toolkit: Cuda | None = None
    decisions: tuple[Decision, ...] = ()
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class View:
    """What one server is shown of a back end's cards."""

    shown: tuple[str, ...] | None = None  # as in a Placement; None: the launcher sets no limit
    cards: tuple[UsedCard, ...] = ()
    on_nvidia: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)  # devices that get another number


@dataclass(frozen=True)
class LauncherPart:
    """What limits a server to the cards of its view."""

    comment: str = ""
    defaults: Mapping[str, str] = field(default_factory=dict)  # variables that "env" overrides
    variables: Mapping[str, str] = field(default_factory=dict)  # those that override "env"
    script: str = ""
    exports: Mapping[str, str] = field(default_factory=dict)  # fixed values that `script` sets


class Backend:
    """Left as it is, one that takes its cards in PCI order, and is shown all of them."""

    # Whether the devices that "env" lists may be any, even those that another back end drives.
    lists_any_device = False
    # For when a device turns out to be another card than was planned.
    wrong_card_fix = 'Remove any variable that chooses cards from "env" and from its drop-ins.'

    def __init__(self, name: str) -> None:
        row: Mapping[str, Any] = table("backends")[name]
        self.name = name
        self.label: str = row["label"]
        self.prefix: str = row.get("prefix", "")
        self.variable: str = row.get("variable", "")
        self.vendors: Sequence[str] = row.get("vendors", ())
        self.cmake: tuple[str, ...] = tuple(row.get("cmake", ()))
        self.ships: Sequence[str] = row.get("ships", ())
        self.sizes: Mapping[str, int] = {key: mib * 2**20 for key, mib in row["sizes"].items()}
        self.groups: Sequence[str] = row.get("groups", ())
        self.docker_devices: Sequence[str] = row.get("docker_devices", ())
        self.image_drivers: bool = row.get("image_drivers", False)
        self.nvidia_needs: Sequence[str] = row.get("nvidia_needs", ())
        self.nvidia_modeset: bool = row.get("nvidia_modeset", False)
        self.held_by_driver: Sequence[str] = row.get("held_by_driver", ())
        self.by_uuid: bool = row.get("by_uuid", False)
        self._packages: Mapping[str, Any] = row.get("packages", {})

    def drives(self, card: Card) -> bool:
        return card.pci_id.partition(":")[0] in self.vendors

    @property
    def drives_other_makes(self) -> bool:
        """Than NVIDIA's."""
        return any(vendor in table("cards")["other_vendors"] for vendor in self.vendors)

    def owns(self, device: str) -> bool:
        parts = split_device(device)
        return parts is not None and parts[0] == self.prefix

    def why_unbuildable(self, system: System) -> str:
        return str(system.get("cannot_build", {}).get(self.name, ""))

    def packages(self, system: System) -> Mapping[str, Any]:
        return dict(self._packages.get(system["packages"], {}))

    def driver_floor(self, settings: Settings, survey: Survey) -> tuple[str, str] | None:
        """A release that the settings ask for, and the oldest NVIDIA driver that runs it."""
        return None

    def set_up(self, platform: Platform) -> Setup:
        packages, accounts = self.packages(platform.system), platform.survey.accounts
        return Setup(
            (Recipe(self.label, self.cmake),),
            tuple(packages.get("run", ())),
            tuple(packages.get("build", ())),
            tuple(sorted(({*self.groups} & accounts.groups) - accounts.service_groups)),
        )

    def devices(
        self, server: Server, cards: Sequence[Card], uuids: Mapping[str, str]
    ) -> dict[str, str]:
        """The address behind each of its names; empty where that cannot be told."""
        addresses = [card.address for card in cards if self.drives(card)]
        if (listed := server.env.get(self.variable)) is not None:
            addresses = ["" for word in re.split(r"[ ,]", listed) if word not in ("", "-1")]
        return {f"{self.prefix}{n}": address for n, address in enumerate(addresses)}

    def view(
        self, server: Server, used: Sequence[str], cards: Sequence[Card], uuids: Mapping[str, str]
    ) -> View:
        """`used` are those of its devices that the server is placed on."""
        numbers = {card.address: n for n, card in enumerate(cards)}
        known = self.devices(server, cards, uuids)
        own = tuple(UsedCard(numbers[known[d]], known[d], d) for d in used if known[d])
        return View(cards=own, on_nvidia=any(cards[card.number].capability for card in own))

    def launcher_part(self, shown: Sequence[str], cards: Sequence[UsedCard]) -> LauncherPart:
        """Asked only where its view sets a limit."""
        return LauncherPart()


def backend(name: str) -> Backend:
    found: Backend = import_module(f"{__package__}.{name}").BACKEND
    return found


def backends(names: Iterable[str] | None = None) -> tuple[Backend, ...]:
    """Those, or all, in the table's order."""
    wanted = set(table("backends") if names is None else names)
    return tuple(backend(name) for name in table("backends") if name in wanted)


def backend_of(device: str) -> Backend | None:
    return next((each for each in backends() if each.owns(device)), None)
