"""`tt-policy demo`."""

from __future__ import annotations

import argparse
import math
import shlex
import tempfile
from pathlib import Path

from tt_policy_nodes.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("auto", "ttnn", "torch"), default="auto")
    parser.add_argument("--seconds", type=float, default=5.0, help="the least time to run for (default: 5)")
    parser.add_argument(
        "--keep", metavar="FOLDER", help="leave the demo's files and a bag of its inputs in a new folder"
    )


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.seconds < math.inf:
        raise ConfigError(f"--seconds must be 0 or more, not {args.seconds}.")
    from tt_policy_nodes.demo.live import run_demo

    if not args.keep:
        with tempfile.TemporaryDirectory(prefix="tt-policy-demo-") as temporary:
            run_demo(Path(temporary), args.backend, args.seconds, record=False)
        return 0
    folder = Path(args.keep).expanduser()
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"The new folder {folder} cannot be made: {error.strerror}.") from error
    run_demo(folder, args.backend, args.seconds, record=True)
    words = ["replay", folder / "bag", "--params-file", folder / "parameters.yaml", "-o", folder / "output"]
    print(f"Try: tt-policy {shlex.join(map(str, [*words, '--report', folder / 'report.html']))}")
    return 0
