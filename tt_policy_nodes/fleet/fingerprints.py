"""Telling whether files, or the program itself, have changed."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.metadata import distributions
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from tt_policy_nodes.backends.card.access import card_ids

_LARGEST_READ = 64 << 20  # bytes. Reading hundreds of drives once more would take as long as a fleet of GPUs does
_VARIABLES = ("AMENT_PREFIX_PATH", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "ROS_DISTRO", "TT_METAL_SIMULATOR")


def digest(value: object) -> str:
    return xxh3_128_hexdigest(ascii(value).encode())


def fingerprint(paths: Iterable[Path]) -> str:
    """Of files and folders, wherever they lie. A large file counts by its size and times, and others by content."""
    return digest([list(_files(path.expanduser(), "", frozenset())) for path in paths])


@cache
def program() -> str:
    """Our code, the installed packages, and what decides which device `auto` takes."""
    packages = sorted(f"{each.name} {each.version}" for each in distributions())
    devices = card_ids(), sorted(map(str, Path("/dev").glob("nvidia[0-9]*")))
    machine = platform.machine(), sys.version, devices, [os.environ.get(name) for name in _VARIABLES]
    return digest([own_code(), packages, machine])


def own_code() -> str:
    root = Path(__file__).parents[1]
    # colcon adds a subpackage `msg` and replaces the empty top module.
    sources = (path for path in root.rglob("*") if path.suffix in (".py", ".c", ".cpp", ".h"))
    return fingerprint(sorted(path for path in sources if path.parent != root / "msg" and path != root / "__init__.py"))


def _files(path: Path, name: str, above: frozenset[Path]) -> Iterator[tuple[str, object]]:
    try:
        if not path.is_dir():
            status = path.stat()
            # No tool can set the time of the last change back, as `cp -p` does with that of the last write.
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            yield name, _content(path.resolve(), stamp) if path.is_file() and stamp[0] <= _LARGEST_READ else stamp
        elif (real := path.resolve()) not in above:
            for child in sorted(path.iterdir()):
                if not child.name.startswith("."):
                    yield from _files(child, f"{name}/{child.name}", above | {real})
    except OSError as error:
        yield name, error.strerror


@lru_cache(maxsize=1024)
def _content(path: Path, stamp: tuple[int, int, int]) -> str:
    return xxh3_128_hexdigest(path.read_bytes())
