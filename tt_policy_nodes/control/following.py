"""Whether a group follows its commands. Times are integer nanoseconds, values in ROS units."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.control.curve import SECOND, Curve
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits

LAG = 3 * SECOND // 10  # by which a healthy joint may trail its command
_TURNING, _SLIDING, _POSE = 0.2, 0.05, 0.1  # the default limits, in rad, m and m
_POSE_TURN = 5.0  # rad for each metre of a pose's limit
_UNMOVED = 0.004  # within this, a joint is where it was
_HAND = re.compile("grip|finger|thumb|hand|jaw|claw|knuckle|effector|eef", re.IGNORECASE)
_BODY = re.compile("arm|base|elbow|head|lift|neck|rail|shoulder|spine|tilt|torso|waist|wrist", re.IGNORECASE)


def may_grip(name: str, joints: tuple[str, ...]) -> np.ndarray:
    """Which of a key's joints may be a gripper's. Those stop at an object, far from their command."""
    is_lone = len(joints) == 1 and not _BODY.search(name)
    return np.array([is_lone or bool(_HAND.search(f"{name} {joint}")) for joint in joints])


def error_limits(group: Group, limits: Limits) -> np.ndarray:
    """The largest following error of each column, infinite where there is none. For a pose, of its travel and turn."""
    given = group.action.max_following_error
    if group.kind == "pose":
        return (given[0] if given else _POSE) * np.array([1, _POSE_TURN])
    if given:
        return np.full(len(group.columns), given)
    exempt = may_grip(group.name, group.columns) | group.is_discrete | (group.kind != "joint_positions")
    return np.where(exempt, np.inf, np.where(limits.sliding, _SLIDING, _TURNING))


@dataclass(frozen=True)
class Deviation:
    """Of the joint, or the part of a pose, that is furthest over its limit."""

    name: str
    columns: slice
    error: float
    limit: float


class FollowingError:
    """How far a measurement is from everything that was commanded in the last LAG, so that lag alone is no error."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._commands: deque[tuple[int, np.ndarray]] = deque(maxlen=2000)

    def add(self, time: int, command: np.ndarray, age: int) -> None:
        """`age` is that of the measurement, which must be held against commands that much older."""
        self._commands.append((time, command))
        while self._commands[0][0] < time - LAG - age:
            self._commands.popleft()

    def clear(self) -> None:
        self._commands.clear()

    def over(self, measured: np.ndarray, limit: np.ndarray) -> Deviation | None:
        if self._group.kind != "pose" and (np.abs(measured - self._commands[-1][1]) <= limit).all():
            return None
        commands = np.array([command for _, command in self._commands])
        names: tuple[str, ...]
        if self._group.kind == "pose":
            names, error = ("its position", "its rotation"), _pose_distance(commands, measured)
        else:
            names, error = self._group.columns, _outside(commands, measured)
        worst = int((error / limit).argmax())
        columns = (slice(3), slice(3, 7))[worst] if self._group.kind == "pose" else slice(worst, worst + 1)
        return Deviation(names[worst], columns, error[worst], limit[worst]) if error[worst] > limit[worst] else None


@dataclass(frozen=True)
class Sighting:
    time: int
    measured: np.ndarray
    command: np.ndarray


def was_displaced(before: Sighting | None, after: Sighting, is_gripper: np.ndarray | bool) -> np.ndarray:
    """In which columns the command cannot be trusted any more, after a time in which the robot was not seen.

    Its driver may have restarted, and would apply the old command whole. The measured position is then the safe one.
    But a servo under load and a gripper on an object rest away from their command, and must not be let go.
    """
    if before is None:
        return np.full(len(after.measured), True)
    offset, was = after.command - after.measured, before.command - before.measured
    is_as_before = np.abs(offset - was) <= _UNMOVED + 0.5 * np.abs(was) * is_gripper
    is_kept = is_as_before & (np.abs(after.measured - before.measured) <= _UNMOVED)
    if after.time - before.time < 2 * LAG:  # too soon for a restart, and the joint may be on its way
        is_kept |= _outside(np.array([before.measured, before.command, after.command]), after.measured) <= _UNMOVED
    return ~is_kept


def earliness(curve: Curve, now: int, measured: np.ndarray, moved: np.ndarray, span: int) -> int:
    """By how long the robot is ahead of `curve`, which no servo can be; else 0. In the last `span` it has `moved`.

    Both are NaN in the columns that tell nothing.
    """
    ahead = np.arange(0, LAG, SECOND // 500)
    places = curve.sample(now + ahead)[0]
    gaps = np.abs(np.nan_to_num(places - measured)).max(axis=1)
    best = int(gaps.argmin())
    travel = places[best] - curve.at(now + int(ahead[best]) - span)[0]
    moves_alike = np.abs(np.nan_to_num(travel - moved)).max() < 0.3 * np.abs(np.nan_to_num(moved)).max()
    return int(ahead[best]) if moves_alike and gaps[best] < 0.1 * gaps[0] else 0


def _outside(rows: np.ndarray, measured: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(rows.min(axis=0) - measured, measured - rows.max(axis=0)), 0)


def _pose_distance(poses: np.ndarray, measured: np.ndarray) -> np.ndarray:
    turn = 2 * np.arccos(min(np.abs(poses[:, 3:] @ measured[3:]).max(), 1.0))
    return np.array([np.linalg.norm(_outside(poses[:, :3], measured[:3])), turn])
