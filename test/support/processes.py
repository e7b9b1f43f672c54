"""Tests that need a process other than pytest's."""

import atexit
import os
import subprocess
import sys
from functools import wraps

from support.paths import ROOT

IN_CHILD, _END = "TT_POLICY_TEST_CHILD", "pytest returned"
_RUN_EACH_LINE = f"""
import sys, pytest
options = ["-qs", "--disable-plugin-autoload", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
for name in sys.stdin:
    print("\\n{_END}", int(pytest.main([*options, name.strip()])), flush=True)
"""
_waiting = {}  # children by their group


def in_child(test, before=lambda: None, group=None):
    """The test runs itself again in a child.

    Tests of one `group` take turns in the same child, which saves their imports and compiling. A failure ends it.
    """

    @wraps(test)
    def wrapper(*arguments, **fixtures):
        if os.environ.get(IN_CHILD):
            test(*arguments, **fixtures)
            return
        before()
        child = _waiting.pop(group, None) or _start()
        try:
            _run(child, os.environ["PYTEST_CURRENT_TEST"].rsplit(" ", 1)[0])
        except BaseException:
            child.kill()
            child.communicate()
            raise
        if group:
            _waiting[group] = child
        else:
            output, _ = child.communicate()
            assert child.returncode == 0, output[-3000:]

    wrapper.runs_in_child = True
    return wrapper


def _start():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = {**os.environ, IN_CHILD: "1"}
    return subprocess.Popen([sys.executable, "-c", _RUN_EACH_LINE], cwd=ROOT, env=environment, text=True, **pipes)


def _run(child, name):
    print(name, file=child.stdin, flush=True)
    output = ""
    for line in child.stdout:
        output += line
        if line.startswith(_END):
            break
    print(output)
    assert output.endswith(f"{_END} 0\n") and "1 passed" in output, output[-3000:]


@atexit.register
def end_children():
    while _waiting:
        _waiting.popitem()[1].communicate()
