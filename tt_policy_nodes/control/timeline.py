"""Chunks in, one continuous motion within limits out. Times are integer nanoseconds, values in ROS units.

Each chunk becomes a curve that starts at the command of this instant: its rows are placed in time, eased in from
rest, joined to the last command, limited and smoothed, in that order.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.control.curve import SECOND, SMOOTHSTEP_PEAK, Curve, cubic, still
from tt_policy_nodes.control.following import may_grip
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.smoothing import smoothed, without_kinks
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.rotations import aligned, turn_towards, unit

_SHORTEST_EASE = 0.5  # seconds
_METRES_PER_RADIAN = 0.25  # how a pose's travel counts against the ease-in speed
_SHORTEST_FADE = 0.1  # seconds
_FADE_SHARE = 0.35  # the speed at which an offset fades, as a share of the chunk's own top speed


@dataclass(frozen=True)
class Seam:
    """How a new chunk disagreed with the running motion, before anything was done about it."""

    jump: float  # in the column where it is largest
    turn: float  # the change of velocity, likewise


@dataclass(frozen=True)
class _Fade:
    began: int
    offset: np.ndarray
    rate: np.ndarray


class Timeline:
    def __init__(
        self,
        groups: Iterable[Group],
        fps: float,
        blend_time: float,
        ease_speed: float,
        has_kinks: bool = False,
        lead: float = 0.0,
    ) -> None:
        """`fps` is the rate of the rows, and row 0 is due `lead` rows after its observation.

        Real-time chunking `has_kinks`, where a chunk's frozen rows meet its free ones.
        """
        self.groups = {group.name: group for group in groups}
        self.limits: dict[str, Limits] = {name: group.limits for name, group in self.groups.items()}
        self.pace = 1.0  # the share of the training data's speed at which the next chunk is played
        self.step = self._full_step = SECOND / fps  # between the running chunk's rows
        self._blend_time, self._ease_speed, self._has_kinks, self._lead = blend_time, ease_speed, has_kinks, lead

        self.curves: dict[str, Curve] = {}
        self.departure = 0  # when `curves` take over from the ones before
        self.origin = 0  # when row 0 of the running chunk is due
        self.end: int | None = None  # when its last row is; None at rest
        self.seams: dict[str, Seam] = {}  # of the last join
        self.position_hits: Counter[str] = Counter()  # for each group, the rows that a limit changed
        self.speed_hits: Counter[str] = Counter()
        self._started, self._ease_time = 0, 0.0
        self._before: dict[str, Curve] = {}
        self._rest: dict[str, np.ndarray] = {}
        self._fades: dict[str, _Fade] = {}

    def start(
        self, now: int, rows: Mapping[str, np.ndarray], rest: Mapping[str, np.ndarray], approach: bool = False
    ) -> None:
        """Play a chunk from rest. The robot stood still while it was computed, so no row is skipped.

        `rest` holds where each group stands; velocities start from zero and others from their first row. The motion
        blends from there into the chunks as they run, or with `approach` goes to row 0 before the chunk begins.
        """
        self._rest, distance, self.step = {}, 0.0, self._full_step / self.pace
        for name, group in self.groups.items():
            limits = self.limits[name]
            if group.is_velocity:
                self._rest[name] = np.zeros(len(group.columns))
                continue
            self._rest[name] = np.clip(rest.get(name, rows[name][0]), limits.low, limits.high)
            if not group.is_discrete:
                goals = _unwrapped(rows[name], self._rest[name], limits)
                goals = np.clip(goals[:1] if approach else goals, limits.low, limits.high)
                distance = max(distance, _distance(group, self._rest[name], goals))
        shortest = self.step / SECOND if approach else _SHORTEST_EASE
        seconds = SMOOTHSTEP_PEAK * distance / (self._ease_speed * self.pace)
        self._started, self._ease_time = now, min(max(seconds, shortest), 60.0)
        self.curves, self._fades = {}, {}
        lead = round(self._lead * self.step)
        wait = max(round(self._ease_time * SECOND) - max(lead, 0), 0) if approach else 0
        if not self._play(now, now + lead + wait, rows):
            raise InputError("No motion within the limits on acceleration and jerk was found.")
        self._before = {name: still(now, value) for name, value in self._rest.items()}
        if approach:  # smoothing may have made it longer
            self.end = max([self.end or 0, *(int(curve.times[-1]) for curve in self.curves.values())])

    def join(
        self, now: int, observed: int, rows: Mapping[str, np.ndarray], playing: Mapping[str, Curve] | None = None
    ) -> bool:
        """Go over, at the time `now`, to a chunk made from an observation at `observed`.

        `playing` holds what controllers are really doing, where that is known. False, and no change, if all the rows
        are past or the limits leave no way to them.
        """
        origin, kept = max(observed, self._started), (self.curves, self.step)
        self.curves, self.step = {**self.curves, **(playing or {})}, self._full_step / self.pace
        origin += round(self._lead * self.step)
        if self._first_row(now, origin) < _length(rows) and self._play(now, origin, rows):
            return True
        self.curves, self.step = kept
        return False

    def stop(self) -> None:
        self.curves, self.end = {}, None

    def curve_at(self, name: str, time: int) -> Curve:
        return self.curves[name] if time >= self.departure else self._before[name]

    def command(self, name: str, time: int) -> np.ndarray:
        return self._value(name, self.curve_at(name, time), time)

    def _value(self, name: str, curve: Curve, time: int) -> np.ndarray:
        value, _ = curve.at(time)
        if self.groups[name].kind == "pose":
            value = np.append(value[:3], unit(value[3:]))
        low, high = self._bounds(name)
        return np.minimum(np.maximum(value, low), high)  # against rounding only

    def _first_row(self, now: int, origin: int) -> int:
        """The first row at least a quarter step after `now`. A nearer knot would make a small offset a sharp corner."""
        return math.ceil((now - origin) / self.step + 0.25)

    def _play(self, now: int, origin: int, rows: Mapping[str, np.ndarray]) -> bool:
        length = _length(rows)
        indices = np.arange(self._first_row(now, origin), length)
        times = np.append(now, origin + np.round(indices * self.step).astype(np.int64))
        places = np.append((now - origin) / self.step, indices)  # the knots, counted in rows
        self.seams = {}
        curves = {}
        for name, group in self.groups.items():
            if (curve := self._smoothed(group, self._curve(group, times, places, rows[name]))) is None:
                return False
            curves[name] = curve
        self._before, self.curves, self.departure = self.curves, curves, now
        self.origin, self.end = origin, origin + round((length - 1) * self.step)
        return True

    def _smoothed(self, group: Group, curve: Curve) -> Curve | None:
        if not (limits := self._value_limits(group)).has_dynamics:
            return curve
        running = self.curves.get(group.name) or still(int(curve.times[0]), curve.values[0])
        return smoothed(curve, running, limits, self.step)

    def _curve(self, group: Group, times: np.ndarray, places: np.ndarray, rows: np.ndarray) -> Curve:
        name, now, running = group.name, int(times[0]), group.name in self.curves
        start = self._value(name, self.curves[name], now) if running else self._rest[name]
        velocity = self.curves[name].at(now)[1] if running else np.zeros_like(start)
        if group.kind == "pose":
            rows = aligned(rows, start)
        elif group.is_velocity:
            rows = rows * self.pace
        else:
            rows = _unwrapped(rows, start, self.limits[name])
        # Bounded before the join, or a row far beyond a limit would count as an offset and pull the command back.
        bounded = np.clip(rows, *self._bounds(name))
        hits = self.speed_hits if group.kind == "joint_velocities" else self.position_hits
        hits[name] += int((bounded != rows)[max(int(places[1]), 0) :].any(axis=1).sum())
        if running and self._has_kinks and group.is_placed and not group.is_discrete:
            # A gripper's sudden closing is meant.
            is_kept = group.has_joints & may_grip(name, group.columns)
            bounded = np.where(is_kept, bounded, without_kinks(bounded, self._full_step))

        targets = _interpolated(bounded, np.floor(places) if group.is_discrete else places)
        # A chunk whose row 0 is still to come says nothing of the time before it, so the running motion goes on.
        seam = int((places <= -0.25).sum()) if running and self._lead > 0 else 0
        kept = np.array([start, *(self._value(name, self.curves[name], time) for time in times[1 : seam + 1].tolist())])
        if running:
            slope = (targets[seam + 1] - targets[seam]) * SECOND / (times[seam + 1] - times[seam])
            turn = slope - (self.curves[name].at(int(times[seam]))[1] if seam else velocity)
            self.seams[name] = Seam(float(np.abs(targets[seam] - kept[-1]).max()), float(np.abs(turn).max()))
        if group.is_discrete or group.is_velocity:
            targets[places < 0] = start  # these wait while the others approach row 0
        if not group.is_discrete:
            targets = self._eased(group, times, targets)
            targets[seam:] += self._fade(group, kept[-1] - targets[seam], bounded, times[seam:])
        waiting = max(seam, 1)
        targets[:waiting] = kept[:waiting]
        return self._limited(group, times, np.clip(targets, *self._bounds(name)), velocity)

    def _eased(self, group: Group, times: np.ndarray, targets: np.ndarray) -> np.ndarray:
        part = np.clip((times - self._started) / SECOND / self._ease_time, 0, 1)[:, None]
        if part[0] == 1:
            return targets
        rest = self._rest[group.name]
        if group.kind == "pose":
            rest = aligned(rest[None], targets[0])[0]
        return rest + part * part * (3 - 2 * part) * (targets - rest)

    def _fade(self, group: Group, offset: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """What is left of `offset` at each knot.

        The fade is linear: each new chunk restarts it, so an ease-in or an exponential decay would never reach zero.
        It begins half a step late, which softens the corner, and is no slower than an unfinished fade in its direction.
        """
        top_speed = np.abs(np.diff(rows, axis=0)).max(axis=0, initial=1e-12) * SECOND / self.step
        longest = min(_SHORTEST_FADE, self._blend_time) if group.is_velocity else self._blend_time
        size = np.abs(offset)
        rate = np.maximum(np.minimum(_FADE_SHARE * top_speed, size / _SHORTEST_FADE), size / longest)
        if last := self._fades.get(group.name):
            faded = last.rate * (times[0] - last.began) / SECOND
            unfinished = (last.offset * offset > 0) & (np.abs(last.offset) > faded)
            rate = np.where(unfinished, np.maximum(rate, last.rate), rate)
        began = int(times[0] + (times[1] - times[0]) // 2)
        self._fades[group.name] = _Fade(began, offset, rate)
        return np.sign(offset) * np.clip(size - rate * ((times - began) / SECOND)[:, None], 0, size)

    def _value_limits(self, group: Group) -> Limits:
        limits = group.value_limits(self.limits[group.name])
        return limits if group.is_velocity else limits.slowed(self.pace)

    def _bounds(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        limits = self.groups[name].value_limits(self.limits[name])
        return limits.low, limits.high

    def _limited(self, group: Group, times: np.ndarray, targets: np.ndarray, velocity: np.ndarray) -> Curve:
        speed = self._value_limits(group).speed
        if group.action.gripper_action:  # a gripper's goal is a place to go, not a path
            speed = np.full_like(speed, np.inf)
        if group.kind == "pose":
            targets[:, 3:] = unit(targets[:, 3:])
        values = speed_limited(group, times, targets, speed)

        if group.action.trajectory_topic:
            curve = cubic(times, values, velocity)
            # The controller's cubic is faster between knots than on average, by this factor at most.
            if (too_fast := curve.peak_speeds() > speed * (1 + 1e-9)).any():
                values = _rate_limited(times, targets, np.where(too_fast, speed / SMOOTHSTEP_PEAK, speed))
                curve = cubic(times, values, velocity)
        else:
            steps = group.is_discrete and np.isinf(speed).all()
            curve = Curve(times, values, "steps" if steps else "lines", np.zeros_like(values))
        columns = 3 if group.kind == "pose" else None
        changed = (np.abs(values - targets)[:, :columns] > 1e-9).any(axis=1)
        if group.kind == "pose":
            changed |= np.abs(np.sum(values[:, 3:] * targets[:, 3:], axis=1)) < 1 - 1e-9
        self.speed_hits[group.name] += int(changed.sum())
        return curve


def speed_limited(group: Group, times: np.ndarray, targets: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """From the first of `targets`, towards each of the others."""
    if group.kind == "pose":
        return _rate_limited_pose(times, targets, speed[0], speed[3])
    return _rate_limited(times, targets, speed)


def _unwrapped(rows: np.ndarray, start: np.ndarray, limits: Limits) -> np.ndarray:
    """A continuous joint goes the short way to the first row, and from each row to the next."""
    if not limits.continuous.any():
        return rows
    rows = np.where(limits.continuous, np.unwrap(rows, axis=0), rows)
    return rows + (limits.nearest_turn(rows[0], start) - rows[0])


def _length(rows: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(rows.values())))


def _interpolated(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    places = np.clip(places, 0, len(rows) - 1)
    before = places.astype(int)
    after = np.minimum(before + 1, len(rows) - 1)
    return rows[before] + (places - before)[:, None] * (rows[after] - rows[before])


def _distance(group: Group, start: np.ndarray, goals: np.ndarray) -> float:
    if group.kind != "pose":
        return float(np.abs(goals - start).max())
    travel = np.linalg.norm(goals[:, :3] - start[:3], axis=1).max()
    turn = 2 * np.arccos(min(np.abs(goals[:, 3:] @ start[3:]).min(), 1.0))
    return float(max(travel / _METRES_PER_RADIAN, turn))


def _rate_limited(times: np.ndarray, targets: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Each column moves towards its targets no faster than its `speed`."""
    reach = (np.diff(times) / SECOND)[:, None] * speed
    if (np.abs(np.diff(targets, axis=0)) <= reach).all():
        return targets
    values = targets.copy()
    for knot in range(1, len(values)):
        last, most = values[knot - 1], reach[knot - 1]
        values[knot] = np.minimum(np.maximum(targets[knot], last - most), last + most)
    return values


def _rate_limited_pose(times: np.ndarray, targets: np.ndarray, speed: float, turn_rate: float) -> np.ndarray:
    values = targets.copy()
    for knot, seconds in enumerate(np.diff(times) / SECOND, start=1):
        last = values[knot - 1]
        travel = targets[knot, :3] - last[:3]
        if (length := np.linalg.norm(travel)) > speed * seconds:
            values[knot, :3] = last[:3] + travel * (speed * seconds / length)
        # Quaternions are mixed along the chord, which turns fastest in its middle: 4 tan(angle / 4) in a unit of time.
        values[knot, 3:] = turn_towards(last[3:], targets[knot, 3:], 4 * math.atan(turn_rate * seconds / 4))
    return values
