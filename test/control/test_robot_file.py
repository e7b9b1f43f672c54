import re

import numpy as np
import pytest

from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.errors import ConfigError

TEXT = """\
embodiment: new_embodiment
fps: 30
cameras:
  front: {topic: /front/image_raw, size: [640, 480]}
  wrist: {topic: /wrist/image_raw/compressed, size: [640, 480]}
state:
  single_arm: {topic: /joint_states, joints: [pan, lift], unit: degrees}
  gripper: {topic: /joint_states, joints: [gripper], scale: 57.3, offset: 0.0}
actions:
  single_arm: {trajectory_topic: /arm_controller/joint_trajectory}
  gripper: {command_topic: /gripper_controller/commands}
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "robot.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_robot(path)

    return load


def test_the_short_form_is_read(load):
    robot = load(TEXT)

    assert (robot.version, robot.fps, robot.camera_sizes["front"]) == (1, 30, (640, 480))
    assert [camera.is_compressed for camera in robot.cameras.values()] == [False, True]
    assert robot.state["single_arm"].to_dataset(np.array([np.pi, 0])).tolist() == [180, 0]
    assert robot.actions["gripper"].route == ("command_topic", "/gripper_controller/commands")


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\nversion: 1\n{TEXT}",
        TEXT.replace("fps: 30", "fps: '30'").replace("57.3", "573e-1").replace("640", "640.0"),
        TEXT.replace("[gripper]", "gripper"),
        TEXT.replace("topic: /joint_states", "topic: &joints /joint_states", 1).replace(": /joint_states", ": *joints"),
        TEXT.replace("fps", "FPS").replace("unit: degrees", "Unit: Degrees"),
    ],
    ids=["crlf", "bom", "utf-16", "version", "numbers", "lone name", "anchor", "letter case"],
)
def test_files_are_read_as_people_save_them(load, content):
    assert load(content) == load(TEXT)


def test_joints_may_have_names_that_look_like_other_things(load):
    assert load(TEXT.replace("pan, lift", "1, no")).state["single_arm"].joints == ("1", "no")


def test_a_tilde_is_the_home_folder(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    assert load(TEXT) == load_robot("~/robot.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cameras:", "camera:", "has no key 'camera'. Did you mean 'cameras'?"),
        ("unit:", "units:", "state.single_arm has no key 'units'. Did you mean 'unit'?"),
        ("fps: 30\n", "", "fps is missing."),
        ("fps: 30", "fps: 0", "fps is 0. It should be greater than or equal to 1."),
        ("fps: 30", "fps: true", "fps must be a number, not true."),
        ("fps: 30", "fps: 30\nfps: 15", 'line 3: found duplicate key "fps"'),
        ("fps: 30", "fps: 30\nversion: 2\nnew_key: 1", "has version 2, and this release reads version 1"),
        ("unit: degrees", "unit: ", "state.single_arm leaves 'unit' empty"),
        ("fps: 30", "fps:\u00a030", "no-break spaces"),
        ("degrees", "degree", "unit cannot be 'degree'. Did you mean 'degrees'?"),
        ("unit: degrees", "unit: degrees, scale: 2", "gives both 'unit' and 'scale'"),
        ("57.3", "0", "state.gripper has a scale of 0"),
        ("57.3", ".nan", "state.gripper.scale is nan. It should be a finite number."),
        ("57.3", "57,3", "has no key '3'"),
        ("pan, lift", "pan, pan", "state.single_arm.joints names 'pan' twice."),
        ("joints: [gripper], ", "", "needs exactly one of 'joints', 'pose' and 'array'"),
        ("joints: [gripper]", "pose: xyz_rot6", "Did you mean 'xyz_rot6d'?"),
        ("/joint_states, joints: [gripper]", "/tf, pose: xyz", "needs 'frame' and 'child_frame'"),
        ("[640, 480]}\n  wrist", "640x480}\n  wrist", "cameras.front.size must be [width, height]"),
        ("/front/image_raw", "/front camera", "no ROS name"),
        ("{command_topic", "{pose_topic: /a, command_topic", "gives both 'command_topic' and 'pose_topic'"),
        ("  front", "\tfront", "indent with spaces"),
        ("fps: 30", "fps: !!python/object/apply:os.getpid []", "not valid YAML"),
        (TEXT, "", "must hold the keys"),
        (TEXT, "#" * 300_000, "larger than a robot file may be"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_place(load, old, new, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as error:
        load(TEXT.replace(old, new))

    assert "robot.yaml" in str(error.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"none\.yaml cannot be read"):
        load_robot(tmp_path / "none.yaml")
    with pytest.raises(ConfigError, match="tt-policy init"):
        load_robot("")


def test_a_key_in_two_letter_cases_is_refused(load):
    with pytest.raises(ConfigError, match="names 'fps' twice"):
        load(TEXT + "FPS: 15")


def test_endless_nesting_is_refused(load):
    with pytest.raises(ConfigError, match="is not valid YAML"):
        load("fps: " + "[" * 2000)
