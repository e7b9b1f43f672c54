"""The files in config/ agree with the checkpoints, the node and each other."""

import numpy as np
import pytest
import yaml

from support.controller import assert_accepted
from support.host import World
from support.paths import ROOT, oracle
from support.policy import Device, ScriptedPolicy, joint_state, picture, urdf
from tt_policy_nodes.control.robot import Action, Camera, Robot, State
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.messages.codec import header, make
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy import PolicyNode
from tt_policy_nodes.policy.registry import read_embodiment


def sense(world, robot, joints):
    for camera in robot.cameras.values():
        world.send(camera.topic, picture(world.time, size=camera.size))
    world.send("/joint_states", joint_state(world.time, joints))
    links = [
        {"header": header(world.time, state.frame), "child_frame_id": state.child_frame}
        for state in robot.state.values()
        if state.pose
    ]
    world.send("/tf", make("tf2_msgs/msg/TFMessage", transforms=links))


@pytest.mark.parametrize("name", ["so101", "franka_droid", "humanoid"])
def test_each_robot_file_drives_every_controller_of_its_settings(name):
    path = ROOT / f"config/robots/{name}.yaml"
    robot = load_robot(path)
    model = read_embodiment(oracle("groot/n17/checkpoint"), robot.embodiment)
    rows = {key: np.tile((action.low + action.high) / 2, (model.rows, 1)) for key, action in model.actions.items()}
    joints = {
        joint: position
        for key, state in robot.state.items()
        if state.joints
        for joint, position in zip(state.joints, state.to_ros(rows[key][0]), strict=True)
    }
    world = World(latency=0.1)
    parameters = {"robot": str(path), "instruction": "tidy up", "autostart": True}
    world.add(PolicyNode, parameters, Device(), policy=ScriptedPolicy(model, lambda *_: rows, lambda: 0))
    world.send("/robot_description", urdf(dict.fromkeys(joints, (-4, 4, 2))))
    for _ in range(45):
        sense(world, robot, joints)
        world.advance(1 / 30)

    settings = {
        node: section["ros__parameters"]
        for node, section in yaml.safe_load((ROOT / f"config/controllers/{name}.yaml").read_text()).items()
    }
    types = settings.pop("controller_manager")
    assert len(settings) == sum(bool(action.route and not action.twist) for action in robot.actions.values())
    for controller, values in settings.items():
        if types[controller]["type"].endswith("JointTrajectoryController"):
            assert values["interpolate_from_desired_state"] and values["open_loop_control"]
            assert all(values["constraints"][joint]["trajectory"] > 0 for joint in values["joints"])
            time, message = world.output[f"/{controller}/joint_trajectory"][-1]
            assert_accepted(message, values["joints"], time)
        elif types[controller]["type"].endswith("ForwardCommandController"):
            command = world.messages(f"/{controller}/commands")[-1]
            assert command.data == pytest.approx([joints[joint] for joint in values["joints"]])
        else:
            _, goal = world.goals[f"/{controller}/gripper_cmd"][-1]
            assert goal["command"]["position"] == pytest.approx(joints[values["joint"]])


def test_the_parameter_file_lists_every_parameter_at_its_default():
    (section,) = yaml.safe_load((ROOT / "config/groot_policy.yaml").read_text()).values()

    assert section["ros__parameters"] == dict(Parameters(PolicyNode.PARAMETERS))


def test_the_docs_name_every_key_of_the_robot_file():
    text = (ROOT / "docs/robot.md").read_text()
    keys = [key for section in (Robot, Camera, State, Action) for key in section.model_fields]

    assert [key for key in keys if f"`{key}`" not in text] == []
