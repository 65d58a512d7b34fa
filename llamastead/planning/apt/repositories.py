"""apt as a package manager: NVIDIA's repositories, and the files of ours that add and pin them."""

import re
from collections.abc import Collection
from types import MappingProxyType

from llamastead.base import layout
from llamastead.data.tables import table
from llamastead.facts.survey import Survey
from llamastead.planning.apt.sources import HEADER, OURS, parse_file
from llamastead.planning.hardware.system import System, processor_of
from llamastead.planning.package_manager import Files, PackageManager, Repository

MARK = "/compute/cuda/repos/"
TOOLKIT_MARK = "/libnvidia-container/"
PLACEHOLDER = "llamastead-host-driver"
# The toolkit's own requirement on the driver is checked in the plan, by NVIDIA's real floor.
_PLACEHOLDER_CONTROL = (
    f"Package: {PLACEHOLDER}\n"
    "Version: 1\n"
    "Architecture: all\n"
    "Maintainer: llamastead <root@localhost>\n"
    "Provides: libcuda.so.1 (= 9999), libnvidia-ml.so.1 (= 9999)\n"
    "Description: tells apt that the NVIDIA driver is installed by other means\n"
)
_DISTRIBUTIONS_TOOLKIT = ("nvidia-cuda-toolkit", "nvidia-cuda-dev")
# Ubuntu's signed modules are left out: they must follow the kernel, which is upgraded in any case.
_NO_UPGRADES = """\
// Written by llamastead. New libraries under a loaded module stop the card until a reboot.
Unattended-Upgrade::Package-Blacklist {
    "nvidia-";
    "lib.*nvidia";
    "firmware-nvidia-gsp";
    "libcuda";
    "libcublas";
    "cuda-";
};
"""


class Apt(PackageManager):
    name = "apt"
    own_sources = (f"{OURS}.list", f"{OURS}.sources")
    no_upgrades = MappingProxyType({layout.NO_UPGRADES: _NO_UPGRADES})
    without_nvidia = Repository(
        dict.fromkeys((layout.NVIDIA_SOURCE, layout.NVIDIA_PIN, layout.NVIDIA_KEY), "")
    )

    def user_has_nvidia(self, survey: Survey, system: System | None = None) -> bool:
        mark = f"{MARK}{system['repository']['name']}/" if system else MARK
        return _user_has(mark, survey, ours=layout.NVIDIA_SOURCE)

    def pin(self, release: str) -> Files:
        """Without one, apt would take the newest branch."""
        return {
            layout.NVIDIA_PIN: (
                f"{HEADER}Package: /nvidia/ /^libcuda/ /^libnv/ /^cuda-drivers/ /^libxnvctrl/\n"
                f"Pin: version /^{re.escape(release)}[.-]/\n"
                "Pin-Priority: 1000\n"
            )
        }

    def nvidia_repository(self, release: str, survey: Survey, system: System) -> Repository:
        files = {**self.without_nvidia.files, **self.pin(release)}
        # A second entry with a key of its own would make apt reject both.
        if self.user_has_nvidia(survey, system):
            return Repository(files)
        name, repository = system["repository"]["name"], table("drivers")["repository"]
        url, key = repository["url"].format(name=name), repository["keys"][name]
        # With a fingerprint beside the file, apt trusts no other key that the file may hold.
        signed_by = f"{layout.NVIDIA_KEY},{key['fingerprint']}"
        files[layout.NVIDIA_SOURCE] = f"{HEADER}deb [arch=amd64 signed-by={signed_by}] {url} /\n"
        del files[layout.NVIDIA_KEY]
        return Repository(files, url + key["file"], key["fingerprint"], layout.NVIDIA_KEY)

    def toolkit_repository(self, survey: Survey) -> Repository:
        if _user_has(TOOLKIT_MARK, survey, ours=layout.TOOLKIT_SOURCE):
            return Repository({})
        row = table("drivers")["container_toolkit"]
        signed_by = f"{layout.TOOLKIT_KEY},{row['fingerprint']}"
        processor = processor_of(survey)["debian"]
        url = row["url"] + row["packages"].format(processor=processor)
        source = f"{HEADER}deb [arch={processor} signed-by={signed_by}] {url} /\n"
        return Repository(
            {layout.TOOLKIT_SOURCE: source},
            row["url"] + row["key"],
            row["fingerprint"],
            layout.TOOLKIT_KEY,
        )

    def placeholder(self, survey: Survey, removes: Collection[str], foreign_driver: bool) -> str:
        installed = survey.packages.installed
        # The toolkit depends on its driver's libraries, which would overwrite any others.
        would_overwrite = foreign_driver and ("libcuda1" not in installed or "libcuda1" in removes)
        orphaned = removes and any(name in installed for name in _DISTRIBUTIONS_TOOLKIT)
        needed = (would_overwrite or orphaned) and PLACEHOLDER not in installed
        return _PLACEHOLDER_CONTROL if needed else ""


PACKAGE_MANAGER = Apt()


def _user_has(mark: str, survey: Survey, ours: str) -> bool:
    return any(
        mark in entry.uri
        for path, text in survey.packages.nvidia_sources.items()
        if path != ours
        for entry in parse_file(path, text)
    )
