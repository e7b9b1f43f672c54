"""Tests that need a process of their own."""

import os
import subprocess
import sys
from functools import wraps

from support.paths import ROOT

_IN_CHILD = "TT_POLICY_TEST_CHILD"


def in_child(test, before=lambda: None):
    """The test runs itself again in a child."""

    @wraps(test)
    def wrapper(*arguments, **fixtures):
        if os.environ.get(_IN_CHILD):
            test(*arguments, **fixtures)
            return
        before()
        name = os.environ["PYTEST_CURRENT_TEST"].rsplit(" ", 1)[0]
        command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", name]
        child = subprocess.run(command, cwd=ROOT, env={**os.environ, _IN_CHILD: "1"}, capture_output=True, text=True)
        print(child.stdout)
        assert child.returncode == 0 and "1 passed" in child.stdout, child.stderr[-3000:]

    return wrapper
