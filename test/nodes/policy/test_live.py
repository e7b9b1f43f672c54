"""The node in its own process, with a real network, over DDS."""

import cv2
import numpy as np
import pytest

from support.controller import assert_accepted, is_hold
from support.policy import CHUNKS, ENABLE, TRAJECTORY, joint_state
from support.untrained import write_groot
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.groot import GrootPolicy
from tt_policy_nodes.messages.codec import header, make, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, from_rgb
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK

ARM = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
POSE = dict(zip([*ARM, "gripper"], [0.1, -0.4, 0.7, 0.3, -0.2, 0.5], strict=True))
ROBOT = f"""
embodiment: new_embodiment
fps: 30
max_age: 20  # a test machine may be busy
cameras:
  front: {{topic: /front/image_raw, size: [640, 480]}}
  wrist: {{topic: /wrist/image_raw/compressed, size: [640, 480]}}
state:
  single_arm: {{topic: /joint_states, joints: {ARM}, unit: degrees}}
  gripper: {{topic: /joint_states, joints: [gripper], scale: 57.3, offset: 0.0}}
actions:
  single_arm: {{trajectory_topic: {TRAJECTORY}}}
  gripper: {{command_topic: /gripper_controller/commands}}
"""
FRONT, WRIST = (
    cv2.resize(tile, (640, 480)) for tile in np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8)
)
PNG = cv2.imencode(".png", WRIST[..., ::-1])[1]


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    write_groot(folder / "checkpoint")
    (folder / "robot.yaml").write_text(ROBOT)
    files = {"checkpoint": folder / "checkpoint", "robot": folder / "robot.yaml"}
    return {**files, "backend": "torch", "seed": 7, "instruction": "pick up the cube"}


def sense(ros):
    now = ros.now()
    ros.send("/joint_states", joint_state(now, dict(reversed(POSE.items()))))
    ros.send("/front/image_raw", from_rgb(FRONT, now), Qos("best_effort"))
    ros.send("/wrist/image_raw/compressed", make(COMPRESSED_IMAGE, header=header(now), format="png", data=PNG))


def test_chunks_equal_the_python_apis_and_commands_follow_enabling(ros, parameters):
    chunks = ros.record(CHUNKS, ACTION_CHUNK)
    trajectories = ros.record(TRAJECTORY, "trajectory_msgs/msg/JointTrajectory")
    stream = ros.record("/gripper_controller/commands", "std_msgs/msg/Float64MultiArray")
    node = ros.run("policy", parameters, OMP_NUM_THREADS="1")
    ros.until(lambda: len(chunks) >= 2, lambda: sense(ros))
    assert not trajectories + stream
    idle = list(chunks)

    assert ros.call(ENABLE, True)[0]
    ros.until(lambda: len(trajectories) >= 2 and len(stream) >= 10, lambda: sense(ros))
    assert node.stop() == 0
    ros.until(lambda: is_hold(trajectories[-1]))

    assert trajectories[0].points[0].positions.tolist() == [POSE[joint] for joint in ARM]
    for trajectory in trajectories:
        assert_accepted(trajectory, ARM, nanoseconds(trajectory.header.stamp))
    with DeviceManager("torch") as device:
        sizes = {"front": (640, 480), "wrist": (640, 480)}
        policy = GrootPolicy.load(parameters["checkpoint"], device, "new_embodiment", sizes, seed=7)
        device.start()
        video = {"front": FRONT[None], "wrist": WRIST[None]}
        state = {"single_arm": np.degrees([[POSE[joint] for joint in ARM]]), "gripper": [[57.3 * POSE["gripper"]]]}
        expected = [policy.act(video, state, "pick up the cube") for _ in range(idle[-1].sequence + 1)]
    for chunk in idle:
        arm, gripper = chunk.groups
        assert (arm.names, gripper.names, chunk.instruction) == (ARM, ["gripper"], "pick up the cube")
        assert np.degrees(arm.values) == pytest.approx(expected[chunk.sequence]["single_arm"].ravel(), abs=1e-4)
        assert gripper.values * 57.3 == pytest.approx(expected[chunk.sequence]["gripper"].ravel(), abs=1e-4)


def test_an_unknown_embodiment_ends_in_one_message(ros, parameters, tmp_path):
    (tmp_path / "robot.yaml").write_text(ROBOT.replace("new_embodiment", "gr1"))

    node = ros.run("policy", {**parameters, "robot": tmp_path / "robot.yaml"})

    assert node.wait() != 0
    assert "Traceback" not in node.output
    for words in ("gr1", "new_embodiment", "wrist", "single_arm"):
        assert words in node.output
