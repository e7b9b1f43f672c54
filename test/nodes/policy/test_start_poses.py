import math

import numpy as np
import pytest
import yaml

from support.closed_loop import Loop
from support.datasets import write_dataset
from support.host import Device
from support.policy import ARM, STREAM, Rig, embodiment, key, robot_with, urdf
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import header, make
from tt_policy_nodes.nodes.tasks import TaskGoal
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey

HOME = {"joints": {"shoulder": 0.9, "elbow": -0.45}}
GRIPPER = {"grip": {"joints": ["finger"], "gripper_action": "/gripper"}}
RANGE = np.full(2, -90.0), np.full(2, 90.0)


def idle(folder, route="stream", pose=HOME, robot=(), **more):
    robot = {"start_poses": {"home": pose}, **dict(robot)}
    return Loop(folder, route, robot=robot, autostart=False, instruction="", period=0.01, **more).run(0.2)


def start(loop):
    return loop.world.host.start_task(TaskGoal("wave", start_pose="home"))


def first_observation(loop, seconds=8):
    assert loop.until(lambda: loop.policy.calls, seconds), loop.said
    return loop.policy.calls[0].state["arm"][0]


@pytest.mark.parametrize(("route", "join"), [("jazzy", "rtc"), ("unwatched", "rtc"), ("stream", "stop_and_go")])
def test_the_policy_starts_once_the_arm_has_gone_straight_to_the_pose(tmp_path, route, join):
    loop = idle(tmp_path, route, join=join, arm={"max_speed": [0.7, 5.0]})
    loop.lag = 0.05
    task = start(loop)
    assert loop.run(1).is_moving and task.state == loop.state == "approaching"

    assert first_observation(loop) == pytest.approx([0.9, -0.45], abs=1e-3)

    way = np.array(loop.commands)
    assert way[:, 1] == pytest.approx(-way[:, 0] / 2, abs=1e-3) and loop.speeds()[:, 0].max() <= 0.7
    assert loop.run(0.5).is_moving and task.state == "running" and "Holding" not in loop.said


def test_the_way_keeps_the_limits_on_acceleration_and_the_ease_in_speed(tmp_path):
    loop = idle(tmp_path, arm={"max_acceleration": 0.4, "max_jerk": 2.0}, ease_in_speed=0.5)
    start(loop)
    assert first_observation(loop) == pytest.approx([0.9, -0.45], abs=1e-3)
    assert loop.speeds().max() <= 0.5 and np.abs(np.diff(loop.commands, 2, axis=0)).max() / 0.01**2 <= 0.4 * 1.001


def test_a_long_way_is_gone_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("tt_policy_nodes.control.straight_way._LONGEST", 1.0)
    loop = idle(tmp_path, "jazzy")
    start(loop)
    assert first_observation(loop) == pytest.approx([0.9, -0.45], abs=1e-3) and len(loop.sent) == 3


def test_a_joint_that_is_left_out_stays_and_a_continuous_one_goes_the_short_way(tmp_path):
    loop = idle(tmp_path, pose={"joints": {"shoulder": -3.0}}, start=(3.0, 0.3))
    description = urdf(dict.fromkeys(ARM, (-1, 1, 2))).data.replace("revolute", "continuous")
    loop.world.send("/robot_description", make("std_msgs/msg/String", data=description))
    start(loop)
    first_observation(loop)
    assert loop.positions == pytest.approx([math.tau - 3.0, 0.3], abs=1e-3)


@pytest.mark.parametrize(("value", "is_continuous"), [(45, False), (-1e300, False), (90, True)])
def test_a_pose_in_other_units_is_refused_where_no_limit_shows_it(tmp_path, value, is_continuous):
    loop = idle(tmp_path, pose={"joints": {"elbow": value}})
    if is_continuous:
        description = urdf(dict.fromkeys(ARM, (-1, 1, 2))).data.replace("revolute", "continuous")
        loop.world.send("/robot_description", make("std_msgs/msg/String", data=description))
    task = start(loop.run(0.02))
    assert (
        task.reason == "refused" and f"elbow at {value:.4g}, far outside the training range of -3 to 3" in task.message
    )
    assert not loop.run(0.1).sent


def test_without_check_state_range_a_far_pose_only_warns(tmp_path):
    loop = idle(tmp_path, pose={"joints": {"elbow": 10}}, check_state_range=False)
    assert start(loop).state == "approaching" and any("far outside" in text for _, text in loop.world.log)


def test_the_way_goes_on_after_a_hold(tmp_path):
    loop = idle(tmp_path, "jazzy")
    task = start(loop)
    loop.run(0.4).lost.add("/front")
    assert not loop.run(0.9).is_moving and task.state == "holding"
    loop.lost.clear()
    assert first_observation(loop) == pytest.approx([0.9, -0.45], abs=1e-3) and loop.speeds().max() <= 1.0


def test_an_arm_that_stops_short_is_a_fault_and_the_policy_never_starts(tmp_path):
    loop = idle(tmp_path, pose={"joints": {"elbow": 0.15}})  # too near for a following error
    loop.blocked = {1}
    task = start(loop)
    assert loop.until(lambda: task.reason, 4)
    assert task.reason == "fault" and "elbow stays 0.15" in task.message and task.elapsed > 1
    assert not loop.policy.calls


@pytest.mark.parametrize("settings", [{"dry_run": True}, {"device": Device(has_values=False)}])
def test_nothing_moves_in_a_dry_run_or_on_the_mock_card(tmp_path, settings):
    rig = Rig(tmp_path, robot_with(start_poses={"home": HOME}), autostart=False, **settings).run(0.2)
    task = start(rig)
    assert not rig.run(0.5).world.messages(STREAM) and task.state == "running"


def test_a_pose_a_gripper_and_a_base_go_to_their_places(tmp_path):
    tool, half = {"pose": "xyz_quat_xyzw", "frame": "base"}, math.sqrt(0.5)
    robot = robot_with(
        state={"tool": {"topic": "/tool", **tool}},
        actions={"tool": {"pose_topic": "/goal"}, "base": {"twist": ["linear_x"], "twist_topic": "/base"}, **GRIPPER},
        start_poses={"home": {"actions": {"tool": [0.2, 0, 0, 0, 0, -0.71, -0.71], "grip": 0.04}}},
    )
    model = embodiment({"tool": key(7)}, {"tool": key(7), "grip": key(1), "base": key(1)})
    rig = Rig(tmp_path, robot, model, lambda *_: {}, autostart=False, instruction="")
    goals = rig.world.output["/goal"]
    rig.sensors["/tool"] = lambda time: make(
        "geometry_msgs/msg/PoseStamped", header=header(time, "base"), pose=goals[-1][1].pose if goals else {}
    )
    task = start(rig.run(0.2))
    rig.run(4.3)

    pose = goals[-1][1].pose
    assert task.state == "approaching"
    assert (pose.position.x, pose.orientation.z, pose.orientation.w) == pytest.approx((0.2, half, half), abs=1e-4)
    assert [goal["command"]["position"] for _, goal in rig.world.goals["/gripper"]] == [0.04]
    assert not rig.stream()[1].any() and not any(twist.linear.x for twist in rig.world.messages("/base"))


def test_a_gripper_whose_place_is_unknown_must_be_given(tmp_path):
    loop = idle(tmp_path, robot={"actions": GRIPPER}, model=embodiment(actions={"grip": key(1)}))
    assert "must give grip" in start(loop).message


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """In degrees. Its last episode starts nearest to the median, (20, -20)."""
    firsts = np.array([[10, -30], [20, -10], [80, 40], [15, -20], [22, -21]], np.float32)

    def state(episode, length, width):
        return firsts[episode] + np.arange(length, dtype=np.float32)[:, None]

    folder = tmp_path_factory.mktemp("poses") / "cubes"
    return write_dataset(folder, lengths=[3] * 5, cameras=(), names=ARM, state=state)


def in_degrees(folder, pose):
    model = embodiment({"arm": key(2, -90, 90)}, {"arm": key(2, -90, 90)})
    model.is_vector = False
    robot = {"state": {"arm": {"topic": "/joint_states", "unit": "degrees"}}}
    return idle(folder, pose=pose, robot=robot, model=model)


@pytest.mark.parametrize(
    ("more", "degrees"), [({}, [22, -21]), ({"episode": 0}, [10, -30]), ({"joints": {"elbow": 0}}, [22, 0])]
)
def test_a_datasets_first_row_is_a_start_pose(dataset, more, degrees):
    loop = in_degrees(dataset.parent, {"dataset": "cubes", **more})
    start(loop)
    assert first_observation(loop) == pytest.approx(degrees, abs=0.01)


def test_a_datasets_vector_is_cut_as_the_robot_file_says_and_what_it_cannot_move_is_named(dataset):
    whole = Embodiment(
        "test", ("front",), (0,), (0,), 16, {"state": StateKey(2, *RANGE)}, {"action": ActionKey(2, *RANGE)},
        is_vector=True,
    )  # fmt: skip
    robot = robot_with(start_poses={"home": {"dataset": "cubes"}})
    robot["state"] = {name: {"topic": "/joint_states", "joints": [name], "unit": "degrees"} for name in ARM}
    robot["actions"] = {
        "shoulder": {"command_topic": "/speed", "kind": "joint_velocities"},
        "elbow": {"command_topic": STREAM, "max_following_error": 1.0},  # this rig does not follow
    }
    rig = Rig(dataset.parent, robot, whole, autostart=False, instruction="").run(0.2)
    start(rig)
    assert rig.run(1.2).stream()[1][-1] == pytest.approx([math.radians(-21)], abs=1e-3)
    assert "The start pose 'home' does not move shoulder." in [text for _, text in rig.world.log]


def test_a_dataset_that_cannot_be_read_refuses_only_its_own_tasks(dataset):
    loop = in_degrees(dataset.parent, {"dataset": "cubes", "episode": 7})
    assert "has no episode 7" in start(loop).message
    assert loop.world.host.start_task(TaskGoal("wave")).state == "running"


@pytest.mark.parametrize(
    ("pose", "words"),
    [
        ("{}", "start_poses.home needs 'joints', 'actions' or 'dataset'"),
        ("{joints: {elbow: .nan}}", "start_poses.home.joints.elbow is nan"),
        ("{joints: {elbow: 1}, episode: 2}", "needs 'dataset'"),
        ("{joints: {elbwo: 1}}", "Did you mean 'elbow'"),
        ("{actions: {hand: 1}}", "no action whose position is commanded"),
        ("{actions: {arm: 1}}", "Give 2, for shoulder, elbow"),
        ("{actions: {arm: [1, 1]}, joints: {elbow: 1}}", "Keep one"),
    ],
)
def test_a_wrong_start_pose_is_refused_at_load(tmp_path, pose, words):
    robot = robot_with(start_poses={"home": yaml.safe_load(pose)})
    with pytest.raises(ConfigError, match=words):
        Rig(tmp_path, robot)
