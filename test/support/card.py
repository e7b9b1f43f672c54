"""Running tests on the mock card and on the simulator."""

import os
from importlib.util import find_spec

import pytest

from support.processes import in_child


def in_own_process(test):
    """ttnn is set up once for each process, and its failures can end one."""
    return in_child(test, before=require_ttnn)


def require_ttnn():
    if find_spec("ttnn") is None:
        pytest.skip("needs ttnn")


def on_simulator(test):
    for mark in (
        pytest.mark.simulator,
        pytest.mark.timeout(3 * 3600),
        pytest.mark.skipif("TT_METAL_SIMULATOR" not in os.environ, reason="TT_METAL_SIMULATOR names no simulator"),
    ):
        test = mark(test)
    return in_own_process(test)
