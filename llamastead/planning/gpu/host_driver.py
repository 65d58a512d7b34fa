"""The driver that a host has now, whoever put it there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.base.versions import driver_release, numbers, within
from llamastead.data.tables import table
from llamastead.facts.driver_record import NO_MODULE
from llamastead.facts.survey import Survey

_MODULE = re.compile(r"linux-modules-nvidia-\d.*|nvidia-(.*-)?(dkms|kernel)(-open|-\d.*)?")
# Packages that work only with the module of their own release.
_CORE = re.compile(
    r"libcuda1|libnvidia-(ml1|(compute|gl)(-\d.*)?)|nvidia-(smi|utils-\d.*|driver-cuda|vulkan-icd)"
    rf"|{_MODULE.pattern}"
)
_NAMED_FOR_IT = re.compile(r".*nvidia.*|libcuda.*|libnv.*|cuda-drivers.*")
_WITH_OTHER_VERSIONS = re.compile(
    r"linux-(modules|objects|signatures)-nvidia-\d.*|nvidia-driver-pinning-.*"
    # Debian's, of which the first three switch OpenGL between its driver and Mesa.
    r"|glx-alternative-(nvidia|mesa)|glx-diversions|update-glx"
    r"|nvidia-(installer-cleanup|kernel-common|support)"
)


def is_part(package: str, version: str) -> bool:
    """The toolkit, the container toolkit and nouveau's firmware have NVIDIA's name but are not."""
    versioned = _NAMED_FOR_IT.fullmatch(package) and driver_release(version)
    return bool(versioned or _WITH_OTHER_VERSIONS.fullmatch(package))


def is_module(package: str) -> bool:
    return _MODULE.fullmatch(package) is not None


def parts(survey: Survey) -> dict[str, str]:
    """The driver's packages with their versions, even half-installed ones."""
    present = {**survey.packages.installed, **survey.packages.unfinished}
    return {name: version for name, version in sorted(present.items()) if is_part(name, version)}


def core_releases(packages: Mapping[str, str]) -> dict[str, str]:
    return {
        name: release
        for name, version in packages.items()
        if _CORE.fullmatch(name) and (release := driver_release(version))
    }


@dataclass(frozen=True)
class HostDriver:
    version: str | None  # on disk, which after an upgrade is not the one that is loaded
    module: str | None
    driver_source: str | None  # if it is ours, or the distribution's own that we would install too
    working: bool
    prebuilt: bool
    ours: bool = False
    unfinished: bool = False  # by us

    @property
    def source(self) -> str:
        return (
            str(table("drivers")["sources"][self.driver_source]["source"])
            if self.driver_source
            else "host"
        )


def find_host_driver(survey: Survey) -> HostDriver | None:
    cards = survey.driver.listed_cards
    packages = parts(survey)
    modules = [name for name in packages if _MODULE.fullmatch(name)]
    record = survey.driver.record
    if record and record.driver_source not in table("drivers")["sources"]:
        record = None
    by_installer = "run-installer" in survey.os.traits
    # A module that is loaded may be all that is left of a driver that we were replacing.
    left_over = record and not record.finished and not survey.driver.library
    if not (cards or modules or by_installer or (survey.driver.module and not left_over)):
        return None

    releases = core_releases(packages)
    packaged = [releases[name] for name in (*modules, *releases) if name in releases]
    loaded = (
        cards[0].driver if cards else survey.driver.module.version if survey.driver.module else None
    )
    on_disk = next(iter(packaged), None) or survey.driver.library or (loaded if cards else None)
    # nvidia-smi is optional. Without it, the server's own check of its device has the last word.
    working = bool(cards) or (survey.driver.module is not None and survey.driver.smi is None)

    prebuilt = any(name.startswith("linux-modules-") for name in modules)
    packaged_flavour = None
    if modules:
        packaged_flavour = "open" if any("open" in name for name in modules) else "proprietary"

    if record and numbers(on_disk or record.version)[:1] == numbers(record.version)[:1]:
        same_kind = not (modules if record.driver_source == "run" else by_installer)
        if same_kind and (modules or by_installer or (record.module == NO_MODULE and packages)):
            return HostDriver(
                on_disk or record.version,
                packaged_flavour or record.module,
                record.driver_source,
                working,
                prebuilt,
                ours=True,
                unfinished=not record.finished,
            )

    loaded_flavour = survey.driver.module.flavour if survey.driver.module else None
    branches = table("systems")[survey.os.id]["drivers"].get("debian", ())
    debians = modules and any(within(on_disk or "", str(branch)) for branch in branches)
    return HostDriver(
        loaded if working else on_disk or loaded,
        (loaded_flavour if working else None) or packaged_flavour or loaded_flavour,
        "debian" if debians else None,
        working,
        prebuilt,
    )
