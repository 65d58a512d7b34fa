#!/bin/sh
# Makes the virtual environment $1, and first what that and a deploy need.
set -eu
install_packages() { sh "$(dirname "$0")/packages.sh" "$@"; }
python=${PYTHON:-python3}

command -v git >/dev/null || install_packages git ca-certificates
[ ! -x "$1/bin/pip" ] || exit 0
"$python" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv ca-certificates
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "llamastead needs Python 3.11 or newer. Name one: make PYTHON=python3.12" >&2
    exit 1
fi
"$python" -m venv "$1"
