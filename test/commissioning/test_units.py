import json
import math

import numpy as np
import pytest

from support import so101
from support.host import START
from support.paths import shared
from support.policy import joint_state
from support.so101 import ARM, ENDS, FEETECH, JOINTS, LIMITS, embodiment, training_ends, write_calibration
from tt_policy_nodes.commissioning.calibration import read_calibration
from tt_policy_nodes.commissioning.joint_mode import joint_mode
from tt_policy_nodes.commissioning.urdf import Urdf, read_urdf
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.messages.codec import make


def described_by(*arguments, **keywords):
    return {"/robot_description": make("std_msgs/msg/String", data=so101.urdf(*arguments, **keywords))}


def assert_converts_as_lerobot(robot, mode, zero, ends=ENDS, prefix=""):
    for part in (0.1, 0.8):
        ticks = {joint: low + part * (high - low) for joint, (low, high) in ends.items()}
        found = {}
        for state in robot.state.values():
            if state.joints[0].startswith(prefix):
                joints = [joint.removeprefix(prefix) for joint in state.joints]
                radians = np.array([so101.reported(joint, ticks[joint], zero, ends) for joint in joints])
                found |= zip(joints, state.to_dataset(radians), strict=True)
        assert found == pytest.approx({it: so101.recorded(it, ticks[it], mode, ends) for it in JOINTS}, abs=0.05)


@pytest.mark.parametrize("kind", ["nvidia", "grouped", "flat"])
@pytest.mark.parametrize(("zero", "driver"), [("middle", None), ("ticks", FEETECH)])
@pytest.mark.parametrize("mode", ["range", "degrees"])
@pytest.mark.parametrize("margin", [0, 1001], ids=["whole travel", "well inside 100"])
def test_the_file_turns_the_drivers_angles_into_what_lerobot_recorded(drafted, kind, zero, driver, mode, margin):
    ends = training_ends(mode, margin)
    ends[:, 5] = 1.0, 60.0

    robot = drafted(embodiment(ends, kind=kind), described_by(driver=driver)).robot

    assert_converts_as_lerobot(robot, mode, zero)


def test_each_of_two_arms_gets_its_own_calibration(drafted, tmp_path):
    other = {joint: (low + 90, high - 50) for joint, (low, high) in ENDS.items()}
    files = [write_calibration(tmp_path / "bi_right.json", other), write_calibration(tmp_path / "bi_left.json")]
    names = [f"{side}_{joint}" for side in ("left", "right") for joint in JOINTS]
    limits = dict(zip(names, [*LIMITS.values()] * 2, strict=True))
    topics = {"/joint_states": joint_state(START, dict.fromkeys(names, 0.0)), **described_by(limits)}
    topics["/gripper_controller/commands"] = None
    model = embodiment(np.tile(training_ends("range"), 2), kind="flat")

    for dataset in ({"names": [f"{name}.pos" for name in names]}, None):
        file = drafted(model, topics, dataset, calibration=read_calibration(files))
        assert (
            list(file["state"]) == list(file["actions"]) == ["left_arm", "left_gripper", "right_arm", "right_gripper"]
        )
    robot = drafted(model, topics, {"names": names}, calibration=read_calibration(files)).robot
    assert_converts_as_lerobot(robot, "range", "middle", ENDS, "left_")
    assert_converts_as_lerobot(robot, "range", "middle", other, "right_")
    with pytest.raises(ConfigError, match="once for each arm"):
        drafted(model, topics, {"names": names})


@pytest.mark.parametrize(
    ("mode", "robot_type", "scale"),
    [("range", "so101_follower", -49.1), ("range", "koch_follower", 49.1), ("degrees", "so101_follower", 57.3)],
)
def test_drive_mode_reverses_only_a_feetech_motors_range(drafted, tmp_path, mode, robot_type, scale):
    calibration = read_calibration([write_calibration(tmp_path / "a.json", shoulder_pan={"drive_mode": 1})])

    robot = drafted(embodiment(training_ends(mode)), dataset={"robot_type": robot_type}, calibration=calibration).robot

    assert robot.state["single_arm"].factors[0] == pytest.approx(scale, abs=0.01)


def test_a_mode_that_the_data_does_not_show_is_asked_for_and_one_that_it_shows_is_not_overruled(drafted):
    unclear = embodiment(training_ends("range") * 0.777)
    file = drafted(unclear)
    assert file["state"]["single_arm"]["unit"] is None and "--joint-mode" in file.comments
    assert_converts_as_lerobot(drafted(unclear, joint_mode="degrees").robot, "degrees", "middle")
    with pytest.raises(ConfigError, match="clipped at 100"):
        drafted(joint_mode="degrees")


@pytest.mark.parametrize(("name", "mode"), [("nvidia_so101_v2.1_meta", "range"), ("so101_v3.0_meta", "range")])
def test_real_datasets_show_their_mode(name, mode):
    assert joint_mode([], [], Dataset(shared(f"data/lerobot/{name}")), {}).value == mode


@pytest.mark.parametrize("end", [100.0, math.nan, math.inf])
def test_another_datasets_ends_do_not_decide_the_checkpoints_mode(drafted, tmp_path, end):
    ends = {name: [value] * 6 for name, value in {"min": -end, "max": end, "mean": 0, "std": 1}.items()}
    (so101.write_meta(tmp_path / "dataset") / "meta/stats.json").write_text(json.dumps({"observation.state": ends}))

    file = drafted(embodiment(training_ends("range") * 0.777, kind="grouped"))

    assert file["state"]["single_arm"]["unit"] is None and "other ranges" in str(file.draft.warnings)


def test_a_joint_that_the_driver_has_not_read_yet_refutes_no_zero(drafted):
    robot = drafted(topics={"/joint_states": joint_state(START, {**so101.POSE, "gripper": math.nan})}).robot
    assert_converts_as_lerobot(robot, "range", "middle")


OFF_CENTRE = {**LIMITS, "shoulder_lift": (-3.3, 0.17)}


@pytest.mark.parametrize(
    ("topics", "words"),
    [
        ({"/robot_description": None}, "no URDF has these joints"),
        (described_by(OFF_CENTRE), "not centred"),
        (described_by(driver="so_arm_hardware/Bus"), "the zero of the driver so_arm_hardware/Bus is not known"),
        (described_by(driver=FEETECH, parameters='<param name="offset">1900</param>'), "its own offset"),
        (described_by(driver=FEETECH, parameters='<param name="homing_offset">7</param>'), "its own homing_offset"),
        ({"/joint_states": joint_state(START, {**so101.POSE, "elbow_flex": 3.0})}, "beyond its travel"),
    ],
)
def test_a_zero_that_is_in_doubt_is_left_empty(drafted, topics, words):
    file = drafted(topics=topics)

    assert file["state"]["single_arm"]["scale"][0] == pytest.approx(49.1, abs=0.01)
    assert file["state"]["single_arm"]["offset"] is None and words in file.comments


@pytest.mark.parametrize("joint", ["gripper", "elbow_flex"])
def test_one_joint_that_is_out_of_place_refutes_the_zero_of_all_unless_it_was_given(drafted, joint):
    topics = {"/joint_states": joint_state(START, {**so101.POSE, joint: -2.5})}

    assert [state["offset"] for state in drafted(topics=topics)["state"].values()] == [None, None]
    assert [state["offset"] for state in drafted(topics=topics, zero="middle")["state"].values()].count(None) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("joints: {pan: {id: 1, homing_offset: 100}, other: {id: 9, homing_offset: 0}}", None),
        ("joints: {pan: {id: 1, homing_offset: 0}}", "moves the zero of shoulder_pan by its own homing_offset"),
        ("joints: [1]", "has no 'joints'"),
        (None, "is no file on this machine"),
    ],
)
def test_the_feetech_drivers_own_file_must_keep_the_calibrations_zero(drafted, tmp_path, content, words):
    if content:
        (tmp_path / "servos.yaml").write_text(content)
    urdf = so101.urdf(driver=FEETECH).replace("<command", '<param name="id">1</param><command', 1)
    urdf = urdf.replace("</hardware>", f'<param name="joint_config_file">{tmp_path}/servos.yaml</param></hardware>')

    file = drafted(urdf=Urdf(urdf, "arm.urdf"))

    if words:
        assert file["state"]["single_arm"]["offset"] is None and words in file.comments
    else:
        assert_converts_as_lerobot(file.robot, "range", "ticks")


def test_a_zero_that_is_assumed_is_warned_of_with_what_is_at_stake(drafted):
    warning = drafted(topics=described_by(driver="mock_components/GenericSystem")).draft.warnings[0]
    assert "wrist_flex 5.1" in warning and "gripper 4.9" in warning  # the first has its middle 58 ticks from 2048
    assert "assume angles" not in str(drafted(topics=described_by(driver=FEETECH)).draft.warnings)


def test_a_plain_urdf_file_does_not_hide_the_driver_that_the_robots_own_names(drafted):
    file = drafted(topics=described_by(driver=FEETECH), urdf=Urdf(so101.urdf(), "arm.urdf"))
    assert_converts_as_lerobot(file.robot, "range", "ticks")


def test_the_zero_may_be_given_or_show_in_the_urdfs_limits(drafted):
    assert_converts_as_lerobot(drafted(topics={"/robot_description": None}, zero="ticks").robot, "range", "ticks")
    limits = {joint: [so101.reported(joint, end, "ticks") for end in ends] for joint, ends in ENDS.items()}
    assert_converts_as_lerobot(drafted(topics=described_by(limits)).robot, "range", "ticks")


def test_without_a_calibration_only_degrees_are_known(drafted):
    file = drafted(embodiment(training_ends("degrees")), calibration={})
    assert file["state"]["single_arm"]["unit"] == "degrees" and file["state"]["gripper"]["scale"] is None
    assert drafted(calibration={})["state"]["single_arm"]["scale"] is None


def test_no_unit_is_given_for_early_lerobot_data_or_a_driver_without_radians(drafted):
    early = drafted(embodiment(training_ends("degrees")), dataset={"names": [f"main_{joint}" for joint in JOINTS]})
    assert early["state"]["single_arm"] == {"topic": "/joint_states", "joints": list(ARM), "unit": None}
    assert "before June 2025" in early.comments
    shifted = embodiment(training_ends("degrees") + np.array([0, 90, 0, 0, 0, 0]))
    assert drafted(shifted, dataset=None)["state"]["single_arm"]["unit"] is None
    in_degrees = drafted(topics={"/joint_states": joint_state(START, {**so101.POSE, "elbow_flex": 45.0})})
    assert in_degrees["state"]["single_arm"]["unit"] is None and "does not report radians" in in_degrees.comments


def test_a_gripper_in_0_to_1_is_not_taken_for_lerobots(drafted):
    ends = training_ends("degrees")
    ends[:, 5] = 0, 1
    assert drafted(embodiment(ends))["state"]["gripper"]["scale"] is None


def test_data_within_the_urdfs_limits_is_in_radians_unless_it_may_be_normalised(drafted):
    file = drafted(embodiment(np.array([[-1.5] * 5 + [0.0], [1.2] * 5 + [1.0]])))

    assert (file["state"]["single_arm"]["unit"], file["state"]["gripper"]["unit"]) == ("radians", None)
    assert "calibration was not used" in file.draft.warnings[0]


def test_a_calibration_is_read_however_it_was_saved(tmp_path):
    path = write_calibration(tmp_path / "arm.json")
    wanted = list(read_calibration([path]).items())
    content = json.loads(path.read_text()) | {"base_left_wheel": {"id": 7}}
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(json.dumps(content, sort_keys=True, indent=1), encoding, newline="\r\n")
        assert list(read_calibration([path]).items()) == wanted


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("so101_leader/blue.json", {}, "leader arm's"),
        ("arm.json", {"gripper": {"range_max": 1990}}, "gripper has a range_min that is not below"),
        ("arm.json", {"gripper": {"range_max": 5000}}, "gripper: range_max is 5000"),
        ("arm.json", {"gripper": {"drive_mode": None}}, "gripper: drive_mode is None"),
        ("arm.json", '{"homing_offset": [0], "start_pos": [0], "motor_names": ["gripper"]}', "before June 2025"),
        ("arm.json", '{"gripper": {}, "gripper": {}}', "'gripper' twice"),
        ("arm.json", "[]", "lacks shoulder_pan"),
        ("arm.json", "{", "not valid JSON"),
    ],
)
def test_a_calibration_that_cannot_be_used_is_refused_by_name(tmp_path, name, content, words):
    path = write_calibration(tmp_path / name, **({} if isinstance(content, str) else content))
    if isinstance(content, str):
        path.write_text(content)

    with pytest.raises(ConfigError, match=words) as error:
        read_calibration([path])
    assert name in str(error.value)


def test_two_calibrations_must_say_which_arm_each_is(tmp_path):
    with pytest.raises(ConfigError, match="ID_left"):
        read_calibration([write_calibration(tmp_path / name) for name in ("a.json", "b.json")])


def test_a_urdf_file_gives_the_limits_that_no_topic_has(drafted, tmp_path):
    (tmp_path / "arm.urdf").write_text(so101.urdf(), "utf-8-sig")

    robot = drafted(topics={"/robot_description": None}, urdf=read_urdf(tmp_path / "arm.urdf")).robot

    gripper = robot.actions["gripper"]
    assert (gripper.min, gripper.max, gripper.max_speed, robot.urdf_topic) == ((-0.1745,), (1.745,), (3,), None)
    with pytest.raises(InputError, match="Run xacro"):
        Urdf('<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:include/></robot>', "arm.xacro")
