"""--json, --junit and --report of a command whose inputs name further files, so that no list of them is complete."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.replay.result import Verdict
from tt_policy_nodes.replay.verdict_files import VerdictFiles

_VERDICT = re.compile(rb'"passed"|<testsuite|<!doctype html')  # near the start of each of the three
_START = 256  # bytes


def reserved_files(
    args: argparse.Namespace, kind: type[Verdict], names: Sequence[object], others: Iterable[Path | None] = ()
) -> VerdictFiles:
    """As `VerdictFiles.reserve` leaves them. Of the files that exist, only an earlier verdict is replaced."""
    paths = args.json, args.junit, args.report
    kept = [path for path in paths if path and _holds_other_data(path)]
    json, junit, report = (None if path in kept else path for path in paths)
    files = VerdictFiles(json, junit, report, kind)
    files.reserve(names, others)
    if kept:
        raise ConfigError(f"{kept[0]} holds no earlier verdict, and was left as it is. Give the verdict its own file.")
    return files


def _holds_other_data(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_START)
    except OSError:
        return True
    return bool(start) and not _VERDICT.search(start)
