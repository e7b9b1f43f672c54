"""The tests' trajectory controller does what ros2_control's does, so that it shows the faults of a careless sender."""

import pytest

from support.controller import TrajectoryController
from tt_policy_nodes.messages.codec import SECOND, duration, header, make

PERIOD, T0 = SECOND // 100, 100 * SECOND


def line(stamp, start=0.0, first=0.0):
    """1 rad/s for a second, from `start` at the time `first`, and then to rest."""
    knots = [(first, start, 1.0), (first + 1, start + 1, 1.0), (first + 2, start + 1.5, 0.0)]
    points = [{"positions": [x], "velocities": [v], "time_from_start": duration(t * SECOND)} for t, x, v in knots]
    return make("trajectory_msgs/msg/JointTrajectory", header=header(stamp), joint_names=["a"], points=points)


def cycles(controller, first, count):
    return [controller.cycle(T0 + n * PERIOD, controller.command)[0] for n in range(first, first + count)]


@pytest.mark.parametrize(("rules", "ahead"), [("humble", 0.0), ("jazzy", 0.01)])
def test_a_late_message_is_joined_in_its_middle_in_one_cycle(rules, ahead):
    controller = TrajectoryController(["a"], [0.0], PERIOD, rules)
    controller.receive(line(T0 - SECOND // 2), T0)

    assert cycles(controller, 0, 2) == pytest.approx([0.5 + ahead, 0.51 + ahead])
    state = controller.state(T0 + PERIOD)
    assert (state.reference.positions[0], state.reference.velocities[0]) == pytest.approx((0.51, 1.0))


@pytest.mark.parametrize(("rules", "first_step"), [("humble", 0.0), ("jazzy", 0.02)])
def test_a_future_point_is_approached_from_the_last_command_one_cycle_off(rules, first_step):
    controller = TrajectoryController(["a"], [0.0], PERIOD, rules)
    controller.receive(line(T0), T0)
    last = cycles(controller, 0, 10)[-1]
    controller.receive(line(0, last + 0.5, 0.5), T0 + 10 * PERIOD)

    assert cycles(controller, 10, 1)[0] - last == pytest.approx(first_step, abs=1e-4)


@pytest.mark.parametrize(("rules", "reached"), [("humble", 0.2), ("jazzy", 0.11)])
def test_scaling_slows_only_the_cursor_which_each_message_resets(rules, reached):
    controller = TrajectoryController(["a"], [0.0], PERIOD, rules)
    controller.scaling = 0.5
    controller.receive(line(T0), T0)
    assert cycles(controller, 0, 21)[-1] == pytest.approx(reached)

    controller.receive(line(T0), T0 + 21 * PERIOD)
    assert cycles(controller, 21, 1)[0] >= 0.21 - 1e-9


def test_messages_are_dropped_when_over_when_overtaken_and_while_inactive():
    controller = TrajectoryController(["a"], [0.3], PERIOD, "humble")
    controller.receive(line(T0 - 3 * SECOND), T0)
    assert cycles(controller, 0, 1) == [0.3]

    controller.switch(False)
    controller.receive(line(T0), T0)
    controller.switch(True)
    assert cycles(controller, 1, 1) == [0.3]

    controller.receive(line(0, 5.0), T0)
    controller.receive(line(0, 1.0), T0)
    assert cycles(controller, 2, 1) == [1.0]
