"""Rows that take all groups from rest to rest together, each in a straight line. Values are in ROS units."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.rotations import turn_towards

METRES_PER_RADIAN = 0.25  # how a length counts against a setting for angles

# A minimum-jerk motion of length 1 in 1 s has these peaks of speed, acceleration and jerk. The timeline eases it in as
# well, which raises them, so it gets more time.
_PEAKS, _RESERVE = (1.875, 5.774, 60.0), 1.4
_SHORTEST, _LONGEST, _PAUSE = 0.5, 20.0, 0.3  # seconds. The pause at the end lets the robot catch up


def straight_way(
    timeline: Timeline, starts: Mapping[str, np.ndarray], goals: Mapping[str, np.ndarray], speed: float, rate: float
) -> tuple[dict[str, np.ndarray], bool]:
    """`rate` rows a second, and whether they reach the goals: a long way is gone in parts. Velocities are zero."""
    groups, limits = timeline.groups, timeline.limits
    goals = {name: limits[name].nearest_turn(goal, starts[name]) for name, goal in goals.items()}
    eased = [name for name in goals if not groups[name].is_discrete]
    needed = max([_SHORTEST, *(_seconds(groups[it], limits[it], starts[it], goals[it], speed) for it in eased)])
    seconds = min(needed, _LONGEST)
    time = np.minimum(np.arange(math.ceil((seconds + _PAUSE) * rate) + 1) / rate / seconds, 1)
    shares = time**3 * (10 - 15 * time + 6 * time**2) * seconds / needed
    rows = {name: np.tile(goals.get(name, np.zeros(len(it.columns))), (len(time), 1)) for name, it in groups.items()}
    for name in eased:
        start, goal = starts[name], goals[name]
        rows[name] = start + shares[:, None] * (goal - start)
        if groups[name].kind == "pose":
            turn = gaps(groups[name], start, goal)[1]
            rows[name][:, 3:] = [turn_towards(start[3:], goal[3:], share * turn) for share in shares]
    return rows, seconds == needed


def gaps(group: Group, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far two places are apart in each column. For a pose, its travel and its turn."""
    if group.kind != "pose":
        return np.abs(second - first)
    return np.array([np.linalg.norm(second[:3] - first[:3]), 2 * np.arccos(min(abs(first[3:] @ second[3:]), 1.0))])


def _seconds(group: Group, limits: Limits, start: np.ndarray, goal: np.ndarray, speed: float) -> float:
    if group.kind == "pose":
        bounds = [np.minimum(limits.speed[[0, 3]], [speed * METRES_PER_RADIAN, speed])]
    else:
        ours = np.where(limits.sliding, speed * METRES_PER_RADIAN, speed)
        bounds = [np.minimum(limits.speed, ours), limits.acceleration, limits.jerk]
    way = gaps(group, start, goal)
    orders = enumerate(zip(_PEAKS, bounds, strict=False), 1)
    return _RESERVE * max(float((peak * way / bound).max()) ** (1 / order) for order, (peak, bound) in orders)
