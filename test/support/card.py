"""Running tests on the mock card and on the simulator."""

import os
import subprocess
import sys
from functools import wraps
from importlib.util import find_spec

import pytest

from support.paths import ROOT

_IN_CHILD = "TT_POLICY_TEST_CHILD"


def in_own_process(test):
    """ttnn is set up once for each process, and its failures can end one. So the test runs itself again in a child."""

    @wraps(test)
    def wrapper(*arguments, **fixtures):
        if os.environ.get(_IN_CHILD):
            test(*arguments, **fixtures)
            return
        require_ttnn()
        name = os.environ["PYTEST_CURRENT_TEST"].rsplit(" ", 1)[0]
        command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", name]
        child = subprocess.run(command, cwd=ROOT, env={**os.environ, _IN_CHILD: "1"}, capture_output=True, text=True)
        print(child.stdout)
        assert child.returncode == 0 and "1 passed" in child.stdout, child.stderr[-3000:]

    return wrapper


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
