import json
import sys

import pytest
from PIL import Image

from tt_policy_nodes.cli.main import main
from tt_policy_nodes.device.sockets import socket_folder
from tt_policy_nodes.replay import replay


@pytest.mark.parametrize("backend", ["torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_reaches_and_drives_over_dds_and_leaves_a_picture_and_a_bag_that_replays(ros, backend):
    domain = ros.environment["ROS_DOMAIN_ID"]
    child = ros.start(sys.executable, "-m", "tt_policy_nodes", "demo", "--backend", backend, "--domain", domain)
    assert child.process.wait(600) == 0, child.output
    for words in ("toy model", "The arm reached", "obeyed the light"):
        assert words in child.output
    assert {path.name for path in ros.folder.iterdir()} <= {"child0.log", "demo-1", socket_folder().name}
    with Image.open(ros.folder / "demo-1/demo.gif") as picture:
        assert picture.n_frames > 20
    assert replay(ros.folder / "demo-1/bag", ros.folder / "demo-1/parameters.yaml", end=3.0)
    if backend == "torch":
        check_a_few_ticks_in_tritons_interpreter(ros, ros.folder / "demo-1")


def check_a_few_ticks_in_tritons_interpreter(ros, demo):
    """Both nodes on the GPU's kernels, within the default tolerances of the CPU's outputs."""
    steps = ["-p", "diffusion_planner_node:model.multi_step_model.dpm_solver_steps:=2"]
    assert replay(demo / "bag", demo / "parameters.yaml", demo / "cpu", end=0.35, ros_args=steps)
    words = [demo / "bag", "--params-file", demo / "parameters.yaml", "--end", 0.35, "--expect", demo / "cpu"]
    cuda = ["-p", "backend:=cuda", "-p", "precision:=accurate", "-p", "device_timeout:=0"]
    command = [sys.executable, "-m", "support.gpu", "replay", *words, "--json", demo / "verdict.json"]
    child = ros.start(*command, "--ros-args", *steps, *cuda, TRITON_INTERPRET="1")
    assert child.process.wait(600) == 0, child.output
    (verdict,) = json.loads((demo / "verdict.json").read_text())["bags"]
    assert "Triton kernels" in verdict["backend"]
    assert {"single_arm", "trajectory"} <= {check["name"] for check in verdict["checks"] if check["compared"]}


def test_the_demo_never_overwrites(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 2
    assert "cannot be made: File exists" in capsys.readouterr().err
