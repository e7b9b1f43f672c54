"""Whatever the robot does, the command that its controller writes keeps the speed limit, and the node says why."""

import math
from dataclasses import replace

import numpy as np
import pytest

from support.closed_loop import ROUTES, SPEED, STATE, Loop
from support.host import values_of
from support.policy import ARM, STREAM, embodiment, key, urdf, wave
from tt_policy_nodes.messages.codec import SECOND, make
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.nodes.diagnostics import Level

WATCHED, TRAJECTORIES = ROUTES[:2], ROUTES[:3]


def ramp(seconds, call):
    return {"arm": np.outer(seconds, [0.4, 0.0])}


def assert_no_step(loop):
    assert loop.speeds().max() <= SPEED * 1.01


def assert_resumes(loop, seconds=3):
    assert loop.until(lambda: loop.state == "running" and loop.is_moving, seconds), loop.status.message
    assert_no_step(loop.run(0.4))


@pytest.mark.parametrize("route", ROUTES)
def test_a_healthy_lagging_arm_is_never_held_and_plays_each_row_at_its_time(tmp_path, route):
    loop = Loop(tmp_path, route, wave)
    loop.lag, loop.return_delay = 0.2, 0.02

    assert loop.run(3).said.endswith("Running.") and "Holding" not in loop.said
    assert loop.commands[-1] == pytest.approx(wave(np.array([3.0]))["arm"][0], abs=0.012)
    assert_no_step(loop)


@pytest.mark.parametrize("route", ROUTES)
def test_a_blocked_arm_is_held_where_it_is_and_then_only_nudged(tmp_path, route):
    loop = Loop(tmp_path, route, ramp).run(1)
    loop.blocked, stuck = {0}, loop.positions[0]

    assert loop.until(lambda: loop.state == "holding", 1.2)
    assert "does not follow: shoulder" in loop.status.message
    assert max(command[0] for command in loop.run(2).commands) - stuck < 0.4
    assert max(command[0] for command in loop.run(2).commands[-300:]) - stuck < 0.1
    loop.blocked = set()
    assert_resumes(loop)
    assert loop.until(lambda: loop.positions[0] > stuck + 0.5, 3)


@pytest.mark.parametrize("route", ["jazzy", "stream"])
def test_an_arm_that_is_pushed_away_at_rest_gets_a_command_that_glides_to_it(tmp_path, route):
    loop = Loop(tmp_path, route, ramp)
    loop.skew = SECOND // 5
    loop.run(0.8).lost.add("/front")
    loop.run(1).blocked = {0}
    for _ in range(3):
        loop.run(0.02).positions[0] -= 0.08

    assert loop.run(1).commands[-1] == pytest.approx(loop.positions)
    assert_no_step(loop)


@pytest.mark.parametrize("route", ["jazzy", "stream"])
def test_disabling_a_blocked_arm_before_the_supervisor_holds_takes_the_command_back(tmp_path, route):
    loop = Loop(tmp_path, route, ramp).run(1)
    loop.blocked = {0}
    assert loop.run(0.65).state == "running"
    loop.enable(False)

    assert loop.run(0.8).commands[-1] == pytest.approx(loop.positions, abs=1e-6)
    assert_no_step(loop)


def test_a_stream_that_ran_on_after_its_driver_died_resumes_at_the_measured_pose(tmp_path):
    loop = Loop(tmp_path, "stream", ramp).run(1)
    loop.stop_driver()
    loop.run(0.4).enable()  # a second look at one measurement must not make it a new one
    loop.run(0.3).start_driver()

    assert_resumes(loop.run(0.1))


def test_a_limit_in_the_robot_file_replaces_the_default(tmp_path):
    loop = Loop(tmp_path, "stream", ramp, {"max_following_error": 0.02}, auto_resume=False).run(1)
    loop.blocked = {0}

    assert loop.run(0.45).state == "stopped" and "max_following_error is 0.02" in loop.status.message
    assert loop.run(0.7).commands[-1] == pytest.approx(loop.positions, abs=1e-6)


def test_a_gripper_that_holds_an_object_keeps_its_command_through_a_hold(tmp_path):
    robot = {"actions": {"grip": {"joints": "finger", "command_topic": "/grip"}}}
    model = embodiment(actions={"grip": key(1)})
    loop = Loop(tmp_path, script=lambda t, _: {**wave(t), "grip": np.ones((16, 1))}, robot=robot, model=model)
    loop.others["finger"] = 0.2
    assert "Holding" not in loop.run(2).said

    loop.lost.add("/joint_states")
    loop.run(1).lost.clear()
    assert_resumes(loop)
    assert min(message.data[0] for message in loop.world.messages("/grip")[160:]) > 0.99


def test_a_recorded_robot_that_does_not_follow_is_only_reported(tmp_path):
    loop = Loop(tmp_path, "jazzy", ramp, open_loop=True)
    loop.blocked = {0}

    assert (loop.run(2).state, loop.status.level) == ("running", Level.WARN)
    assert "does not follow: shoulder" in loop.status.message and loop.commands[-1][0] > 0.7


@pytest.mark.parametrize(("route", "seconds"), [*((it, 0.5) for it in TRAJECTORIES), ("jazzy", 5.0)])
def test_a_controller_that_is_activated_again_makes_no_step(tmp_path, route, seconds):
    loop = Loop(tmp_path, route).run(1.3)
    loop.controller.switch(False)
    loop.run(seconds).controller.switch(True)

    assert_resumes(loop.run(0.3))
    assert route == "unwatched" or "shoulder, elbow cannot be followed: it is silent" in loop.said


def test_a_forward_controller_that_was_inactive_for_long_makes_no_step(tmp_path):
    loop = Loop(tmp_path, "stream", ramp).run(1)
    loop.controller.switch(False)
    loop.run(3).controller.switch(True)

    assert_resumes(loop)
    assert "does not follow: shoulder" in loop.said


def test_nothing_is_sent_to_a_controller_that_is_inactive_from_the_start(tmp_path):
    loop = Loop(tmp_path)
    loop.controller.switch(False)

    assert not loop.run(1).sent and "Is it active?" in loop.status.message


@pytest.mark.parametrize("join", ["rtc", "stop_and_go"])
def test_speed_scaling_slows_the_motion_and_zero_pauses_it(tmp_path, join):
    loop = Loop(tmp_path, join=join).run(1.1)
    loop.controller.scaling = 0.5
    assert "Speed scaling is at 50 %" in loop.run(2).status.message and "Holding" not in loop.said
    assert loop.speeds(since=1.3).max() <= SPEED / 2 * 1.01

    loop.controller.scaling = 0.0
    assert "is paused" in loop.run(0.5).status.message
    loop.controller.scaling = 1.0
    assert_resumes(loop)


def test_a_controller_that_is_scaled_and_does_not_say_so_is_held(tmp_path):
    loop = Loop(tmp_path)
    state = loop.controller.state
    loop.controller.state = lambda now: replace(state(now), speed_scaling_factor=0.0)
    assert loop.run(1.1).is_moving and "Holding" not in loop.said

    loop.controller.scaling = 0.5
    assert_no_step(loop.run(1.5))
    assert "The controller has left our trajectory" in loop.said


def test_a_state_that_cannot_be_decoded_leaves_the_measured_joints(tmp_path):
    loop = Loop(tmp_path, "unwatched")
    loop.world.offer(STATE, CONTROLLER_STATE)
    loop.world.deliver(STATE, CONTROLLER_STATE, b"\0\1\0\0\0\0")

    assert loop.run(1).is_moving and values_of(loop.status)[f"feedback.{loop.topic}"] == "joints"


@pytest.mark.parametrize("route", TRAJECTORIES)
def test_messages_that_come_late_make_no_step(tmp_path, route):
    loop = Loop(tmp_path, route, period=0.001)
    loop.delay = 0.03

    assert_no_step(loop.run(1.5))
    assert np.abs(np.diff(loop.commands, 2, axis=0)).max() < 0.0003 and "Holding" not in loop.said


@pytest.mark.parametrize("route", WATCHED)
def test_a_controller_that_aborts_is_not_sent_back_to_our_curve(tmp_path, route):
    loop = Loop(tmp_path, route).run(1.3)
    loop.controller.switch(True)

    assert_resumes(loop.run(0.1))
    assert "The controller has left our trajectory: " in loop.said


@pytest.mark.parametrize(("route", "join"), [*((it, "rtc") for it in ROUTES), ("unwatched", "stop_and_go")])
def test_an_arm_that_sagged_while_its_driver_restarted_resumes_from_there(tmp_path, route, join):
    loop = Loop(tmp_path, route, join=join).run(1.2)
    loop.stop_driver()
    loop.run(1.5).positions[0] -= 0.8
    loop.start_driver()

    assert_resumes(loop.run(0.1), 5)
    assert "state.arm (/joint_states) is stale" in loop.said


@pytest.mark.parametrize(("route", "seconds"), [*((it, 5) for it in ROUTES), ("jazzy", -5), ("unwatched", -5)])
def test_a_step_of_the_clock_holds_within_the_limit(tmp_path, route, seconds):
    loop = Loop(tmp_path, route, model=embodiment(rows=40)).run(1.5)
    loop.step_clock(seconds)

    assert loop.until(lambda: not loop.is_moving, 3)
    assert ("the clock has jumped" if seconds > 0 else "The clock went back") in loop.said
    loop.step_clock(-seconds)
    assert_resumes(loop, 5)


@pytest.mark.parametrize("route", TRAJECTORIES)
@pytest.mark.parametrize("skew", [0.2, -0.2])
def test_a_robot_whose_clock_is_off_moves_without_steps(tmp_path, route, skew):
    loop = Loop(tmp_path, route, model=embodiment(rows=24), autostart=False)
    loop.skew = round(skew * SECOND)
    enabled, reply = loop.run(0.3).enable()

    assert enabled and (skew < 0 or "ahead of the node's clock" in reply)
    assert_no_step(loop.run(1.8))
    assert loop.is_moving and "Holding" not in loop.said


def test_a_controller_whose_clock_is_ahead_of_the_joints_stamps_is_seen_from_their_motion(tmp_path):
    loop = Loop(tmp_path, "unwatched", period=0.001)
    cycle = loop.controller.cycle
    loop.controller.cycle = lambda now, measured: cycle(now + SECOND // 10, measured)

    assert_no_step(loop.run(2.5))
    assert loop.is_moving and "does not follow" not in loop.said


def test_an_action_in_degrees_is_not_sent_as_radians(tmp_path):
    state = {"wrist": {"topic": "/joint_states", "joints": "wrist", "unit": "degrees"}}
    robot = {"state": state, "actions": {"target": {"joints": "wrist", "command_topic": "/wrist"}}}
    model = embodiment({"wrist": key(1, -90, 90)}, {"target": key(1, -90, 90)})
    loop = Loop(tmp_path, script=lambda t, _: {**wave(t), "target": np.full((16, 1), 20.0)}, robot=robot, model=model)
    loop.others["wrist"] = 0.0

    assert not loop.run(0.5).sent and not loop.world.output["/wrist"]
    assert "wrist was trained on -90 to 90 in ROS units, which looks like degrees" in loop.status.message


def test_a_gripper_of_0_to_1_is_not_sent_to_a_joint_of_4_cm(tmp_path):
    robot = {"actions": {"grip": {"joints": "finger", "command_topic": "/grip"}}}
    model = embodiment(actions={"grip": key(1, 0, 1)})
    loop = Loop(tmp_path, script=lambda t, _: {**wave(t), "grip": np.full((16, 1), 0.5)}, robot=robot, model=model)
    loop.others["finger"] = 0.02
    loop.world.send("/robot_description", urdf({"finger": (0, 0.04, 1)}))

    assert not loop.run(0.5).sent and not loop.world.output["/grip"]
    assert "finger was trained on 0 to 1 in ROS units, and its limits are 0 to 0.04" in loop.status.message


@pytest.mark.parametrize(("route", "place"), [("unwatched", 1.2), ("stream", 0.1)])
def test_a_second_publisher_of_the_joints_keeps_the_robot_still(tmp_path, route, place):
    loop = Loop(tmp_path, route, start=(place, place), autostart=False)
    loop.impostor = [0.0, 0.0]
    enabled, reply = loop.run(0.5).enable()
    assert not enabled and f"is reported both at 0 and at {place}. Is there a second publisher?" in reply
    assert not loop.sent


@pytest.mark.parametrize("route", ["jazzy", "unwatched", "stream"])
def test_a_second_publisher_that_starts_later_holds_the_robot(tmp_path, route):
    loop = Loop(tmp_path, route, lambda t, _: {"arm": wave(t)["arm"] + 1.2}, start=(1.2, 1.2)).run(1)
    loop.impostor = [0.0, 0.0]

    assert "second publisher" in loop.run(1).status.message and not loop.is_moving
    loop.impostor = None
    assert_resumes(loop)


@pytest.mark.parametrize("route", ["jazzy", "stream"])
@pytest.mark.parametrize("described", [True, False])
def test_a_continuous_joint_goes_on_past_pi(tmp_path, route, described):
    def relative(seconds, call):
        return {"arm": loop.policy.calls[-1].state["arm"][-1] + np.outer(seconds - seconds[0], [0.5, 0])}

    turn = {"arm": key(2, -math.pi, math.pi)}
    loop = Loop(tmp_path, route, relative, model=embodiment(turn, turn), start=(2.8, 0.0))
    loop.wraps = True
    if described:
        endless = urdf(dict.fromkeys(ARM, (0, 0, 2))).data.replace("revolute", "continuous")
        loop.world.send("/robot_description", make("std_msgs/msg/String", data=endless))

    assert loop.run(2.2).commands[-1][0] > 3.4 and "Holding" not in loop.said
    assert np.diff(loop.commands, axis=0)[:, 0].min() > -1e-3


@pytest.mark.parametrize(("route", "how"), [*((it, "exit") for it in ROUTES), ("jazzy", "disable")])
def test_a_lost_hold_is_sent_again_until_it_is_seen(tmp_path, route, how):
    loop = Loop(tmp_path, route, ramp, model=embodiment(rows=60)).run(1.5)
    losses, place = [True], loop.commands[-1][0]
    loop.loses = lambda message: losses and losses.pop()
    loop.enable(False) if how == "disable" else loop.node.close()

    sent = len(loop.run(1.2).sent)
    assert len(loop.run(0.5).sent) == sent and not losses
    assert not loop.is_moving and abs(loop.commands[-1][0] - place) < 0.1
    assert_no_step(loop)


@pytest.mark.parametrize(
    ("shade", "words", "remedy", "state"),
    [
        (90, "repeats one frame", "warn", "running"),
        (3, "is black", "warn", "running"),
        (90, "repeats", "hold", "holding"),
    ],
)
def test_a_blind_camera_is_named(tmp_path, shade, words, remedy, state):
    camera = {"topic": "/front", "size": [8, 6], **({"when_blind": remedy} if remedy == "hold" else {})}
    loop = Loop(tmp_path, "stream", robot={"cameras": {"front": camera}}).run(0.4)
    loop.frame = np.full((6, 8, 3), shade, np.uint8)

    assert (loop.run(1.3).state, loop.status.level) == (state, Level.WARN if remedy == "warn" else Level.ERROR)
    assert f"cameras.front (/front) {words}" in loop.status.message
    loop.frame = None
    assert_resumes(loop)
    assert loop.status.message == "Running."


def noisy(seconds, call):
    return {"arm": wave(seconds)["arm"] + np.random.default_rng(call).normal(0, 0.01, (len(seconds), 2))}


@pytest.mark.parametrize(("route", "source"), [("humble", "robot"), ("jazzy", "moveit"), ("stream", "robot")])
def test_limits_on_acceleration_and_jerk_hold_from_the_start_to_the_stop(tmp_path, route, source):
    limits = {"max_acceleration": 5, "max_jerk": 100}
    entry = "{has_acceleration_limits: true, max_acceleration: 5, has_jerk_limits: true, max_jerk: 100.0}"
    (tmp_path / "limits.yaml").write_text(f"joint_limits:\n  shoulder: {entry}\n  elbow: {entry}\n")
    given = {"arm": limits} if source == "robot" else {"robot": {"joint_limits": "limits.yaml"}}
    loop = Loop(tmp_path, route, noisy, **given).run(2.5)
    assert loop.commands[-1] == pytest.approx(wave(np.array([2.5]))["arm"][0], abs=0.03)
    loop.enable(False)

    commands = loop.run(1).commands[:: 2 if route == "stream" else 1]
    period = 0.01 if route == "stream" else loop.period / SECOND
    assert np.abs(np.diff(commands, 2, axis=0)).max() / period**2 <= 5 * 1.01
    assert np.abs(np.diff(commands, 3, axis=0)).max() / period**3 <= 100 * 1.01
    assert not loop.is_moving and "Holding" not in loop.said


def test_the_state_is_latched_and_follows_the_diagnostics(tmp_path):
    loop = Loop(tmp_path, "stream").run(0.5)
    loop.lost.add("/front")
    loop.run(0.7).node.close()

    (publisher,) = [it for it in loop.world.host.publishers if it.topic == "/groot_policy/state"]
    assert publisher.qos.transient_local and loop.world.output[STREAM]
    assert [it.data for it in loop.world.messages(publisher.topic)] == ["waiting", "running", "holding", "disabled"]
