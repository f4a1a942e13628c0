#!/bin/bash
# Runs Windows' Python under Wine with these arguments, from the folder that `make test-windows` sets up.
set -euo pipefail
home=$(cd "$(dirname "$0")/../.venv-windows" && pwd)

export WINEPREFIX=$home/wine WINEDEBUG=-all
# Wine is to offer no .NET, browser or debugger. The packages need Microsoft's C and C++ libraries, which come
# with this Python, in place of Wine's.
microsoft=ucrtbase,msvcp140,msvcp140_1,msvcp140_2,vcruntime140,vcruntime140_1,concrt140
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;$microsoft=n"
export WINEPATH="Z:$home/python;Z:$home/python/Library/bin"
# PyTorch's OpenMP would ask about processors in a way that Wine lacks.
export KMP_AFFINITY=disabled
unset PYTHONPATH

# Wine's server would otherwise outlive this script.
trap 'wineserver --kill || true' EXIT
# Where addresses are random, Wine now and then finds one that it needs taken, and cannot start a process.
# Python's streams must be pipes there.
: | setarch --addr-no-randomize wine "$home/python/python.exe" "$@" 2>&1 | cat
