#!/usr/bin/env bash
# Sets everything up in .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh --editable ".[ros,ttnn,ray,datasets,sim,dev]"
# uv installs no bytecode, and without any each child process would compile torch again.
unset PYTHONDONTWRITEBYTECODE
# Huge pages spare a full-size load most of its page faults.
export OMP_NUM_THREADS=1 THP_MEM_ALLOC_ENABLE=1
# On two cores the third worker takes the time in which live tests only wait.
exec .venv/bin/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder "$@"
