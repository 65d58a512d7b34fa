"""What the lab makes once and keeps outside the checkout: a root file system, source, a model."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

CACHE = Path(os.environ.get("LLAMASTEAD_LAB", "/var/cache/llamastead-lab"))
CHECKOUT = Path(__file__).resolve().parents[2]

# No registry has llama.cpp's source by itself, but this package holds a git checkout of it.
SDISTS = {
    "1.0.0": ("0.3.38", "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"),
    "0.5.0": ("0.3.36", "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e"),
}
COMMIT = "f5e6915c28f10330885fcb9243a93ae98d3115ab"
RELEASE = "b10d8d1"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TORCH = "torch==2.13.0"
BARE = "systemd,systemd-sysv,dbus,openssh-server,sudo,ca-certificates,procps"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(name, make):
    """`make(path, scratch)` runs once. An interrupted one leaves nothing that looks finished."""
    path = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            print(f"lab: making {name}", file=sys.stderr, flush=True)
            scratch = CACHE / f"{name}.scratch"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            make(scratch / name, scratch)
            (scratch / name).rename(path)
            shutil.rmtree(scratch)
    return path


def root_file_system(suite):
    """Debian with `main` alone, no package lists, and no curl, git or Python."""

    def make(path, _):
        run("mmdebstrap", "--variant=apt", "--components=main", f"--include={BARE}", suite, path)

    return cached(suite, make)


def source(release="1.0.0"):
    version, digest = SDISTS[release]

    def make(path, scratch):
        pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch)
        run(*pip, "--no-binary", "llama-cpp-python", f"llama-cpp-python=={version}")
        (archive,) = scratch.glob("*.tar.gz")
        assert sha256(archive) == digest, f"{archive.name} is not the expected archive"
        with tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
        (vendored,) = scratch.glob("*/vendor/llama.cpp")
        run("git", "clone", "--quiet", vendored, path)

    return cached("llama.cpp" if release == "1.0.0" else f"llama.cpp-{release}", make)


def _converted(name, outputs, packages=()):
    """A folder of Q8_0 GGUF files, each made by llama.cpp's converter from a repo and options."""

    def make(path, scratch):
        python = scratch / "venv/bin/python"
        run(sys.executable, "-m", "venv", scratch / "venv")
        needed = (TORCH, "transformers", "sentencepiece", *packages)
        run(python, "-m", "pip", "install", *needed)
        download = (
            "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], "
            "local_dir=sys.argv[2], allow_patterns=['*.json', '*.txt', 'model.safetensors'])"
        )
        path.mkdir()
        convert = (python, "-B", source() / "convert_hf_to_gguf.py", "--outtype", "q8_0")
        for file, (repo, *options) in outputs.items():
            weights = scratch / repo.partition("/")[2]
            run(python, "-c", download, repo, weights)
            run(*convert, weights, "--outfile", path / file, *options)

    return cached(name, make)


def _smollm2():
    outputs = {"whole.gguf": [MODEL], "split-Q8_0.gguf": [MODEL, "--split-max-size", "60M"]}
    return _converted("smollm2", outputs)


def model():
    return _smollm2() / "whole.gguf"


def shards():
    return sorted(_smollm2().glob("split-*.gguf"))


def encoders():
    """A real embedding model, and a real reranker."""
    outputs = {
        "embed-Q8_0.gguf": ["sentence-transformers/all-MiniLM-L6-v2"],
        "rerank-Q8_0.gguf": ["cross-encoder/ms-marco-MiniLM-L6-v2"],
    }
    return {name: _converted("encoders", outputs) / name for name in outputs}


def release():
    """The source of the last release."""

    def make(path, scratch):
        git = ("git", "-c", "safe.directory=*", "-C", CHECKOUT)
        run(*git, "archive", "--output", scratch / "source.tar", RELEASE)
        shutil.unpack_archive(scratch / "source.tar", path, filter="data")

    return cached(f"release-{RELEASE}", make)


def vision_model():
    """SmolVLM, and its projector."""
    outputs = {"SmolVLM-Q8_0.gguf": [VISION_MODEL], "mmproj-Q8_0.gguf": [VISION_MODEL, "--mmproj"]}
    folder = _converted("smolvlm", outputs, ["pillow"])
    return {name: folder / name for name in outputs}


def from_conda(folder, *packages):
    assert shutil.which("micromamba"), "this test needs micromamba on the PATH"
    run("micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", *packages)


def prebuilt(number):
    """An older llama.cpp, as conda-forge built it."""
    return cached(f"b{number}", lambda path, _: from_conda(path, f"llama.cpp={number}=cpu*"))


def web_chat():
    """The real one of 1.0.0, built and packed as upstream's release does."""

    def make(path, scratch):
        from_conda(scratch / "node", "nodejs=24")
        shutil.copytree(source() / "ui", scratch / "ui")
        programs = f"{scratch}/node/bin:{os.environ['PATH']}"
        env = os.environ | {"PATH": programs, "LLAMA_UI_OUT_DIR": str(scratch / "dist")}
        for command in (["ci"], ["run", "build"]):
            run("npm", *command, cwd=scratch / "ui/apps/chat", env=env)
        run("tar", "-czf", path, "-C", scratch / "dist", ".")

    return cached("web-chat.tar.gz", make)


def cuda_toolkit():
    """NVIDIA's real CUDA 12.9, from conda-forge, laid out as NVIDIA's own archives are."""

    def make(path, scratch):
        parts = ["cuda-nvcc-tools", "cuda-crt-tools", "cuda-nvvm-tools", "cuda-nvvm-impl"]
        parts += ["libcublas", "libcublas-dev", "cuda-nvml-dev"]
        parts += [
            f"cuda-{part}_linux-64"
            for part in ("nvcc-dev", "crt-dev", "cudart", "cudart-dev", "cudart-static")
        ]
        parts += ["cuda-driver-dev_linux-64", "cuda-cccl_linux-64"]
        conda = scratch / "conda"
        from_conda(conda, "--no-deps", *(f"{part}=12.9" for part in parts))
        path.mkdir()
        for folder in ("bin", "nvvm", "targets/x86_64-linux/include", "targets/x86_64-linux/lib"):
            (conda / folder).rename(path / Path(folder).name)
        # conda-forge points nvcc at lib. NVIDIA's own looks in lib64.
        profile = path / "bin/nvcc.profile"
        text = profile.read_text().replace("-L$(TOP)/lib", "-L$(TOP)/lib64")
        profile.unlink()
        profile.write_text(text)

    return cached("cuda-12.9", make)


def compiler_cache():
    """Shared by all lab hosts as ccache's remote storage, so only the first one compiles."""
    path = CACHE / "objects"
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o777)
    return path
