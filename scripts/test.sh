#!/usr/bin/env bash
# Sets everything up in .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh --editable ".[ros,ttnn,dev]"
# The full-size models on the mock card take as long as all the rest, so two processes halve the time.
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder "$@"
