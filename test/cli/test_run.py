"""Each mistake ends in one clear message and a non-zero exit."""

import fcntl
import shutil
import sys

import pytest

from tt_policy_nodes.demo.world import NAMESPACE

# The real command and its device server, on a machine whose cards are the files of a folder.
CARDS = """
import pathlib, sys
from tt_policy_nodes.backends.card import access
from tt_policy_nodes.device import temporary
access.DEVICE_FOLDER = access.PCI_FOLDER = pathlib.Path(sys.argv[1])
"""
WITH_CARDS_IN = f"""{CARDS}
from tt_policy_nodes.cli.main import main
temporary.COMMAND = [sys.executable, "-c", {CARDS!r} + "temporary.main()", sys.argv[1]]
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def error_of(ros, demo_files, tmp_path):
    def run(nodes, *arguments):
        command = [
            "run",
            nodes,
            "--ros-args",
            "-r",
            f"__ns:={NAMESPACE}",
            "--params-file",
            demo_files / "parameters.yaml",
        ]
        child = ros.start(sys.executable, "-c", WITH_CARDS_IN, tmp_path, *command, *arguments, TT_METAL_SIMULATOR="")
        assert child.wait() == 2, child.output
        before, message = child.output.split("tt-policy: error: ")
        assert all(line.startswith("[INFO]") for line in before.splitlines()), child.output
        assert all(line.startswith("  ") for line in message.splitlines()[1:]), child.output  # a list may follow
        return message.strip()

    return run


@pytest.fixture
def overriding(ros):
    def arguments(node, values):
        return ["--params-file", ros.parameter_file({f"{NAMESPACE}/{node}": values})]

    return arguments


def test_a_missing_file(error_of, overriding, demo_files, tmp_path):
    checkpoint = shutil.copytree(demo_files / "groot", tmp_path / "groot")
    (checkpoint / "statistics.json").unlink()
    assert "statistics.json is missing" in error_of("policy", *overriding("groot_policy", {"checkpoint": checkpoint}))


def test_a_wrong_tensor_shape(error_of, overriding, demo_files, tmp_path):
    from safetensors.numpy import load_file, save_file

    checkpoint = shutil.copytree(demo_files / "groot", tmp_path / "groot")
    weights, name = load_file(demo_files / "groot/model.safetensors"), "action_head.action_decoder.layer2.b"
    save_file({**weights, name: weights[name][:, :5].copy()}, checkpoint / "model.safetensors")
    assert name in error_of("policy", *overriding("groot_policy", {"checkpoint": checkpoint}))


def test_an_unknown_embodiment(error_of, overriding, demo_files, tmp_path):
    robot = tmp_path / "robot.yaml"
    robot.write_text((demo_files / "robot.yaml").read_text().replace("new_embodiment", "gr1"))
    message = error_of("policy", *overriding("groot_policy", {"robot": robot}))
    assert "gr1" in message
    assert "new_embodiment" in message


def test_ttnn_without_a_card(error_of, overriding):
    assert "No Tenstorrent card" in error_of("planner", *overriding("diffusion_planner_node", {"backend": "ttnn"}))


def test_a_card_that_another_process_holds(error_of, overriding, tmp_path):
    with (tmp_path / "0").open("w") as card:
        fcntl.flock(card, fcntl.LOCK_EX)
        assert "both.launch.py" in error_of("policy", *overriding("groot_policy", {"backend": "auto"}))


def test_a_missing_parameter_file(error_of):
    assert error_of("both", "--params-file", "absent.yaml").endswith("The parameter file absent.yaml does not exist.")


def test_a_misspelt_parameter(error_of):
    assert error_of("policy", "-p", "dryrun:=true").endswith("Did you mean 'dry_run'?")
