#!/bin/sh
# Unpacks what tests/gpu/pack.py packed, once, and runs tests/gpu/run.py with "$@".
set -eu
cd "$(dirname "$0")/../.."
work=${GPU_WORK:-$PWD/.gpu/work}
python=${PYTHON:-python3}

for program in nvidia-smi nvcc cmake ninja g++ curl "$python"; do
    command -v "$program" >/dev/null || { echo "$program is not on the PATH." >&2 && exit 1; }
done
if ! cmp -s .gpu/parts "$work/parts"; then
    (cd .gpu && sha256sum --quiet --check parts) || {
        echo "Run \"make pack-gpu\" where there is a network, and copy all of .gpu/part* here." >&2
        exit 1
    }
    mkdir -p "$work"
    rm -rf "$work/python" "$work/src" "$work/work"
    cat .gpu/part-* | tar -C "$work" --no-same-owner -xzf -
    cp .gpu/parts "$work/parts"
fi
version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
[ "$version" = "$(cat "$work/python/version")" ] || {
    echo "This is Python $version. Pack again: make pack-gpu ARGS=--python=$version" >&2
    exit 1
}
PYTHONPATH=$PWD:$work/python exec "$python" -B -u -s -m tests.gpu.run --work "$work" "$@"
