"""Simulated NVIDIA cards, on which the product's own CUDA build serves. See nvidia/runtime.c."""

import hashlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.lab import cache, drivers
from tests.lab.cards import show_card, show_module

DRIVER = "535.309.01"  # Debian 12's, which cannot unpack what CUDA 12.9 compresses
TOOLKIT = "/usr/local/cuda-12.9"
# In MiB, within what published logs of GeForce cards show.
RESERVED, CONTEXT = 380, 130
# No kernel runs, so nvcc only checks them, and one architecture serves for every card.
QUICK_BUILD = [
    "-DCMAKE_CUDA_ARCHITECTURES=61-real",
    "-DCMAKE_CUDA_FLAGS=-fdevice-syntax-only",
    "-DCMAKE_CUDA_FLAGS_RELEASE=-O0 -DNDEBUG",
]
_FAULTS = ("init-error", "spoils-from", "computes-nothing")


@dataclass(frozen=True)
class Card:
    bus: int = 1
    mib: int = 6144
    device: str = "1c03"
    capability: str = "6.1"

    @property
    def address(self):
        return f"0000:{self.bus:02x}:00.0"

    @property
    def uuid(self):
        return f"GPU-{self.bus:02x}{self.device}5e-51a7-4ed0-ca4d-{self.mib:012x}"

    def __str__(self):
        words = (self.address, self.uuid, self.device, self.capability, self.mib)
        return " ".join([*map(str, words), "Simulated card\n"])


def _runtime():
    source = Path(__file__).parent / "nvidia/runtime.c"
    toolkit, ggml = cache.cuda_toolkit(), cache.source() / "ggml"

    def make(path, scratch):
        includes = (f"-I{toolkit}/include", f"-I{ggml}/include", f"-I{ggml}/src")
        cache.run("gcc", "-O2", "-fPIC", "-c", *includes, source, "-o", scratch / "runtime.o")
        libraries = ("libcudart.so", "libcublas.so", "libcublasLt.so", "stubs/libcuda.so")
        symbols = cache.run("nm", "-D", *(toolkit / "lib" / name for name in libraries))
        names = sorted(set(re.findall(r" T ((?:__)?cu\w+)", symbols)))
        (scratch / "rest.c").write_text(
            "static int succeed(void) { return 0; }\n"
            + "".join(f'int {n}(void) __attribute__((weak, alias("succeed")));\n' for n in names)
        )
        cache.run("gcc", "-shared", "-fPIC", "runtime.o", "rest.c", "-o", path, cwd=scratch)

    return cache.cached(f"runtime-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}.so", make)


def give_toolkit(machine):
    toolkit = cache.cuda_toolkit()
    cache.run("cp", "-al", toolkit, machine.root / TOOLKIT[1:])
    (machine.root / TOOLKIT[1:] / "lib64").symlink_to("lib")
    header = "include/crt/math_functions.h"
    clashing = r"(?m)^(extern .* (sinpi|cospi)f?\((double|float) x\));"
    mended = re.sub(clashing, r"\1 noexcept (true);", (toolkit / header).read_text())
    machine.write(f"{TOOLKIT}/{header}", mended)


class Gpus:
    """Gives a host the cards, a driver that runs them, and NVIDIA's real CUDA 12.9."""

    def __init__(self, machine, *cards, toolkit=True):
        self.machine = machine
        if toolkit:
            give_toolkit(machine)
        libcuda = (cache.cuda_toolkit() / "lib/stubs/libcuda.so").read_bytes()
        machine.write(f"/usr/lib/x86_64-linux-gnu/libcuda.so.{DRIVER}", libcuda)
        machine.write("/usr/bin/nvidia-smi", drivers.program("nvidia-smi", DRIVER), 0o755)
        show_module(machine, DRIVER)
        self._set(driver=DRIVER, reserved=RESERVED, context=CONTEXT)
        machine.write("/lab/gpu/runtime.so", _runtime().read_bytes())
        machine.write("/etc/ld.so.preload", "/lab/gpu/runtime.so\n")
        self.fit(*cards)
        machine.sh("ldconfig && mknod -m 666 /dev/nvidia0 c 1 3")

    def fit(self, *cards):
        """These become its only cards, all of them sound."""
        self.cards = sorted(cards, key=lambda card: card.bus)
        self._set(cards="".join(map(str, self.cards)), lost="", **dict.fromkeys(_FAULTS, 0))
        for folder in (self.machine.root / "lab/pci").glob("*"):
            shutil.rmtree(folder)
        for card in cards:
            show_card(self.machine, card.device, bus=card.bus)

    def lose(self, card):
        """It falls off the bus: sysfs still shows it, and nvidia-smi complains of it."""
        self.cards.remove(card)
        self._set(cards="".join(map(str, self.cards)), lost=f"{card.address}\n")

    def fail_to_start(self, error):
        """With that number of CUDA's, or with 0 no longer."""
        self._set(**{"init-error": error})

    def spoil_batches(self, tokens):
        """Of that many or more, or with 0 no longer."""
        self._set(**{"spoils-from": tokens})

    def compute_nothing(self):
        """For a full-size model, whose zeros would take minutes to multiply."""
        self._set(**{"computes-nothing": 1})

    def used(self):
        """MiB in use on each card."""
        said = self.machine.sh("nvidia-smi --format=csv,noheader,nounits --query-gpu=memory.used")
        return [int(line) for line in said.splitlines() if line.isdecimal()]

    def _set(self, **files):
        for name, value in files.items():
            self.machine.write(f"/lab/gpu/{name}.new", str(value))
            folder = self.machine.root / "lab/gpu"
            (folder / f"{name}.new").rename(folder / name)
