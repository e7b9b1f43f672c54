"""Where test data lies."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
ORACLE = ROOT / "test/data/oracle"
NO_SHARED = "needs ../shared"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4999367032\n"


def shared(name):
    """A file of `../shared`. The test is skipped in a clone that has no such folder."""
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED)
    return SHARED / name


def oracle(name):
    """An oracle file: the repository's own copy if it has one."""
    return ORACLE / name if (ORACLE / name).exists() else shared(f"oracle/{name}")
