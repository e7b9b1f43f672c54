#!/usr/bin/env bash
# Sets everything up in .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh --editable ".[ros,ttnn,dev]"
exec .venv/bin/python -m pytest "$@"
