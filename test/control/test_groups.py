import re

import numpy as np
import pytest

from support.policy import ARM, embodiment, key, robot_with
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import parse_robot
from tt_policy_nodes.errors import ConfigError

SCALED = {"arm": {"topic": "/joint_states", "joints": ARM, "scale": 2, "offset": [10, 20]}}
TOOL = embodiment(actions={"tool": key(9, pose_format="xyz_rot6d")})


def groups(model=None, **sections):
    return action_groups(parse_robot(robot_with(**sections)), model or embodiment())


@pytest.mark.parametrize(
    ("action", "expected"),
    [({}, [1, -4]), ({"scale": 1}, [2, -8]), ({"offset": 0}, [6, 6]), ({"kind": "joint_velocities"}, [6, 6])],
)
def test_joints_and_units_default_to_those_of_the_state_key(action, expected):
    (arm,) = groups(state=SCALED, actions={"arm": action})

    assert arm.columns == tuple(ARM)
    assert arm.to_ros(np.array([[12, 12]])).tolist() == [expected]


@pytest.mark.parametrize(
    ("model", "sections", "message"),
    [
        (embodiment(cameras=("front", "wrist")), {}, "cameras lacks wrist"),
        (None, {"actions": {"arms": {}}}, "actions.arms is not a key of the checkpoint's 'test'. Did you mean 'arm'?"),
        (embodiment(state={"arm": key(3)}), {}, "state.arm.joints has 2 entries, and the checkpoint expects 3"),
        (None, {"actions": {"arm": {"scale": [1, 2, 3]}}}, "actions.arm.scale has 3 numbers"),
        (None, {"actions": {"arm": {"min": 1, "max": 0}}}, "'min' above its 'max'"),
        (None, {"actions": {"arm": {"gripper_action": "/g"}}}, "a gripper_action takes one"),
        (None, {"actions": {"arm": {"twist_topic": "/t"}}}, "Give 'twist' or 'kind'"),
        (None, {"actions": {"arm": {"twist": ["linear_x", "linear_y"], "min": 0.1}}}, "could not stop"),
        (None, {"actions": {"arm": {"kind": "joint_velocities", "trajectory_topic": "/t"}}}, "carries joint_positions"),
        (TOOL, {"actions": {"tool": {"joints": [*"abcdefghi"]}}}, "is an end-effector pose in the checkpoint"),
        (TOOL, {"actions": {"tool": {"command_topic": "/t"}}}, "Give 'joints' or 'kind'"),
        (TOOL, {"actions": {"tool": {"pose": "xyz_rot6d", "pose_topic": "/t"}}}, "starts from the measured pose"),
        (TOOL, {"actions": {"tool": {"pose": "xyz_rot6d", "scale": 1000}}}, "mixes lengths and angles"),
        (
            embodiment(actions={"twin": key(2)}),
            {"actions": {"twin": {"joints": ARM, "trajectory_topic": "/t"}}},
            "actions.twin commands shoulder, as actions.arm does",
        ),
    ],
)
def test_a_robot_file_that_does_not_fit_the_checkpoint_is_refused(model, sections, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        groups(model, **sections)
