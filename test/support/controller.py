"""Models of ros2_control's controllers, cycle by cycle, and what joint_trajectory_controller demands of a message."""

import math
from bisect import bisect_right

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from tt_policy_nodes.messages.codec import SECOND, header, make, message_class, nanoseconds
from tt_policy_nodes.messages.control import ACTIVITY, CONTROLLER_STATE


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
    """One that the controller approaches by itself. A hold that is spliced onto a known curve has more points."""
    return len(message.points) == 1


class TrajectoryController:
    """joint_trajectory_controller on a position interface, starting each trajectory from its last command.

    Times are on the controller's own clock. `rules` is humble or jazzy: Jazzy commands one cycle ahead of its cursor,
    and has speed scaling.
    """

    def __init__(self, joints, positions, period, rules="jazzy"):
        self.joints, self.period, self.rules = list(joints), period, rules
        self.scaling, self.is_active, self.path_tolerance = 1.0, True, math.inf
        self.command, self._velocity = list(positions), [0.0] * len(positions)
        self._reference, self._waiting = (self.command, self._velocity), None
        self._times = self._knots = self._cursor = self._cycled = None

    def receive(self, message, now):
        """An inactive controller drops it, and of two in one cycle only the later counts."""
        assert_accepted(message, self.joints, 0)
        stamp = nanoseconds(message.header.stamp)
        if self.is_active and not (stamp and stamp + nanoseconds(message.points[-1].time_from_start) < now):
            self._waiting = message

    def switch(self, is_active, positions=None):
        """After a driver's restart, the controller holds the measured `positions`."""
        self.is_active = is_active
        self._hold(self.command if positions is None else list(positions))

    def cycle(self, now, measured):
        elapsed, self._cycled = now - (self._cycled or now), now
        if not self.is_active:
            return self.command
        ahead = self.period if self.rules == "jazzy" else 0
        if self._waiting:
            self._begin(now, now - ahead)
        elif self._times:
            self._cursor = self._cursor + round(elapsed * self.scaling) if self.rules == "jazzy" else now
        if self._times:
            self._reference = self._sample(self._cursor)
            if max(abs(a - b) for a, b in zip(self._reference[0], measured, strict=True)) > self.path_tolerance:
                self._hold(list(measured))
            else:
                self.command, self._velocity = self._sample(self._cursor + ahead) if ahead else self._reference
        return self.command

    def state(self, now):
        point, none = message_class("trajectory_msgs/msg/JointTrajectoryPoint"), np.zeros(0)
        reference = point(*map(np.array, self._reference), none, none, _EMPTY_STATE.reference.time_from_start)
        fields = {"header": header(now), "joint_names": self.joints, "reference": reference}
        scaling = self.scaling if self.rules == "jazzy" else 0.0  # as Humble's message ends, which has no such field
        return type(_EMPTY_STATE)(**{**vars(_EMPTY_STATE), **fields, "speed_scaling_factor": scaling})

    def seconds_left(self, now):
        return (self._times[-1] - now) / SECOND if self._times else 0.0

    def _hold(self, positions):
        self.command, self._velocity = positions, [0.0] * len(positions)
        self._reference, self._waiting, self._times = (self.command, self._velocity), None, None

    def _begin(self, now, anchored):
        message, self._waiting, self._cursor = self._waiting, None, now
        start, order = nanoseconds(message.header.stamp) or now, [message.joint_names.index(it) for it in self.joints]
        self._times = [start + nanoseconds(point.time_from_start) for point in message.points]
        self._knots = [(point.positions[order].tolist(), point.velocities[order].tolist()) for point in message.points]
        if self._times[0] > now:  # otherwise the anchor plays no part, and the command jumps onto the curve
            self._times.insert(0, anchored)
            self._knots.insert(0, (self.command, self._velocity))

    def _sample(self, time):
        later = max(bisect_right(self._times, time), 1)
        if later == len(self._times):
            return self._knots[-1]
        length = self._times[later] - self._times[later - 1]
        part, seconds = max(time - self._times[later - 1], 0) / length, length / SECOND
        positions, velocities = [], []
        for start, first, end, last in zip(*self._knots[later - 1], *self._knots[later], strict=True):
            mean = (end - start) / seconds
            square, cube = 3 * mean - 2 * first - last, first + last - 2 * mean
            positions.append(start + seconds * part * (first + part * (square + part * cube)))
            velocities.append(first + part * (2 * square + 3 * part * cube))
        return positions, velocities


class ForwardController:
    """forward_command_controller: each message is applied whole."""

    def __init__(self, positions):
        self.command, self.is_active = list(positions), True

    def receive(self, message, now):
        assert np.isfinite(message.data).all()
        if self.is_active:
            self.command = message.data.tolist()

    def switch(self, is_active, positions=None):
        self.is_active, self.command = is_active, self.command if positions is None else list(positions)

    def cycle(self, now, measured):
        return self.command


_EMPTY_STATE = make(CONTROLLER_STATE)


def transition_event(is_active):
    """The last of the two that a controller publishes when it is switched."""
    return make("lifecycle_msgs/msg/TransitionEvent", goal_state=_lifecycle_state(is_active))


def activity(**are_active):
    """The controller manager's list, from Jazzy on."""
    states = [{"name": name, "state": _lifecycle_state(is_active)} for name, is_active in are_active.items()]
    return make(ACTIVITY, controllers=states)


def _lifecycle_state(is_active):
    return {"id": 3, "label": "active"} if is_active else {"id": 2, "label": "inactive"}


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
            knots.insert(0, (0.0, *(state or knots[0][1:])))
        spline = CubicHermiteSpline(*map(np.array, zip(*knots, strict=True)))
        samples = np.arange(arrival, end, period)
        times.append(samples)
        commands.append(spline(np.minimum((samples - arrival) / SECOND, knots[-1][0])))
        last = min((end - arrival) / SECOND, knots[-1][0])
        state = spline(last), spline(last, 1)
    return np.concatenate(times), np.concatenate(commands)
