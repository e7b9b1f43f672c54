"""A model of `joint_trajectory_controller` with `interpolate_from_desired_state`, and otherwise Jazzy's defaults."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import BPoly

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds


class TrajectoryController:
    def __init__(self, joints: Sequence[str], positions: np.ndarray) -> None:
        self._joints = list(joints)
        self._spline: BPoly | None = None  # in seconds from the trajectory's arrival
        self._arrival, self._last = 0, positions
        self.end = 0  # of the running trajectory

    def command(self, time: int, derivative: int = 0) -> np.ndarray:
        if self._spline is None or time >= self.end:
            return np.zeros_like(self._last) if derivative else self._last
        return self._spline((time - self._arrival) / SECOND, derivative)

    def follow(self, trajectory: Message, now: int) -> None:
        """Forget the running trajectory for this one, or raise InputError and go on as before."""
        if sorted(trajectory.joint_names) != sorted(self._joints):
            raise InputError(f"Its joints are {list(trajectory.joint_names)}, and the controller's {self._joints}.")
        if not trajectory.points:
            raise InputError("It has no points.")
        stamp = nanoseconds(trajectory.header.stamp)
        times = [(stamp or now) + nanoseconds(point.time_from_start) - now for point in trajectory.points]
        if (np.diff(times) <= 0).any():
            raise InputError("The times of its points do not rise.")
        if times[-1] < 0:
            raise InputError(f"It ended {-times[-1] / SECOND:.3f} s ago.")
        order = [trajectory.joint_names.index(joint) for joint in self._joints]
        knots = [_derivatives(point, order) for point in trajectory.points]
        if np.abs(trajectory.points[-1].velocities).max(initial=0) > np.finfo(np.float32).eps:
            raise InputError("Its last point is not at rest.")

        if times[0] > 0:  # otherwise the command steps onto the new curve
            times.insert(0, 0)
            knots.insert(0, [self.command(now, derivative) for derivative in range(len(knots[0]))])
        self._spline = BPoly.from_derivatives(np.divide(times, SECOND), knots) if len(knots) > 1 else None
        self._arrival, self._last, self.end = now, knots[-1][0], now + times[-1]


def _derivatives(point: Message, order: list[int]) -> list[np.ndarray]:
    """Positions alone make straight lines, velocities cubics, and accelerations quintics."""
    if len(point.effort):
        raise InputError("It has efforts, and the joints take positions.")
    fields = [point.positions, point.velocities, point.accelerations]
    while len(fields) > 1 and not len(fields[-1]):
        fields.pop()
    if any(len(field) != len(order) for field in fields):
        raise InputError("A point does not have one value for each joint.")
    if not np.isfinite(fields).all():  # the real controller would pass these on
        raise InputError("A point is not finite.")
    return [field[order] for field in fields]
