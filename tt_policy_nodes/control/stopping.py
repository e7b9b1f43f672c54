"""Curves that end at rest, within the limits. Times are integer nanoseconds."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.control.curve import SECOND, SMOOTHSTEP_PEAK, Curve, chained, still
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.smoothing import smoothed
from tt_policy_nodes.rotations import aligned

BRAKING_TIME = 0.1  # seconds, unless a limit on acceleration asks for more
_SHORTEST = 0.001  # seconds
_GLIDE_SPEED = 1.0  # the fastest of a move that the policy did not ask for
_OVERSHOOT = 4 / 27  # a cubic that returns to its start overshoots by this * speed * time
SAFE_MEAN_SPEED = 0.45  # of the limit: a cubic to rest this slow keeps the limit, from any velocity within it


def braked(running: Curve, time: int, limits: Limits, step: float, goal: np.ndarray | None = None) -> Curve:
    """Leave `running` at `time` and come to rest. Then glide to `goal`, in the columns where that is not NaN."""
    position, velocity = running.at(time)
    seconds = max(limits.braking_time(np.abs(velocity)), _within_room(position, velocity, limits, 0.5))
    if goal is not None and not velocity.any():
        seconds = _SHORTEST
    rest = np.clip(
        position + velocity * seconds / 2, np.minimum(limits.low, position), np.maximum(limits.high, position)
    )
    curve = Curve(
        np.array([time, time + round(seconds * SECOND)]),
        np.array([position, rest]),
        "cubic",
        np.array([velocity, np.zeros_like(velocity)]),
    )
    if goal is not None:
        goal = np.where(np.isnan(goal), rest, np.clip(goal, limits.low, limits.high))
        curve = chained(curve, still(int(curve.times[-1]) + glide_time(np.abs(goal - rest), limits) + 1, goal))
    if not limits.has_dynamics:
        return curve
    # If there is no faster way to stop, the running curve is one: it ends at rest.
    return smoothed(curve, running, limits, step) or running.between(time, max(int(running.times[-1]), time + 1))


def ramp_to_zero(running: Curve, time: int, limits: Limits, step: float) -> Curve:
    """For a velocity. `limits` are those of the value itself."""
    value = running.at(time)[0]
    length = max(round(float((np.abs(value) / limits.speed).max()) * SECOND), 1)
    zero = np.zeros((2, len(value)))
    line = Curve(np.array([time, time + length]), np.array([value, zero[0]]), "lines", zero)
    curve = smoothed(line, running, limits, step) if limits.has_dynamics else None
    # The smoothed curve ends near zero, and a base must get exactly that.
    return line if curve is None else chained(curve, still(int(curve.times[-1] + step), zero[0]))


def pose_glide(start: np.ndarray, goal: np.ndarray, time: int, limits: Limits) -> Curve:
    goal = np.clip(aligned(goal[None], start)[0], limits.low, limits.high)
    travel, turn = np.linalg.norm(goal[:3] - start[:3]), 2 * np.arccos(min(goal[3:] @ start[3:], 1.0))
    seconds = max(travel / min(limits.speed[0], _GLIDE_SPEED / 4), turn / min(limits.speed[3], _GLIDE_SPEED))
    return chained(still(time, start), still(time + round(SMOOTHSTEP_PEAK * seconds * SECOND) + 1, goal))


def glide_time(distance: np.ndarray, limits: Limits) -> int:
    """What a cubic from rest to rest needs."""
    by_speed = SMOOTHSTEP_PEAK * distance / np.minimum(limits.speed, _GLIDE_SPEED)
    return round(float(np.maximum(by_speed, np.sqrt(6 * distance / limits.acceleration)).max()) * SECOND)


def approach(position: np.ndarray, velocity: np.ndarray, others: np.ndarray, limits: Limits) -> tuple[np.ndarray, int]:
    """A point of rest and the time to it, for a controller that finds its own way there.

    It is thought to be at `position`, and keeps its speed limit even if it is at one of the rows of `others`.
    """
    if braking := limits.braking_time(np.abs(velocity)):
        seconds, goal = 2 * braking, position + velocity * braking
    else:
        seconds, goal = _within_room(position, velocity, limits, _OVERSHOOT), position
    goal = np.clip(goal, limits.low, limits.high)
    distance = np.abs(np.vstack([position, others]) - goal).max(axis=0)
    speed = np.minimum(limits.speed, np.maximum(np.abs(velocity), _GLIDE_SPEED))
    needed = np.maximum(distance / (SAFE_MEAN_SPEED * speed), np.sqrt(6 * distance / limits.acceleration))
    return goal, round(max(seconds, float(needed.max())) * SECOND)


def _within_room(position: np.ndarray, velocity: np.ndarray, limits: Limits, share: float) -> float:
    """BRAKING_TIME, or less if travelling `share` * speed * time would pass a position limit."""
    room = np.where(velocity > 0, limits.high - position, position - limits.low)
    moving = np.abs(velocity) > 1e-9
    return max(float((room[moving] / (share * np.abs(velocity[moving]))).min(initial=BRAKING_TIME)), _SHORTEST)
