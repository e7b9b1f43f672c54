#!/usr/bin/env bash
# Sets everything up in .venv and runs the demo. Arguments go to `tt-policy demo`.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup.sh"
exec "$root/.venv/bin/tt-policy" demo "$@"
