"""What joint_trajectory_controller demands of a message, and the commands that it makes of one."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from tt_policy_nodes.messages.codec import SECOND, nanoseconds


def assert_accepted(message, joints, now):
    """The rules of Humble and Jazzy together, at their defaults, and finite values, which neither checks."""
    assert sorted(message.joint_names) == sorted(joints)
    assert message.points
    times = [nanoseconds(point.time_from_start) for point in message.points]
    assert times[0] >= 0
    assert (np.diff(times) > 0).all()
    if stamp := nanoseconds(message.header.stamp):
        assert stamp + times[-1] >= now
    for point in message.points:
        assert len(point.positions) == len(point.velocities) == len(joints)
        assert len(point.accelerations) in (0, len(joints))
        assert not len(point.effort)
        assert np.isfinite([point.positions, point.velocities]).all()
    assert np.abs(message.points[-1].velocities).max() <= np.finfo(np.float32).eps


def is_hold(message):
    return len(message.points) == 1


def played(output, joints, until, period=SECOND // 1000):
    """Times and commands, for [(arrival, message)], of a controller that forgets a trajectory when the next comes and
    approaches a future first point from its last command."""
    times, commands, state = [], [], None
    for (arrival, message), end in zip(output, [*(time for time, _ in output[1:]), until], strict=True):
        assert_accepted(message, joints, arrival)
        start = nanoseconds(message.header.stamp) or arrival
        knots = [
            ((start + nanoseconds(point.time_from_start) - arrival) / SECOND, point.positions, point.velocities)
            for point in message.points
        ]
        if knots[0][0] > 0:
            knots.insert(0, (0.0, *state))
        spline = CubicHermiteSpline(*map(np.array, zip(*knots, strict=True)))
        samples = np.arange(arrival, end, period)
        times.append(samples)
        commands.append(spline(np.minimum((samples - arrival) / SECOND, knots[-1][0])))
        last = min((end - arrival) / SECOND, knots[-1][0])
        state = spline(last), spline(last, 1)
    return np.concatenate(times), np.concatenate(commands)
