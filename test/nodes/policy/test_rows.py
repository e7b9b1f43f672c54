"""What a checkpoint's rows mean to the robot: their times, steps that add up, and the forms of a rotation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from support.closed_loop import SPEED, Loop
from support.host import START
from support.policy import ARM, CHUNKS, STREAM, Rig, ScriptedPolicy, embodiment, key, robot_with, urdf, wave
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import parse_robot
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND, header, make, nanoseconds
from tt_policy_nodes.messages.images import IMAGE
from tt_policy_nodes.nodes.policy.rows import describe_rows
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.policy.steps import as_steps

FRAMES = {
    "every second": range(0, 32, 2),
    "from 5": range(5, 21),
    "every third from 4": range(4, 40, 3),
    "from -2": range(-2, 16),
    "uneven": (0, 1, 2, 4, 6, 8, 11, 14, 17, 20),
}


def timed(frames, script=wave):
    """A model with rows at these frames, and a script that knows when they are due."""
    model = embodiment(rows=len(frames))
    model.action_frames = tuple(frames)
    return {"model": model, "script": lambda seconds, call: script(seconds[0] + np.array(frames) / 30, call)}


def chunk_rows(chunk):
    """The seconds and the values of the first group's rows, as a subscriber reads them."""
    values = np.reshape(chunk.groups[0].values, (-1, len(chunk.groups[0].names)))
    return (nanoseconds(chunk.header.stamp) - START + np.arange(len(values)) * nanoseconds(chunk.step)) / SECOND, values


@pytest.mark.parametrize("join", ["rtc", "blend"])
@pytest.mark.parametrize("frames", FRAMES.values(), ids=FRAMES)
def test_each_row_is_played_and_published_for_its_own_frame(tmp_path, frames, join):
    rig = Rig(tmp_path, join=join, open_loop=True, **timed(frames)).run(2.5)
    seconds, commands = rig.stream()
    assert_allclose(commands[seconds > 1.5], wave(seconds[seconds > 1.5])["arm"], atol=0.005)  # a frame is 0.03
    seconds, values = chunk_rows(rig.world.messages(CHUNKS)[-1])
    assert_allclose(values, wave(seconds)["arm"], atol=0.005)
    assert seconds[-1] - seconds[0] == pytest.approx((frames[-1] - frames[0]) / 30, abs=1e-6)


@pytest.mark.parametrize(("name", "approach"), [("every second", 2), ("from 5", 0), ("from -2", 1)])
def test_stop_and_go_takes_as_long_as_the_frames_say(tmp_path, name, approach):
    """It takes a row's time to approach row 0, unless that is due later anyway."""
    frames = FRAMES[name]
    script = {"script": lambda *_: {"arm": np.outer(np.array(frames) - max(frames[0], 0), [0.01, 0])}}
    seconds, commands = Rig(tmp_path, join="stop_and_go", open_loop=True, **timed(frames) | script).run(1.2).stream()
    goal = 0.01 * (frames[-1] - max(frames[0], 0))
    reached = seconds[np.argmax(commands[:, 0] > goal - 1e-6)] - seconds[0]
    assert reached == pytest.approx((approach + frames[-1]) / 30, abs=0.011)


def test_the_overlap_counts_the_checkpoints_rows_and_uneven_ones_have_none(tmp_path):
    def overlaps(name):
        calls = (
            Rig(tmp_path, join="rtc", replan_interval=0.19, open_loop=True, **timed(FRAMES[name])).run(1.5).policy.calls
        )
        return calls[-1].overlap and (calls[-1].overlap.elapsed, calls[-1].overlap.frozen)

    assert [overlaps(name) for name in ("every second", "from 5", "uneven")] == [(3, 2), (6, 1), None]


@pytest.mark.parametrize("route", ["jazzy", "stream"])
def test_chunks_that_start_late_and_disagree_are_blended_at_their_first_row(tmp_path, route):
    def script(seconds, call):
        return {"arm": 0.3 * wave(seconds)["arm"] + 0.02 * (call % 2)}

    loop = Loop(tmp_path, route, join="blend", **timed(FRAMES["from 5"], script)).run(2.5)
    assert loop.state == "running" and 0.2 < loop.speeds(since=1).max() < 0.6 < SPEED  # unblended, it reaches 0.9


def stepping(width=2, reach=1.0, span=180.0, name="arm", frames=range(16), pose_format=None):
    state = {"arm": StateKey(width, np.full(width, -span / 2), np.full(width, span / 2))}
    steps = ActionKey(width, np.full(width, -reach), np.full(width, reach), pose_format=pose_format, reference=name)
    actions = {name: as_steps(steps, state, frames, of_tool=bool(pose_format))}
    return Embodiment("test", ("front",), (0,), (0,), len(frames), state, actions, action_frames=tuple(frames))


DEGREES = {"arm": {"topic": "/joint_states", "joints": ARM, "unit": "degrees", "offset": 5}}


@pytest.fixture(autouse=True)
def _steps_are_given_as_they_are(monkeypatch):
    act = ScriptedPolicy.act

    def act_with_steps(self, *arguments, add_steps=True, **more):
        assert add_steps != isinstance(self.embodiment, Embodiment)
        return act(self, *arguments, **more)

    monkeypatch.setattr(ScriptedPolicy, "act", act_with_steps)


@pytest.mark.parametrize("join", ["rtc", "blend", "stop_and_go"])
@pytest.mark.parametrize("route", ["jazzy", "stream"])
def test_steps_move_the_arm_on_from_where_it_is(tmp_path, route, join):
    settings = {"robot": {"state": DEGREES}, "model": stepping(), "start": (1.44, -0.5), "join": join}
    loop = Loop(tmp_path, route, lambda *_: {"arm": np.tile([-0.3, 0], (16, 1))}, **settings)
    loop.lag = 0.03
    commands = np.array(loop.run(2).commands)
    assert loop.state == "running" and commands[:, 1] == pytest.approx(-0.5)
    assert -18 < np.degrees(commands[-1, 0] - 1.44) < -10  # 9 degrees a second, less the start and the lag
    assert loop.speeds().max() < np.radians(20)
    assert join == "stop_and_go" or np.diff(commands[:, 0]).max() < 1e-6  # no seam pulls it back
    assert_allclose(chunk_rows(loop.world.messages(CHUNKS)[0])[1][:, 0], 1.44 - np.radians(0.3) * np.arange(1, 17))


def test_under_rtc_steps_keep_the_frozen_targets_and_do_not_run_away_from_the_arm(tmp_path):
    steps = np.full((16, 2), 0.001)
    rig = Rig(tmp_path, model=stepping(reach=0.02, span=3), script=lambda *_: {"arm": steps}, join="rtc").run(3)
    before, last = (chunk_rows(chunk)[1] for chunk in rig.world.messages(CHUNKS)[-2:])
    overlap = [call.overlap for call in rig.policy.calls][len(rig.world.messages(CHUNKS)) - 1]
    assert_allclose(last[: overlap.frozen], before[overlap.elapsed :][: overlap.frozen])
    assert rig.stream()[1].max() <= 0.016


def test_the_log_and_the_doctor_say_what_is_done_with_unusual_rows():
    model, robot = stepping(frames=range(4, 36, 2)), parse_robot(robot_with(actions={"arm": {"steps": "add"}}))
    assert list(describe_rows(robot, model, action_groups(robot, model))) == [
        "The checkpoint's rows are due from 0.133 to 1.13 s after the observation.",
        "actions.arm has steps for rows, which are added up from the measured state.",
    ]


def test_steps_for_a_velocity_controller_are_not_added_up(tmp_path):
    robot = robot_with(actions={"arm": {"command_topic": STREAM, "kind": "joint_velocities", "scale": 1 / 30}})
    rig = Rig(tmp_path, robot, stepping(reach=0.02, span=3), lambda *_: {"arm": np.full((16, 2), 0.01)}).run(1)
    assert rig.stream()[1][-1] == pytest.approx([0.3, 0.3])


TOOL = {"arm": {"topic": "/tool", "pose": "xyz_rotvec", "frame": "base"}}
TO_STREAM, TO_POSE = {"command_topic": STREAM}, {"pose_topic": "/target"}


def group(model, action, state=DEGREES):
    (name,) = model.actions
    return action_groups(parse_robot(robot_with(state=state) | {"actions": {name: action}}), model)[0]


@pytest.mark.parametrize(
    ("model", "action", "state", "words"),
    [
        (stepping(reach=80), TO_STREAM, DEGREES, "like positions.*'steps: add'.*'steps: none'"),
        (stepping(frames=range(0, 32, 2)), TO_STREAM, DEGREES, "other frames may be missing"),
        (stepping(frames=range(5, 21)), TO_STREAM, DEGREES, "other frames may be missing"),
        (stepping(name="delta"), TO_STREAM | {"joints": ["a", "b"]}, DEGREES, "no state key measures"),
        (stepping(name="delta"), TO_STREAM | {"kind": "other"}, DEGREES, "no state key measures"),
        (stepping(name="delta"), TO_STREAM | {"joints": ARM}, DEGREES, "has other units"),
        (stepping(6, pose_format="xyz_rotvec"), TO_POSE, TOOL, "'steps: tool' or 'steps: base'"),
        (stepping(6), TO_POSE, TOOL, "'steps: tool' or 'steps: base'"),
        (stepping(), TO_STREAM | {"steps": "tool"}, DEGREES, "is for poses"),
        (stepping(), TO_STREAM | {"steps": "add", "kind": "joint_velocities"}, DEGREES, "never added up"),
    ],
)
def test_ambiguous_steps_reach_no_controller(model, action, state, words):
    with pytest.raises(ConfigError, match=words):
        group(model, action, state)


def test_ambiguous_steps_are_not_published_as_positions():
    assert group(stepping(reach=80), {}).kind == "other"


@pytest.mark.parametrize(
    ("model", "action", "wanted"),
    [
        (stepping(reach=80), {"steps": "add"}, [[11, 22], [12, 24]]),
        (stepping(reach=80), {"steps": "none"}, [[-4, -3], [-4, -3]]),
        (stepping(reach=80), {"scale": 10 * np.degrees(1)}, [[10.1, 20.2], [10.2, 20.4]]),
        (stepping(name="delta"), {"joints": ARM[::-1], "unit": "degrees"}, [[21, 12], [22, 14]]),
        (embodiment(), {"steps": "add"}, [[11, 22], [12, 24]]),
    ],
)
def test_the_robot_file_settles_what_steps_mean(model, action, wanted):
    arm = group(model, TO_STREAM | action)
    rows = arm.to_ros(np.array([[1, 2], [1, 2]]))
    assert_allclose(np.degrees(arm.steps.targets(rows, {"arm": np.array([[15, 25]])}) if arm.steps else rows), wanted)


@pytest.mark.parametrize(
    ("frame", "places", "order"), [("tool", [[1, 1, 0], [1, 2, 0]], "ZX"), ("base", [[2, 0, 0], [3, 0, 0]], "zx")]
)
def test_a_poses_steps_are_taken_in_the_stated_frame(frame, places, order):
    tool = group(stepping(6, pose_format="xyz_rotvec"), TO_POSE | {"steps": frame}, TOOL)
    steps = tool.to_ros(np.tile([1, 0, 0, 0.2, 0, 0], (2, 1)))
    poses = tool.steps.targets(steps, {"arm": np.array([[1, 0, 0, 0, 0, np.pi / 2]])})
    assert_allclose(poses[:, :3], places, atol=1e-12)
    assert (Rotation.from_quat(poses[-1, 3:]).inv() * Rotation.from_euler(order, [np.pi / 2, 0.4])).magnitude() < 1e-9


def with_tool(folder, form, low, high, angle, **units):
    """A rig whose tool is turned about x by `angle(seconds)`."""
    trained = key(len(low))
    trained.low, trained.high = np.array(low, float), np.array(high, float)
    robot = robot_with(state={"tool": {"topic": "/tool", "pose": form, **units}})
    rig = Rig(folder, robot, embodiment({"tool": trained}), join="rtc", open_loop=True)

    def sensor(time):
        turn = dict(zip("xyzw", Rotation.from_rotvec([angle(rig.seconds), 0, 0]).as_quat(), strict=True))
        return make("geometry_msgs/msg/PoseStamped", header=header(time), pose={"orientation": turn})

    rig.sensors["/tool"] = sensor
    return rig


@pytest.mark.parametrize(
    ("form", "low", "high", "units", "wanted"),
    [
        ("xyz_rotvec", [-1, -1, -1, 2.5, -1, -1], [1, 1, 1, 3.7, 1, 1], {}, [0, 0, 0, 3.2, 0, 0]),
        ("rpy", [140, -9, -9], [210, 9, 9], {"unit": "degrees"}, [np.degrees(3.2), 0, 0]),
        ("rotvec", [-3.7, -1, -1], [-2.5, 1, 1], {"scale": -1}, [-3.2, 0, 0]),
        ("quat_wxyz", [-0.3, -1, -1, -1], [0.3, -0.9, 1, 1], {}, [-np.cos(1.6), -np.sin(1.6), 0, 0]),
    ],
)
def test_a_tool_that_points_down_reaches_the_network_as_in_training(tmp_path, form, low, high, units, wanted):
    rig = with_tool(tmp_path, form, low, high, lambda _: 3.2, **units).run(0.3)
    assert_allclose(rig.policy.calls[-1].state["tool"], [wanted], atol=1e-9)
    assert rig.states[-1] == "running"  # so the check of the range has passed too


def test_no_chunk_continues_one_that_saw_a_rotation_in_another_form(tmp_path):
    rig = with_tool(tmp_path, "rotvec", [-np.pi] * 3, [np.pi] * 3, lambda seconds: 3 + seconds / 5).run(1.5)
    calls = rig.policy.calls
    wrapped = next(index for index, call in enumerate(calls) if call.state["tool"][0, 0] < 0)
    assert [index for index, call in enumerate(calls) if call.overlap is None] == [0, wrapped]


def test_a_continuous_joint_is_seen_in_the_turn_of_training_and_commanded_in_its_own(tmp_path):
    rig = Rig(tmp_path, script=lambda *_: {"arm": np.tile([0.6, 0], (16, 1))}, open_loop=True)
    rig.positions["shoulder"] = 0.5 + 2 * np.pi
    description = urdf(dict.fromkeys(ARM, (-3, 3, 2)))
    description.data = description.data.replace("revolute", "continuous", 1)
    rig.world.send("/robot_description", description)
    assert rig.run(1).policy.calls[-1].state["arm"][0] == pytest.approx([0.5, 0])
    assert rig.stream()[1][-1] == pytest.approx([0.6 + 2 * np.pi, 0], abs=1e-3)


def test_the_robot_file_states_the_order_of_8uc3(tmp_path):
    rig = Rig(tmp_path, robot_with(cameras={"front": {"topic": "/front", "size": [8, 6], "encoding": "bgr8"}}))
    frame = {"width": 8, "height": 6, "step": 24, "encoding": "8UC3", "data": [30, 100, 200] * 48}
    rig.sensors["/front"] = lambda time: make(IMAGE, header=header(time), **frame)
    assert (rig.run(0.2).policy.calls[0].video["front"] == (200, 100, 30)).all()
