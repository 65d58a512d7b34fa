"""CUDA: compiled by a toolkit for the cards at hand, and shown its cards by UUID."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from llamastead.base.problems import Problem, Refused
from llamastead.base.versions import numbers
from llamastead.data.tables import table
from llamastead.facts.launcher import words_of
from llamastead.facts.survey import Survey
from llamastead.formats.device_names import UsedCard, named_devices
from llamastead.planning.backends.backend import (
    Backend,
    LauncherPart,
    Platform,
    Recipe,
    Setup,
    View,
)
from llamastead.planning.build.cache_types import extra_kernels
from llamastead.planning.decision import Decision
from llamastead.planning.gpu.toolkit_choice import builders_cuda, plan_cuda, requested
from llamastead.planning.gpu.toolkits import Cuda
from llamastead.planning.hardware.cards import Card
from llamastead.settings.host import Settings
from llamastead.settings.server import Server


class CudaBackend(Backend):
    def driver_floor(self, settings: Settings, survey: Survey) -> tuple[str, str] | None:
        return requested(settings.nvidia_cuda, survey)

    def set_up(self, platform: Platform) -> Setup:
        wanted, survey = platform.settings.nvidia_cuda, platform.survey
        locked = platform.locked.cuda if wanted == "auto" else None
        cards, driver = tuple(filter(self.drives, platform.cards)), platform.driver
        if chain := platform.toolchain:
            survey, (cuda, decision) = (
                chain.survey,
                builders_cuda(wanted, locked, chain, cards, driver),
            )
        else:
            cuda, decision = plan_cuda(
                wanted, locked, survey, platform.system, cards, driver, platform.candidates
            )
        packages = (*cuda.packages, cuda.compiler)
        return Setup(
            _by_compression(self._recipe(cuda, platform), cuda, platform),
            () if chain else packages,
            packages if chain else (),
            tools=tuple(tool for tool in cuda.tools if tool.folder not in survey.cuda.tools),
            toolkit=cuda,
            decisions=(decision,),
            problems=tuple(_check_libcuda(cuda, platform)),
        )

    def _recipe(self, cuda: Cuda, platform: Platform) -> Recipe:
        settings, root = platform.settings, cuda.root
        capabilities = {card.capability for card in platform.cards if card.capability}
        architectures = sorted((name.replace(".", "") for name in capabilities), key=int)
        recipe = Recipe(
            f"CUDA {', '.join(f'sm_{a}' for a in architectures)}",
            (
                *self.cmake,
                f"-DCMAKE_CUDA_COMPILER={cuda.nvcc}",
                f"-DCMAKE_CUDA_HOST_COMPILER=/usr/bin/{cuda.compiler}",
                *([] if root == "/usr" else [f"-DCUDAToolkit_ROOT={root}"]),
                # Machine code only: a driver older than the toolkit cannot compile its PTX.
                f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(f'{a}-real' for a in architectures)}",
            ),
            () if root == "/usr" else (f"{root}/lib64", f"{root}/lib"),
            tuple(architectures),
            {"cuda_architectures": architectures, "cuda": [cuda.version, cuda.nvcc]},
        )
        kernels = extra_kernels(settings.served)
        if not kernels or re.search(
            "GGML_CUDA_FA_(ALL_)?QUANTS", " ".join(settings.llama_cmake_args)
        ):
            return recipe
        reason = "llama.cpp's default build lacks kernels for the servers' KV cache types"
        return replace(
            recipe,
            cmake=(*recipe.cmake, f"-DGGML_CUDA_FA_QUANTS={';'.join(kernels)}"),
            variant={"flash_attention": kernels},
            decisions=(Decision("build", f"flash attention for {', '.join(kernels)}", reason),),
        )

    def devices(
        self, server: Server, cards: Sequence[Card], uuids: Mapping[str, str]
    ) -> dict[str, str]:
        addresses = [card.address for card in cards if self.drives(card)]
        if addresses and (visible := server.env.get(self.variable)) is not None:
            # CUDA reads no further than a negative number.
            words = re.split(r"[ ,]+", re.sub(r"(^|[ ,])-\d.*", "", visible).strip(" ,"))
            addresses = [_visible(word, addresses, uuids) for word in words if word]
            if len({*filter(None, addresses)}) < len([*filter(None, addresses)]):
                raise Refused(f'{self.variable} in "env" names one card twice.', "Name each once.")
        return {f"{self.prefix}{n}": address for n, address in enumerate(addresses)}

    def view(
        self, server: Server, used: Sequence[str], cards: Sequence[Card], uuids: Mapping[str, str]
    ) -> View:
        """llama.cpp would open a context on every card that it sees."""
        named = {*used, *named_devices(words_of(server.args), server.env)}
        own = {name: at for name, at in self.devices(server, cards, uuids).items() if name in named}
        in_our_order = server.env.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID") == "PCI_BUS_ID"
        hide = uuids.keys() >= {*own.values()} and (
            in_our_order or sum(map(self.drives, cards)) == 1 or not own
        )
        places = {card.address: n for n, card in enumerate(cards)}
        known = (
            UsedCard(places[at], at, name, uuids[at] if hide else "")
            for name, at in own.items()
            if at
        )
        return View(() if hide else None, tuple(known), on_nvidia=bool(used))

    def launcher_part(self, shown: Sequence[str], cards: Sequence[UsedCard]) -> LauncherPart:
        return LauncherPart(
            "CUDA is shown no other card, and below, the ones that it is shown are counted from "
            "CUDA0.",
            variables={self.variable: ",".join(card.uuid for card in cards)},
        )


BACKEND = CudaBackend("cuda")


def _by_compression(recipe: Recipe, cuda: Cuda, platform: Platform) -> tuple[Recipe, ...]:
    row, own = table("cuda")["compression"], " ".join(platform.settings.llama_cmake_args)
    if numbers(cuda.version) < numbers(row["since"]) or "GGML_CUDA_COMPRESSION_MODE" in own:
        return (recipe,)
    uncompressed = replace(
        recipe,
        cmake=(*recipe.cmake, row["option"]),
        variant={**recipe.variant, "uncompressed": True},
    )
    if numbers(platform.driver.version or "0") >= numbers(row["driver"]):
        # Any driver runs an uncompressed build, so a newer driver is no reason to compile again.
        return recipe, uncompressed
    reason = f"a driver before {row['driver']} cannot unpack compressed CUDA kernels"
    decision = Decision("build", "leave its kernels uncompressed", reason)
    return (replace(uncompressed, decisions=(*recipe.decisions, decision)),)


def _check_libcuda(cuda: Cuda, platform: Platform) -> Iterator[Problem]:
    driver, banner = platform.driver, platform.survey.driver.banner
    comes_with_toolkit = driver.source == cuda.source == "debian" and not platform.toolchain
    if driver.working and banner and banner.cuda is None and not comes_with_toolkit:
        yield Problem(
            f'the driver {driver.version} runs, but has no libcuda: nvidia-smi says "CUDA Version: '
            'N/A".',
            "Install the driver's libraries of exactly that version (libcuda1, or "
            "libnvidia-compute on Ubuntu), from the same source as the driver.",
        )


def _visible(word: str, addresses: list[str], uuids: Mapping[str, str]) -> str:
    """A word of CUDA_VISIBLE_DEVICES: a number, the beginning of a UUID, or a part of a card."""
    if word.startswith("MIG-"):
        return ""
    if word.startswith("GPU-") and not uuids:
        return addresses[0] if len(addresses) == 1 else ""
    found = [
        address
        for n, address in enumerate(addresses)
        if word == str(n) or (word.startswith("GPU-") and uuids.get(address, "").startswith(word))
    ]
    if len(found) != 1:
        cards = ", ".join(f"{n} ({uuids.get(at, at)})" for n, at in enumerate(addresses))
        raise Refused(
            f'{BACKEND.variable} in "env" has {word[:60]!r}, which does not name exactly one of '
            f"these cards: {cards}.",
            'Correct it, or remove it and choose with "gpus".',
        )
    return found[0]
