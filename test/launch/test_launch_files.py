"""Real `ros2 launch`, on the installed package."""

import os
import re
import sys

import pytest
import yaml

from support.bags import simulated, write_bag
from support.host import World
from support.paths import ROOT
from support.plain_arm import SimulatedArm
from support.plain_car import SimulatedCar
from support.ros import write_parameters
from support.user_files import CAMERA_SIZE
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.nodes.policy import PolicyNode

CHUNK = "tt_policy_nodes/msg/ActionChunk"


@pytest.fixture
def settings(demo_files):
    """The parameters of the policy and of the planner."""
    return [each["ros__parameters"] for each in yaml.safe_load((demo_files / "parameters.yaml").read_text()).values()]


@pytest.mark.ros2_launch
def test_both_nodes_start_with_their_own_names_and_remappings(ros, ros2_launch, settings, tmp_path):
    python, used = tmp_path / "own python", tmp_path / "used"
    python.write_text(f'#!/bin/sh\necho "$1" >> {used}\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    child = ros2_launch(
        "both.launch.py",
        f"python:={python}",
        f"policy_params:={ros.parameter_file({'/**': settings[0], '/arm': {'instruction': 'overridden'}})}",
        f"planner_params:={ros.parameter_file({'/**': settings[1]})}",
        "policy_name:=arm",
        "policy_remap:=~/action_chunk:=/chunks /diagnostics:=/arm_diagnostics",
        'instruction:=1e3: say "yes" à côté',
    )
    SimulatedArm(ros.peer, CAMERA_SIZE)
    SimulatedCar(ros.peer)
    chunks = ros.record("/chunks", CHUNK)
    plans = ros.record("/diffusion_planner_node/output/trajectory", autoware.TRAJECTORY)
    diagnostics = ros.record("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
    ros.until(lambda: chunks and plans and diagnostics)
    assert chunks[0].instruction == '1e3: say "yes" à côté'
    assert {each.status[0].hardware_id for each in diagnostics} == {"diffusion_planner_node"}
    assert [line.rpartition("/")[2] for line in used.read_text().splitlines()] == ["both_nodes"]
    assert child.stop() == 0
    assert "process has finished cleanly" in child.output
    assert "Traceback" not in child.output


@pytest.mark.ros2_launch
@pytest.mark.parametrize("kind", ["policy", "planner"])
def test_one_node_starts_from_launch_arguments_alone(ros, ros2_launch, demo_files, kind):
    child = ros2_launch(
        f"{kind}.launch.py",
        "namespace:=left",
        "backend:=torch",
        f"checkpoint:={demo_files / 'groot'}",
        f"robot:={demo_files / 'robot.yaml'}",
        f"planner_model:={demo_files / 'planner'}",
    )
    ros.until(lambda: "Ready on torch" in child.output)
    name = {"policy": PolicyNode, "planner": PlannerNode}[kind].NAME
    assert re.findall(r"\[([\w.]+)\]: Ready on", child.output) == [f"left.{name}"]


@pytest.mark.ros2_launch
def test_the_replay_launch_starts_the_player_once_the_nodes_are_ready(ros, ros2_launch, settings, tmp_path):
    bag = write_bag(tmp_path / "bag", simulated(0.1))
    parameters = write_parameters(tmp_path / "policy.yaml", {"/**": settings[0]})
    child = ros2_launch(
        "replay.launch.py", f"bag:={bag}", f"policy_params:={parameters}", "loop:=true", f"namespace:={NAMESPACE}"
    )
    ros.until(lambda: "[ros2-2]: process started" in child.output)
    assert child.output.index("Ready on") < child.output.index("[ros2-2]: process started")


@pytest.fixture
def rviz_arguments(ros, tmp_path):
    """The file in which a stand-in for RViz notes how it was called."""
    viewer, index = tmp_path / "lib/rviz2/rviz2", tmp_path / "share/ament_index/resource_index/packages/rviz2"
    for path in (viewer, index):
        path.parent.mkdir(parents=True)
        path.write_text(f'#!/bin/sh\necho "$ROS_DOMAIN_ID $@" > {tmp_path}/arguments\n')
        path.chmod(0o755)
    ros.environment["AMENT_PREFIX_PATH"] = f"{os.environ.get('AMENT_PREFIX_PATH')}{os.pathsep}{tmp_path}"
    return tmp_path / "arguments"


@pytest.mark.ros2_launch
def test_the_demo_launch_runs_the_demo_with_rviz_in_its_domain(ros, ros2_launch, rviz_arguments):
    domain = ros.environment["ROS_DOMAIN_ID"]
    child = ros2_launch("demo.launch.py", f"python:={sys.executable}", "only:=arm", f"domain:={domain}")
    assert child.wait() == 0 and "The arm reached" in child.output
    arguments = rviz_arguments.read_text()
    assert arguments.startswith(domain) and f"-r /surroundings:={NAMESPACE}/surroundings" in arguments


@pytest.mark.ros2_launch
def test_rviz_gets_the_config_and_the_nodes_real_topics(ros2_launch, rviz_arguments):
    assert ros2_launch("policy.launch.py", "rviz:=true", "policy_name:=arm", "python:=true").wait() == 0
    arguments = rviz_arguments.read_text()
    assert "config/policy.rviz" in arguments
    assert "-r /groot_policy/markers:=/arm/markers" in arguments

    assert ros2_launch("policy.launch.py", "rviz:=true", "namespace:=left", "python:=true").wait() == 0
    for rule in ("/groot_policy/markers:=/left/groot_policy/markers", "/robot_description:=/left/robot_description"):
        assert f"-r {rule}" in rviz_arguments.read_text()


@pytest.mark.ros2_launch
def test_every_parameter_is_an_argument(ros2_launch, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nfor word; do case $word in *.yaml) cp "$word" {tmp_path}/given;; esac; done\n')
    python.chmod(0o755)
    words = ("auto_resume:=false", "join:=blend", "seed:=3", "temperature:=[0, 0.5]", "planner_model:=7")
    assert ros2_launch("both.launch.py", f"python:={python}", *words).wait() == 0

    policy, planner = (it["ros__parameters"] for it in yaml.safe_load((tmp_path / "given").read_text()).values())
    assert policy == {"auto_resume": False, "join": "blend", "seed": 3}
    assert planner == {"seed": 3, "temperature": [0.0, 0.5], "model.base_model_directory": "7"}


@pytest.mark.ros2_launch
@pytest.mark.parametrize("file", ["policy.launch.py", "demo.launch.py", "diffusion_planner.launch.xml"])
def test_a_misspelt_argument_is_refused(ros2_launch, file):
    child = ros2_launch(file, "pyton:=true")

    assert child.wait() != 0 and "no launch argument 'pyton'. Did you mean 'python'?" in child.output


@pytest.mark.parametrize(("kind", "node", "index"), [("policy", PolicyNode, 0), ("planner", PlannerNode, 1)])
def test_rviz_shows_every_marker_and_image_topic_of_a_node(kind, node, index, settings):
    from tt_policy_nodes.device import DeviceManager

    world = World()
    with DeviceManager("torch") as device:
        world.add(node, settings[index], device)
    displays = yaml.safe_load((ROOT / f"config/{kind}.rviz").read_text())["Visualization Manager"]["Displays"]
    shown = {(each["Topic"]["Value"], each["Class"].rpartition("/")[2]) for each in displays if "Topic" in each}
    published = {(each.topic, each.type.rpartition("/")[2]) for each in world.host.publishers}
    assert shown - {("/surroundings", "MarkerArray")} == {
        each for each in published if each[1] in ("MarkerArray", "Image")
    }
