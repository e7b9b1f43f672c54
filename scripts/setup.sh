#!/usr/bin/env bash
# Makes .venv, on Python 3.12, with this checkout and the ROS wheels in it. Arguments go to `uv pip install`.
# For x86-64 Linux without ROS; docs/install.md covers robots.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"

if [[ -n ${ROS_DISTRO:-} ]]; then
  echo "ROS $ROS_DISTRO is sourced, and its libraries would mix with the ROS wheels." >&2
  echo "Use a shell without it, or follow docs/install.md." >&2
  exit 2
fi

uv=$root/.venv-uv/bin/uv
if uv --version > /dev/null 2>&1; then
  uv=uv
elif [[ ! -x $uv ]]; then
  # In this folder pyenv follows .python-version, and offers no python3 at all if it lacks 3.12.
  if ! (cd / && python3 -m venv "$root/.venv-uv" && "$root/.venv-uv/bin/pip" install --quiet uv); then
    echo "Could not install uv. Install it yourself, or python3-venv, and run this again." >&2
    exit 2
  fi
fi

[[ -x .venv/bin/python ]] || "$uv" venv --quiet --python 3.12 .venv
echo "Installing into $root/.venv. The first time, torch is a download of about 3 GB." >&2
"$uv" pip install --quiet --python .venv/bin/python --constraint constraints.txt --editable ".[ros]" "$@"
