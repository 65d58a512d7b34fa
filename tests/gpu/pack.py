"""Packs all that `make test-gpu` needs into .gpu/part-N, for a machine with no network."""

import argparse
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests.lab import cache

FOLDER = cache.CHECKOUT / ".gpu"
PART = 56 * 2**20  # with the working tree, under 64 MiB
_UNUSED = {".git", "docs", "examples", "media", "models", "tests", "node_modules", "benches"}
_PLATFORMS = [f"manylinux_2_{n}_x86_64" for n in range(17, 35)] + ["manylinux2014_x86_64"]


def _needed(entry):
    parts = Path(entry.name).parts
    is_unused = "__pycache__" in parts or (parts[0] == "src" and _UNUSED & {*parts[1:2]})
    return None if is_unused else entry


def pack(python, folder=FOLDER):
    needs = tomllib.loads((cache.CHECKOUT / "pyproject.toml").read_text())["project"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        wheels = ["--only-binary=:all:", "--no-compile", f"--python-version={python}"]
        wheels += [f"--platform={platform}" for platform in _PLATFORMS]
        pip = (sys.executable, "-m", "pip", "install", "--target", scratch / "python")
        cache.run(*pip, *wheels, *needs["dependencies"])
        (scratch / "python/version").write_text(python)
        with tarfile.open(scratch / "all", "w:gz", compresslevel=6) as tar:
            tar.add(scratch / "python", "python", filter=_needed)
            tar.add(cache.source(), "src", filter=_needed)
            tar.add(cache.model(), "model.gguf")
        folder.mkdir(exist_ok=True)
        for old in folder.glob("part*"):
            old.unlink()
        cache.run("split", "-d", "-a1", f"--bytes={PART}", scratch / "all", folder / "part-")
    parts = sorted(folder.glob("part-*"))
    (folder / "parts").write_text("".join(f"{cache.sha256(p)}  {p.name}\n" for p in parts))
    return parts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    print("Copy .gpu/parts, and these:", *pack(parser.parse_args().python), sep="\n  ")
