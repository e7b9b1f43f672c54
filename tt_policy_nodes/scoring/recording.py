"""A drive and its plans, read from a bag into arrays. Times are the messages' stamps, in nanoseconds."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.autoware import TRAJECTORY
from tt_policy_nodes.messages.codec import SECOND, Encoded
from tt_policy_nodes.messages.picking import pick
from tt_policy_nodes.planner.geometry import FARTHEST, pose_fault
from tt_policy_nodes.planner.scene.lights import Lamp
from tt_policy_nodes.scoring.measures import HORIZONS
from tt_policy_nodes.scoring.shapes import LABELS, SHAPES, Obstacles, along_and_across

STEP = SECOND // 10
AHEAD = np.arange(1, HORIZONS[-1] * SECOND // STEP + 1) * STEP  # of a plan's stamp: the instants that are judged
LONGEST_GAP = SECOND  # between two messages; what lies in a longer one was not recorded
_ROUNDING = 1000  # ns by which a plan's own times may miss those instants
_THINNEST = 1e-3  # m
_CYLINDER, _POLYGON = SHAPES.index("cylinder"), SHAPES.index("polygon")

_ODOMETRY = ("header", "pose.pose", "twist.twist.linear.x", "twist.twist.linear.y")
_TRAJECTORY = ("header", "points.time_from_start", "points.pose", "points.longitudinal_velocity_mps")
_CANDIDATES = tuple(f"candidate_trajectories.{path}" for path in _TRAJECTORY)
_SIGNALS = (
    "stamp",
    "traffic_light_groups.traffic_light_group_id",
    *(f"traffic_light_groups.elements.{name}" for name in Lamp._fields),
)
_OBJECTS = (
    "header",
    "objects.object_id",  # 0 in an object's row
    "objects.classification",  # 1
    "objects.kinematics.pose_with_covariance.pose",  # 2 to 8
    *(f"objects.kinematics.twist_with_covariance.twist.linear.{axis}" for axis in "xy"),  # 9 and 10
    "objects.shape.type",  # 11
    *(f"objects.shape.footprint.points.{axis}" for axis in "xy"),  # 12
    *(f"objects.shape.dimensions.{axis}" for axis in "xy"),  # 13 and 14
)


@dataclass(frozen=True, eq=False)
class Odometry:
    stamps: np.ndarray
    poses: np.ndarray  # [N, 3]; the yaw does not wrap
    velocities: np.ndarray  # [N, 2] in the map

    def at(self, times: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """The poses, or other `values` [N, columns], at any times. They are NaN where nothing was recorded."""
        before = np.searchsorted(self.stamps, times, "right") - 1
        is_bridged = np.append(np.diff(self.stamps) <= LONGEST_GAP, False)
        is_known = (before >= 0) & (is_bridged[before] | (self.stamps[before] == times))
        wanted, known = times - self.stamps[0], self.stamps - self.stamps[0]
        columns = [np.interp(wanted, known, column) for column in (self.poses if values is None else values).T]
        return np.where(is_known[..., None], np.stack(columns, axis=-1), np.nan)


@dataclass(frozen=True, eq=False)
class Plans:
    """At the instants `AHEAD`, and NaN where a plan does not reach. The first candidate is the plan."""

    stamps: np.ndarray
    poses: np.ndarray  # [plans, steps, 3]
    speeds: np.ndarray
    candidates: np.ndarray  # [all candidates, steps, 2]
    owners: np.ndarray  # the plan of each candidate

    @property
    def times(self) -> np.ndarray:
        return self.stamps[:, None] + AHEAD

    def up_to(self, seconds: float) -> Plans:
        """The first candidates end there."""
        is_kept = seconds * SECOND + _ROUNDING >= AHEAD
        poses, speeds = np.where(is_kept[:, None], self.poses, np.nan), np.where(is_kept, self.speeds, np.nan)
        return replace(self, poses=poses, speeds=speeds)


@dataclass(eq=False)
class Signals:
    """The lamps of each traffic light group in time."""

    history: dict[int, list[tuple[int, list[Lamp]]]] = field(default_factory=lambda: defaultdict(list))

    def at(self, group: int, time: int) -> list[Lamp]:
        history = self.history.get(group, [])
        index = bisect_right(history, time, key=lambda entry: entry[0]) - 1
        return history[index][1] if index >= 0 and time - history[index][0] <= LONGEST_GAP else []


class _Sighting(NamedTuple):
    stamp: int
    obstacles: Obstacles
    ambiguous: set[str]  # names of objects that share their UUID, so that they cannot be followed


class Recording:
    """Reads each of `topics`, which are named as the planner's inputs. A message of no use is noted in `problems`."""

    def __init__(self, bag: Bag, topics: Mapping[str, str], plans_bag: Bag, plans_topic: str) -> None:
        self.problems: list[str] = []
        self.frames: dict[str, str] = {}  # by what lies in them
        self.signals = Signals()
        self._motion: list[tuple[int, list[float]]] = []
        self._plans: list[tuple[int, np.ndarray]] = []
        self._sightings: list[_Sighting] = []
        self._names: dict[bytes, str] = {}

        inputs = {"odometry": self._odometry, "tracked_objects": self._objects, "traffic_signals": self._signals}
        readers = {topics[name]: reader for name, reader in inputs.items() if name in topics}
        if plans_bag is bag:
            self._read(bag, readers | {plans_topic: self._plan})
        else:
            self._read(bag, readers)
            self._read(plans_bag, {plans_topic: self._plan})
        for what, found in (("odometry", self._motion), ("plan", self._plans)):
            if not found:
                raise InputError(" ".join([f"No {what} can be used.", *self.problems]))

        self.odometry = _odometry(self._motion)
        self._plans.sort(key=lambda plan: plan[0])
        for history in self.signals.history.values():
            history.sort(key=lambda entry: entry[0])
        self._sightings.sort(key=lambda sighting: sighting.stamp)
        for earlier, later in zip(self._sightings, self._sightings[1:], strict=False):
            _follow(earlier, later)
        self.object_stamps = np.array([sighting.stamp for sighting in self._sightings], np.int64)
        self.obstacles = [sighting.obstacles for sighting in self._sightings]

    def plans(self, start: int) -> Plans | None:
        """Those from a time on."""
        if not (kept := [plan for plan in self._plans if plan[0] >= start]):
            return None
        stamps, candidates = zip(*kept, strict=True)
        first = np.array([each[0] for each in candidates])
        owners = np.repeat(np.arange(len(kept)), list(map(len, candidates)))
        points = np.concatenate([each[..., :2] for each in candidates])
        return Plans(np.array(stamps), first[..., :3], first[..., 3], points, owners)

    def sighting_before(self, times: np.ndarray) -> np.ndarray:
        """The index in `obstacles` that holds for each time, or -1 where no objects were recorded."""
        if not self.obstacles:
            return np.full(times.shape, -1)
        index = np.searchsorted(self.object_stamps, times, "right") - 1
        is_bridged = np.append(np.diff(self.object_stamps) <= LONGEST_GAP, False)
        return np.where((index >= 0) & (is_bridged[index] | (self.object_stamps[index] == times)), index, -1)

    def _read(self, bag: Bag, readers: Mapping[str, Callable[[Encoded], None]]) -> None:
        counts: Counter[str] = Counter()
        causes: dict[str, str] = {}
        for record in bag.records(readers):
            try:
                readers[record.topic](record.message)
            except InputError as error:
                counts[record.topic] += 1
                causes.setdefault(record.topic, str(error))
        self.problems += [
            f"{count} messages on {topic} are left out. {causes[topic]}" for topic, count in counts.items()
        ]

    def _odometry(self, message: Encoded) -> None:
        seconds, fraction, self.frames["the odometry"], *row = pick(message, _ODOMETRY)
        if not (all(abs(value) <= FARTHEST for value in row) and abs(math.hypot(*row[3:7]) - 1) <= 0.1):
            raise InputError(f"The pose {pose_fault(np.array(row[:7])) or 'has a twist that is not finite'}.")
        self._motion.append((seconds * SECOND + fraction, row))

    def _plan(self, message: Encoded) -> None:
        candidates = [pick(message, _TRAJECTORY)] if message.type == TRAJECTORY else pick(message, _CANDIDATES)[0]
        if not candidates:
            raise InputError("It has no candidate.")
        stamps = [seconds * SECOND + fraction for seconds, fraction, _, _ in candidates]
        resampled = [_resampled(each[3], stamp - stamps[0]) for each, stamp in zip(candidates, stamps, strict=True)]
        self._plans.append((stamps[0], np.array(resampled)))
        self.frames["the plans"] = candidates[0][2]

    def _signals(self, message: Encoded) -> None:
        seconds, fraction, groups = pick(message, _SIGNALS)
        for group, lamps in groups:
            self.signals.history[group].append((seconds * SECOND + fraction, [Lamp(*lamp) for lamp in lamps]))

    def _objects(self, message: Encoded) -> None:
        seconds, fraction, self.frames["the objects"], objects = pick(message, _OBJECTS)
        table = np.array([(*row[2:12], *row[13:]) for row in objects]).reshape(-1, 12)
        kinds, sizes = table[:, 9], table[:, 10:]
        sizes[kinds == _CYLINDER, 1] = sizes[kinds == _CYLINDER, 0]
        polygons = {row: np.array(it[12]) for row, it in enumerate(objects) if it[11] == _POLYGON and len(it[12]) > 2}
        for row, points in polygons.items():
            sizes[row] = 2 * np.abs(points).max(axis=0)
        if (fault := pose_fault(table[:, :7])) or not (np.abs(table) <= FARTHEST).all():
            raise InputError(f"An object's pose {fault or 'has a twist or a size that is not finite'}.")

        names = [self._names.get(row[0]) or self._name(*row[:2]) for row in objects]
        shared = {name for name, count in Counter(names).items() if count > 1}
        ambiguous = {row: f"{name} #{row}" for row, name in enumerate(names) if name in shared}
        names = [ambiguous.get(row, name) for row, name in enumerate(names)]
        poses = _planar(table[:, :7])
        rates = np.column_stack([_turned(table[:, 7:9], poses[:, 2]), np.zeros(len(table))])
        obstacles = Obstacles(names, poses, rates, np.maximum(sizes, _THINNEST), kinds == _CYLINDER, polygons)
        self._sightings.append(_Sighting(seconds * SECOND + fraction, obstacles, set(ambiguous.values())))

    def _name(self, uuid: bytes, classes: list[tuple[int, float]]) -> str:
        """By the label that it first had."""
        label, _ = max(classes, key=lambda each: each[1], default=(0, 0))
        self._names[uuid] = f"{LABELS[label] if label < len(LABELS) else 'object'} {uuid.hex()}"
        return self._names[uuid]


def _planar(poses: np.ndarray) -> np.ndarray:
    x, y, _, qx, qy, qz, qw = poses.T
    return np.array([x, y, np.arctan2(2 * (qx * qy + qz * qw), qw * qw + qx * qx - qy * qy - qz * qz)]).T


def _turned(vectors: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    return np.array(along_and_across(vectors, -yaws)).T


def _odometry(motion: list[tuple[int, list[float]]]) -> Odometry:
    recorded = np.array([stamp for stamp, _ in motion])
    if (is_back := np.diff(recorded) < -LONGEST_GAP).any():
        raise InputError(
            f"The odometry's stamps go back after {(recorded[is_back.argmax()] - recorded[0]) / SECOND:.1f} s, so a "
            "plan cannot be matched with one drive. Split the bag there."
        )
    stamps, order = np.unique(recorded, return_index=True)
    table = np.array([row for _, row in motion])[order]
    poses = _planar(table[:, :7])
    poses[:, 2] = np.unwrap(poses[:, 2])
    return Odometry(stamps, poses, _turned(table[:, 7:], poses[:, 2]))


def _resampled(points: list[list[float]], delay: int) -> np.ndarray:
    """x, y, yaw and speed at the instants `AHEAD`."""
    table = np.fromiter(chain.from_iterable(points), float).reshape(-1, 10)
    if (fault := pose_fault(table[:, 2:9])) or not np.isfinite(table[:, 9]).all():
        raise InputError(f"A point {fault or 'has a speed that is not finite'}.")
    times = table[:, 0] * SECOND + table[:, 1] + delay
    is_reached = (times[0] - _ROUNDING <= AHEAD) & (times[-1] + _ROUNDING >= AHEAD) if points else np.zeros(1, bool)
    if not is_reached.any() or (np.diff(times) <= 0).any():
        raise InputError("It has no points whose time_from_start rises, so nothing tells where it is at what time.")
    x, y, yaw = _planar(table[:, 2:9]).T
    yaw = np.unwrap(yaw) if np.ptp(yaw) > np.pi else yaw  # it is slow, and seldom needed
    columns = [np.interp(AHEAD, times, column) for column in (x, y, yaw, table[:, 9])]
    return np.where(is_reached, columns, np.nan).T


def _follow(earlier: _Sighting, later: _Sighting) -> None:
    """An object that is seen again moves straight to that place. The others keep their twist."""
    if not 0 < later.stamp - earlier.stamp <= LONGEST_GAP:
        return
    again = {name: row for row, name in enumerate(later.obstacles.names) if name not in later.ambiguous}
    rows = [row for row, name in enumerate(earlier.obstacles.names) if name in again]
    change = (
        later.obstacles.poses[[again[earlier.obstacles.names[row]] for row in rows]] - earlier.obstacles.poses[rows]
    )
    change[:, 2] = (change[:, 2] + np.pi / 2) % np.pi - np.pi / 2  # a tracker may swap a box's front and back
    earlier.obstacles.rates[rows] = change * SECOND / (later.stamp - earlier.stamp)
