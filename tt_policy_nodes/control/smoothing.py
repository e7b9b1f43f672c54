"""The motion nearest to a wanted one that keeps limits on acceleration and jerk, as well as on position and speed.

The motion is a cubic B-spline on even knots, which a controller rebuilds exactly from positions and velocities. Its
derivatives lie between the differences of its control points, so each limit is linear and holds between the knots too.
That makes one small quadratic program for each column. It sees the whole chunk, so it brakes early and does not lag.
"""

from __future__ import annotations

import math
from functools import lru_cache

import daqp
import numpy as np

from tt_policy_nodes.control.curve import SECOND, Curve, chained
from tt_policy_nodes.control.limits import Limits

_FINEST_GRID = SECOND // 50
_MOST_KNOTS = 120  # a longer motion gets a coarser grid
_CUTOFF = 2 * math.pi * 2.5  # rad/s: what wiggles faster than this in the rows is taken for noise
_KINK = 2 * math.pi * 3.0  # rad/s, likewise, without a limit that asks for it
_NO_LIMIT = 1e30  # the solver's infinity


def smoothed(wanted: Curve, running: Curve, limits: Limits, step: float) -> Curve | None:
    """It leaves `running` where `wanted` begins, and ends at rest. None if the limits cannot be kept from there."""
    grid, begin = max(round(step), _FINEST_GRID), int(wanted.times[0])
    # Leaving at one of its knots keeps the grid, and then the rest of `running` is always a solution.
    first = int(running.times[(running.times >= begin) & (running.times < begin + grid)].min(initial=begin + grid))
    first = begin if first == begin + grid else first
    position, velocity = running.at(first)
    fastest = np.maximum(np.abs(velocity), np.minimum(wanted.mean_speeds(), limits.speed))
    length = max(int(wanted.times[-1]) - first, 0) + limits.braking_time(fastest) * SECOND
    count = min(math.ceil(length / grid) + 3, _MOST_KNOTS)
    grid = max(grid, math.ceil(length / (count - 3 or 1)))
    times, seconds = first + grid * np.arange(count + 1), grid / SECOND

    bend = running.acceleration(first) * seconds**2
    known = np.array([bend / 3 - velocity * seconds, -bend / 6, bend / 3 + velocity * seconds])
    targets = wanted.sample(times)[0] - position
    most = np.array([limits.speed * seconds, limits.acceleration * seconds**2, limits.jerk * seconds**3])
    program, points = _program(count, seconds), []
    for column, ends in enumerate(zip(limits.low - position, limits.high - position, strict=True)):
        if (solution := program.solve(known[:, column], targets[:, column], *ends, most[:, column])) is None:
            return None
        points.append(solution)
    control = np.array(points).T
    values = np.clip(position + program.knots @ control, limits.low, limits.high)  # against rounding only
    values[0] = position
    spline = Curve(times, values, "cubic", (control[2:] - control[:-2]) / (2 * seconds))
    return spline if first == begin else chained(running.between(begin, first), spline)


def without_kinks(rows: np.ndarray, step: float) -> np.ndarray:
    """Whittaker's smoother, which keeps any parabola and does not lag. `step` is between the rows."""
    return rows[0] + _whittaker(len(rows), step / SECOND) @ (rows - rows[0])  # so that still rows stay exactly so


@lru_cache(maxsize=8)
def _whittaker(count: int, seconds: float) -> np.ndarray:
    jerks = np.diff(np.eye(count), 3, axis=0) / (_KINK * seconds) ** 3
    return np.linalg.inv(np.eye(count) + jerks.T @ jerks)


class _Program:
    """The first three control points follow from the start, and the last three are equal, which is rest."""

    def __init__(self, count: int, seconds: float) -> None:
        points = np.eye(count + 3)
        self.knots = (points[:-2] + 4 * points[1:-1] + points[2:]) / 6
        self._free = np.column_stack([points[:, 3:count], points[:, count:].sum(axis=1)])
        differences = [np.diff(points, order, axis=0)[3 - order : count] for order in (1, 2, 3)]
        cost = self.knots.T @ self.knots + differences[2].T @ differences[2] / (_CUTOFF * seconds) ** 6
        self._hessian = self._free.T @ cost @ self._free
        self._from_known, self._from_targets = self._free.T @ cost[:, :3], (self.knots @ self._free).T
        stacked = np.vstack(differences)
        self._rows, self._row_from_known = stacked @ self._free, stacked[:, :3]
        self._order = np.repeat([0, 1, 2], [len(rows) for rows in differences])

    def solve(
        self, known: np.ndarray, targets: np.ndarray, low: float, high: float, most: np.ndarray
    ) -> np.ndarray | None:
        """All control points. `most` bounds their first, second and third differences."""
        bound, used, free = most[self._order], self._row_from_known @ known, len(self._hessian)
        upper = np.minimum(np.append(np.full(free, high), bound - used), _NO_LIMIT)
        lower = np.maximum(np.append(np.full(free, low), -bound - used), -_NO_LIMIT)
        linear = self._from_known @ known - self._from_targets @ targets
        solution, _, status, _ = daqp.solve(self._hessian, linear, self._rows, upper, lower, primal_tol=1e-9)
        if status != 1 or not np.isfinite(solution).all():
            return None
        return np.concatenate([known, solution, solution[-1:], solution[-1:]])


_program = lru_cache(maxsize=64)(_Program)
