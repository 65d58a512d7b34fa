"""What planning asks of a package manager. Each has a row in data/packages.yaml."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.hardware.system import System

Question = tuple[str, str]  # a source, such as "nvidia", and a package
# The available versions, known only once the sources are on the host. One not yet asked is absent.
Candidates = Mapping[Question, tuple[str, ...]]
Files = Mapping[str, str]  # by path; an empty one is removed


@dataclass(frozen=True)
class Repository:
    files: Files
    key_url: str = ""
    fingerprint: str = ""
    key_file: str = ""


class PackageManager(ABC):
    """A `release` is a driver's branch or version."""

    name: str
    own_sources: tuple[str, ...]  # our files that add the distribution's other components
    no_upgrades: Files  # keeps unattended upgrades off the driver
    without_nvidia: Repository  # takes back what we added for NVIDIA's repository

    @property
    def data(self) -> Mapping[str, Any]:
        row: Mapping[str, Any] = table("packages")[self.name]
        return row

    @abstractmethod
    def user_has_nvidia(self, survey: Survey, system: System | None = None) -> bool:
        """Whether the user added NVIDIA's repository: that for `system`, or any."""

    @abstractmethod
    def pin(self, release: str) -> Files:
        """What holds the driver's packages at that release."""

    @abstractmethod
    def nvidia_repository(self, release: str, survey: Survey, system: System) -> Repository: ...

    @abstractmethod
    def toolkit_repository(self, survey: Survey) -> Repository:
        """That of NVIDIA's container toolkit."""

    @abstractmethod
    def placeholder(self, survey: Survey, removes: Collection[str], foreign_driver: bool) -> str:
        """The recipe of a package that stands in for the driver, if one is needed.

        With `foreign_driver`, the distribution's toolkit is to come beside a driver from elsewhere.
        """


def package_manager(system: System) -> PackageManager:
    return _named(system["packages"])


def package_managers() -> list[PackageManager]:
    return [_named(name) for name in table("packages")]


def _named(name: str) -> PackageManager:
    found: PackageManager = import_module(f"{__package__}.{name}.repositories").PACKAGE_MANAGER
    return found
