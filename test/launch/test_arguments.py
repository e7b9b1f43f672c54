"""What the launch files do with their arguments, as far as that needs no `launch`."""

import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.paths import ROOT
from tt_policy_nodes.nodes.assembly import KINDS, node_class
from tt_policy_nodes.nodes.parameters import COMMON

shared = SimpleNamespace(**runpy.run_path(str(ROOT / "launch/arguments.py")))
KNOWN = ["robot", "rviz", "namespace", *shared.TYPES["policy"]]


@pytest.mark.parametrize("kind", KINDS)
def test_every_parameter_can_be_given_as_text(kind):
    for parameter in (*COMMON, *node_class(kind).PARAMETERS):
        text = str(list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default)
        value = shared.converted(parameter.name, text, shared.TYPES[kind][parameter.name])
        assert parameter.checked(value) == parameter.default


@pytest.mark.parametrize(
    ("text", "kind", "value"), [("1e3", "str", "1e3"), ("50", "float", 50.0), ("0.5, 1", "float[]", [0.5, 1.0])]
)
def test_text_takes_its_parameters_type(text, kind, value):
    assert repr(shared.converted("it", text, kind)) == repr(value)


@pytest.mark.parametrize(("text", "kind"), [("flase", "bool"), ("0,5", "float"), ("1.5", "int"), ("[1", "float[]")])
def test_text_of_another_type_is_refused(text, kind):
    with pytest.raises(ValueError, match=r"it must be .*, not '"):
        shared.converted("it", text, kind)


def test_an_unknown_argument_is_refused_but_those_of_an_including_file_pass():
    with pytest.raises(ValueError, match=r"no launch argument 'auto_resum'\. Did you mean 'auto_resume'"):
        shared.refuse_unknown(["join:=blend", "auto_resum:=false"], KNOWN)
    with pytest.raises(ValueError, match="no launch argument 'xyz'"):
        shared.refuse_unknown(["launch-prefix:=gdb", "xyz:=1"], KNOWN)
    with pytest.raises(ValueError, match="Did you mean 'auto_resume'"):
        shared.refuse_misspelt(["robots", "robot_ip", "use_rviz", "ros_namespace", "autoresume"], KNOWN)


@pytest.mark.parametrize("path", [ROOT, ""], ids=["without the libraries", "without the package"])
def test_the_wrong_interpreter_gets_a_message(path, tmp_path):
    command = [sys.executable, "-S", ROOT / "scripts/groot_policy"]
    done = subprocess.run(command, env={"PYTHONPATH": str(path)}, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode and "python:=PATH" in done.stderr and "Traceback" not in done.stderr
