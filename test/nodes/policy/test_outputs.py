"""Each kind of action group, at its own kind of controller."""

from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from support.controller import assert_accepted
from support.host import Device, World
from support.policy import (
    ARM,
    CHUNKS,
    STREAM,
    TRAJECTORY,
    ScriptedPolicy,
    ServoRig,
    embodiment,
    key,
    robot_with,
    urdf,
    wave,
)
from tt_policy_nodes.messages.codec import SECOND, header, make, nanoseconds, type_of
from tt_policy_nodes.messages.endpoints import Endpoint, Qos
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.policy import PolicyNode

POSE = "geometry_msgs/msg/PoseStamped"


def with_group(folder, action, rows, width, state=None, arm=None, pose_format=None, **parameters):
    """The arm and one more group, whose actions are `rows(seconds)`."""
    robot = robot_with(
        actions={"extra": action, **({"arm": arm} if arm else {})}, state={"extra": state} if state else {}
    )
    model = embodiment({"extra": key(width)} if state else {}, {"extra": key(width, 0, 1, pose_format)})

    def script(seconds, call):
        return {**wave(seconds), "extra": np.zeros((16, width)) + rows(seconds[:, None])}

    rig = ServoRig(folder, robot, model, script, **parameters)
    rig.positions["finger"] = 0.0
    return rig


def test_the_chunk_describes_every_group_even_one_without_a_controller(tmp_path):
    rig = with_group(tmp_path, {}, lambda _: 7.0, 2).run(0.5)

    (sent, first), (_, second), *_ = rig.world.output[CHUNKS]
    arm, extra = first.groups
    assert nanoseconds(first.header.stamp) == sent - SECOND // 20
    assert (nanoseconds(first.step), first.instruction, first.sequence, second.sequence) == (33_333_333, "wave", 0, 1)
    assert (arm.name, arm.kind, arm.names) == ("arm", arm.JOINT_POSITIONS, ARM)
    assert arm.values.tolist() == wave(np.arange(16) / 30)["arm"].ravel().tolist()
    assert (extra.kind, extra.names, set(extra.values)) == (extra.OTHER, ["extra_0", "extra_1"], {7.0})


def test_groups_that_share_a_trajectory_controller_make_one_whole_message(tmp_path):
    route = {"trajectory_topic": TRAJECTORY}
    rig = with_group(tmp_path, {**route, "joints": "finger"}, np.sin, 1, arm=route).run(1)
    rig.enable(False)

    assert len(rig.world.output[TRAJECTORY]) > 4
    for time, message in rig.world.output[TRAJECTORY]:
        assert_accepted(message, [*ARM, "finger"], time)


def test_groups_that_share_a_forward_controller_follow_the_robot_files_order(tmp_path):
    rig = with_group(tmp_path, {"command_topic": STREAM, "joints": "finger"}, lambda _: 0.9, 1).run(3)

    seconds, values = rig.stream()
    assert values[-1] == pytest.approx([*wave(seconds[-1:])["arm"][0], 0.9], abs=0.002)


def test_a_commanded_joint_must_be_measured_even_if_the_policy_does_not_see_it(tmp_path):
    rig = with_group(tmp_path, {"command_topic": "/neck", "joints": "neck"}, np.sin, 1).run(0.5)

    assert "actions.extra (/joint_states) is missing: the position of joint neck" in rig.enable()[1]


def test_an_open_or_closed_hand_is_not_smoothed(tmp_path):
    action = {"command_topic": "/hand", "joints": "finger", "discrete": True}
    seconds, values = with_group(tmp_path, action, lambda seconds: seconds > 1.49, 1).run(2).stream("/hand")

    assert set(values[:, 0]) == {0.0, 1.0}
    assert seconds[values[:, 0].argmax()] == pytest.approx(1.5, abs=0.011)


def test_a_gripper_gets_a_goal_for_each_real_change_only(tmp_path):
    action = {"gripper_action": "/gripper", "joints": "finger", "max_effort": 20, "max": 0.8}
    rig = with_group(tmp_path, action, lambda seconds: (seconds > 1) + 0.01 * np.sin(50 * seconds), 1).run(2)
    rig.enable(False)

    first, second = (goal["command"] for _, goal in rig.run(0.5).world.goals["/gripper"])
    assert abs(first["position"]) < 0.011
    assert second == {"position": 0.8, "max_effort": 20.0}


def test_nothing_moves_while_the_grippers_server_is_away(tmp_path, monkeypatch):
    client = SimpleNamespace(is_ready=lambda: False, send=lambda goal: lambda: True)
    monkeypatch.setattr(LockstepHost, "action_client", lambda *_: client)
    rig = with_group(tmp_path, {"gripper_action": "/gripper", "joints": "finger"}, np.sin, 1).run(0.5)
    assert "Nobody serves the action /gripper" in rig.status.message
    assert not rig.world.output[STREAM]

    client.is_ready = lambda: True
    assert rig.run(0.5).world.output[STREAM]


@pytest.mark.parametrize(("effort", "sent"), [({}, []), ({"max_effort": 20}, [20.0])])
def test_a_parallel_grippers_server_gets_its_own_kind_of_goal(tmp_path, effort, sent):
    rig = with_group(tmp_path, {"gripper_action": "/gripper", "joints": "finger", **effort}, lambda _: 0.5, 1)
    rig.world.offer("/gripper/_action/feedback", "control_msgs/action/ParallelGripperCommand_FeedbackMessage")

    _, goal = rig.run(0.5).world.goals["/gripper"][-1]
    assert goal == {"command": {"name": ["finger"], "position": [0.5], "effort": sent}}
    assert not any("max_effort" in text for _, text in rig.world.log)


def test_enabling_warns_that_the_old_action_may_have_no_force_without_max_effort(tmp_path):
    rig = with_group(tmp_path, {"gripper_action": "/gripper", "joints": "finger"}, np.sin, 1, autostart=False)

    assert "actions.extra has a max_effort of 0" in rig.run(0.2).enable()[1]


@pytest.mark.parametrize(("answer", "verb"), [(None, "answer"), (False, "accept")])
def test_a_goal_is_repeated_until_it_is_accepted_and_the_robot_holds_meanwhile(tmp_path, answer, verb):
    rig = with_group(tmp_path, {"gripper_action": "/gripper", "joints": "finger"}, lambda _: 0.5, 1)
    rig.world.answer_goal = lambda action: answer
    assert f"/gripper does not {verb} the goals for finger" in rig.run(1.5).status.message
    assert len(rig.world.goals["/gripper"]) >= 5

    rig.world.answer_goal = lambda action: True
    goals = len(rig.run(0.5).world.goals["/gripper"])
    assert len(rig.run(1).world.goals["/gripper"]) == goals and rig.figures["state"] == "running"


@pytest.mark.parametrize(("given", "kinds"), [({}, ["Twist", "TwistStamped"]), ({"stamped": False}, ["Twist"])])
def test_a_twist_takes_its_subscribers_type_after_a_stop(tmp_path, given, kinds):
    rig = with_group(tmp_path, {"twist": "linear_x", "twist_topic": "/cmd_vel", **given}, lambda _: 0.5, 1).run(0.5)
    rig.world.subscribed["/cmd_vel"] = [Endpoint("geometry_msgs/msg/TwistStamped", Qos())]

    runs = [list(it) for _, it in groupby(rig.run(2).world.messages("/cmd_vel"), type)]
    assert [type_of(run[0]).rpartition("/")[2] for run in runs] == kinds
    assert given or (runs[0][-1].linear.x == 0 and runs[1][0].twist.linear.x < 0.01 < runs[1][-1].twist.linear.x)


def test_the_urdf_of_the_nodes_namespace_overrules_the_one_at_the_root(tmp_path):
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump(robot_with()))
    world, policy = World(), ScriptedPolicy(embodiment(), wave, lambda: 0)
    node = world.add(PolicyNode, {"robot": str(tmp_path / "robot.yaml")}, Device(), "/left", policy=policy)

    for topic, speed, wanted in [("", 3, 3), ("/left", 1, 1), ("", 2, 1)]:
        world.send(f"{topic}/robot_description", urdf(dict.fromkeys(ARM, (-2, 2, speed))))
        assert node._description.limits["arm"].speed.tolist() == [wanted] * 2


@pytest.mark.parametrize("stamped", [False, True])
def test_a_base_gets_a_bounded_twist_that_is_zero_after_a_stop(tmp_path, stamped):
    action = {"twist": ["linear_x", "angular_z"], "twist_topic": "/cmd_vel", "max_speed": [0.3, 1], "stamped": stamped}
    rig = with_group(tmp_path, action, lambda _: [0.5, -0.4], 2).run(2)
    del rig.sensors["/front"]

    twists = [message.twist if stamped else message for message in rig.run(1).world.messages("/cmd_vel")]
    values = np.array([[twist.linear.x, twist.linear.y, twist.angular.z] for twist in twists])
    assert np.abs(values[0]).max() < 0.01
    assert values[180] == pytest.approx([0.3, 0, -0.4])
    assert not values[-40:].any()
    assert rig.world.messages(CHUNKS)[0].groups[1].kind == 3


def test_stop_and_go_stops_a_base_between_chunks(tmp_path):
    action = {"twist": "linear_x", "twist_topic": "/cmd_vel"}
    rig = with_group(tmp_path, action, lambda _: 0.5, 1, join="stop_and_go", latency=1.0).run(2.4)

    speeds = np.array([twist.linear.x for twist in rig.world.messages("/cmd_vel")])
    assert speeds.sum() * 0.01 == pytest.approx(0.5 * 16 / 30, abs=0.015)
    assert not speeds[-50:].any()


def test_joint_velocities_keep_the_speed_limit_and_stop_at_a_position_limit(tmp_path):
    action = {"command_topic": "/finger", "joints": "finger", "kind": "joint_velocities"}
    rig = with_group(tmp_path, action, lambda _: 5.0, 1)
    rig.world.send("/robot_description", urdf({"finger": (-1, 1, 2)}))
    assert rig.run(2).stream("/finger")[1][-1] == 2

    rig.positions["finger"] = 0.9
    assert rig.run(0.1).stream("/finger")[1][-1] == 0
    rig.positions["finger"] = 0.0
    rig.run(0.1).enable(False)
    assert rig.stream("/finger")[1][-2:, 0].tolist() == [2, 0]


def with_pose(folder, rows, pose="xyz_rotvec", width=6, **limits):
    state = {"topic": "/tool", "pose": pose, "frame": "base"}
    rig = with_group(folder, {"pose_topic": "/target", **limits}, rows, width, state, pose_format=pose)
    measured = {"position": {"x": 0.3}, "orientation": {"z": np.sin(1.5), "w": np.cos(1.5)}}

    def tool(time):
        sent = rig.world.messages("/target")
        return make(POSE, header=header(time, "base"), pose=sent[-1].pose if sent else measured)

    rig.sensors["/tool"] = tool
    return rig


def targets(rig):
    poses = [message.pose for message in rig.world.messages("/target")]
    quaternions = np.array([[getattr(pose.orientation, axis) for axis in "xyzw"] for pose in poses])
    assert np.linalg.norm(quaternions, axis=1) == pytest.approx(1)
    return np.array([[getattr(pose.position, axis) for axis in "xyz"] for pose in poses]), Rotation.from_quat(
        quaternions
    )


def test_a_pose_turns_the_short_way_from_the_measured_one(tmp_path):
    rig = with_pose(tmp_path, lambda _: [0.4, 0, 0.1, 0, 0, -3.0]).run(3)

    positions, rotations = targets(rig)
    group = rig.world.messages(CHUNKS)[0].groups[1]
    assert positions[[0, -1]] == pytest.approx(np.array([[0.3, 0, 0], [0.4, 0, 0.1]]), abs=1e-3)
    assert rotations[-1].as_rotvec() == pytest.approx([0, 0, -3.0], abs=1e-3)
    assert (rotations[1:] * rotations[:-1].inv()).magnitude().sum() == pytest.approx(2 * np.pi - 6, abs=0.01)
    assert rig.world.messages("/target")[0].header.frame_id == "base"
    assert (group.kind, group.frame_id, group.names) == (group.POSE, "base", ["x", "y", "z", "qx", "qy", "qz", "qw"])


def test_a_pose_keeps_its_box_speed_and_turn_rate(tmp_path):
    limits = {"min": [0.2, -0.1, 0.0], "max": [0.5, 0.1, 0.4], "max_speed": 0.2, "max_turn_rate": 0.5}
    rig = with_pose(tmp_path, lambda seconds: 2 * np.sin(seconds * np.arange(1, 7)), **limits).run(6)

    positions, rotations = targets(rig)
    assert ((positions >= limits["min"]) & (positions <= limits["max"])).all()
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).max() == pytest.approx(0.002)
    assert 0.0049 < (rotations[1:] * rotations[:-1].inv()).magnitude().max() <= 0.005 + 1e-9


def test_a_pose_that_does_not_follow_is_taken_back_to_the_robot(tmp_path):
    rig = with_pose(tmp_path, lambda _: [0.6, 0, 0, 0, 0, 3.0], max_speed=0.2).run(0.3)
    stuck = rig.sensors["/tool"](0).pose
    rig.sensors["/tool"] = lambda time: make(POSE, header=header(time, "base"), pose=stuck)

    assert "actions.extra does not follow: its position" in rig.run(4).status.message
    positions, _ = targets(rig)
    assert positions[:, 0].max() < 0.5 and positions[-1, 0] == pytest.approx(stuck.position.x, abs=0.01)
    assert np.abs(np.diff(positions, axis=0)).max() <= 0.002 + 1e-9


def test_numbers_that_are_no_rotation_stop_the_robot(tmp_path):
    rig = with_pose(tmp_path, lambda _: 0.0, "xyz_rot6d", 9).run(0.5)

    assert "no valid rotation" in rig.status.message
    assert not rig.world.output["/target"]
