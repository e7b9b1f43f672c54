"""A person takes the robot from the policy, in a closed loop with each kind of controller."""

import numpy as np
import pytest

from support.closed_loop import ROUTES, SPEED, STATE, Loop
from support.policy import ARM, Rig, embodiment, key, robot_with, wave
from support.takeover import TAKEOVER, drive, press
from tt_policy_nodes.messages.codec import make


@pytest.mark.parametrize("route", ROUTES)
def test_the_policy_yields_at_once_and_resumes_from_where_the_arm_is(tmp_path, route):
    loop = Loop(tmp_path, route, auto_resume=False).run(1.0)
    before = len(loop.sent)

    assert loop.world.call(TAKEOVER, True)[0]
    assert len(loop.sent) - before == (route != "stream")  # one hold, before the reply
    sent = len(loop.sent)
    drive(loop, [-0.6, 0.5], 0.6)
    loop.run(0.4)

    assert len(loop.sent) == sent and loop.positions == pytest.approx([-0.6, 0.5])
    assert loop.state == "takeover" and loop.node.enabled and "Holding" not in loop.said

    seconds, calls = loop.elapsed / 1e9, len(loop.policy.calls)
    loop.world.call(TAKEOVER, False)
    assert loop.until(lambda: loop.is_moving, 0.5)
    loop.run(0.6)

    assert loop.state == "running" and "Holding" not in loop.said
    assert loop.speeds(since=seconds).max() <= SPEED * 1.01
    first = loop.policy.calls[calls]
    assert first.overlap is None and first.state["arm"][0] == pytest.approx([-0.6, 0.5])


@pytest.mark.parametrize("route", ["jazzy", "stream"])
def test_an_arm_that_is_led_by_hand_is_no_following_error(tmp_path, route):
    loop = Loop(tmp_path, route).run(0.8)
    press(loop.world, True)
    sent = len(loop.sent)
    loop.controller.switch(False)
    for _ in range(100):
        loop.positions[0] -= 0.008
        loop.cycle()
    loop.run(0.4).controller.switch(True, loop.positions)
    loop.controller.command = list(loop.positions)
    seconds = loop.run(0.1).elapsed / 1e9

    assert len(loop.sent) == sent
    press(loop.world, False)
    loop.run(0.8)
    assert loop.is_moving and "Holding" not in loop.said and loop.speeds(since=seconds + 0.03).max() <= SPEED * 1.01


def test_no_hold_replaces_a_trajectory_that_came_before_the_takeover(tmp_path):
    loop = Loop(tmp_path).run(0.8)
    sent = len(loop.sent)
    drive(loop, [-0.3, 0.2], 0.3, wait=False)
    loop.lost.add(STATE)
    loop.run(0.04).lost.clear()
    loop.run(0.01)  # its first report comes between the last tick and the takeover
    press(loop.world, True)

    assert loop.run(0.5).positions == pytest.approx([-0.3, 0.2]) and len(loop.sent) == sent


def test_a_chunk_from_before_the_end_of_a_takeover_is_never_played(tmp_path):
    def script(seconds, call):
        return {"arm": np.full((len(seconds), 2), goal)}

    goal = 0.0
    rig = Rig(tmp_path, script=script, latency=0.2, replan_interval=0.0).run(0.5)
    goal = 1.0
    calls = len(rig.policy.calls)
    while len(rig.policy.calls) == calls:
        rig.run(1 / 30)
    rig.world.call(TAKEOVER, True)
    rig.run(1 / 30).world.call(TAKEOVER, False)
    goal = -0.1

    values = rig.run(1.0).stream()[1]
    assert values.max() == 0 and values[-1, 0] < 0


def test_a_velocity_gets_one_zero_and_a_gripper_keeps_the_persons_grip(tmp_path):
    robot = robot_with(
        state={"gripper": {"topic": "/joint_states", "joints": ["jaw"]}},
        actions={
            "gripper": {"command_topic": "/jaw", "max_speed": 1.0},
            "base": {"twist": ["linear_x"], "twist_topic": "/cmd_vel", "max_acceleration": 1.0},
        },
    )
    model = embodiment({"gripper": key(1)}, {"gripper": key(1), "base": key(1)})

    def script(seconds, call):
        return {"arm": 0 * wave(seconds)["arm"], "gripper": np.full((16, 1), 0.9), "base": np.full((16, 1), 0.3)}

    rig = Rig(tmp_path, robot, model, script)
    rig.positions["jaw"] = 0.5  # on an object
    twists = len(rig.run(1.0).world.messages("/cmd_vel"))
    press(rig.world, True)
    rig.world.send("/jaw", make("std_msgs/msg/Float64MultiArray", data=[0.8]))
    rig.run(0.5)

    assert [it.linear.x for it in rig.world.messages("/cmd_vel")[twists - 1 :]] == [pytest.approx(0.3, abs=0.05), 0]
    sent = len(rig.stream("/jaw")[1])
    press(rig.world, False)
    assert rig.run(0.5).stream("/jaw")[1][sent:].min() == pytest.approx(0.8, abs=0.001)
    assert not {"/jaw", "/cmd_vel"} & {each.topic for each in rig.world.host.subscriptions}


def test_a_takeover_outlasts_enabling_disabling_and_an_idle_button(tmp_path):
    rig = Rig(tmp_path)
    press(rig.world, False)
    rig.world.call(TAKEOVER, True)
    for enable in (True, False, True):
        press(rig.run(0.3).world, False)
        reply = rig.enable(enable)

    assert reply[0] and "taken over" in reply[1] and not len(rig.run(0.3).stream()[1])
    rig.enable(False)
    assert rig.world.call(TAKEOVER, False) == (True, "Handed back. The policy is not enabled.")
    assert not len(rig.run(0.3).stream()[1])
    rig.enable()
    assert rig.run(0.3).stream()[1].shape[1] == len(ARM)


def test_only_a_button_that_was_pressed_hands_back(tmp_path):
    loop = Loop(tmp_path, "stream", period=0.01).run(0.3)
    press(loop.world, True)
    loop.world.call(TAKEOVER, False)
    loop.world.call(TAKEOVER, True)
    sent = len(loop.sent)
    press(loop.world, False)  # a joystick that has just started
    loop.step_clock(5.0)
    press(loop.world, False)  # or was not heard for a while
    assert len(loop.run(0.3).sent) == sent and loop.state == "takeover"

    loop.step_clock(-5.0)
    press(loop.world, True)
    press(loop.world, False)
    assert loop.run(0.4).is_moving


def test_a_node_that_ends_during_a_takeover_sends_nothing(tmp_path):
    loop = Loop(tmp_path, "unwatched").run(0.6)
    press(loop.world, True)
    sent = len(loop.sent)
    loop.step_clock(-5.0)
    loop.run(0.1).node.close()

    assert len(loop.sent) == sent
