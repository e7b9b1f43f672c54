"""The histories of tracked objects, by tick as in Autoware 0.52 or resampled by their stamps as in later versions."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tt_policy_nodes.planner.geometry import Pose, forward_axes, heading

ROWS = 31
STEP = 100_000_000  # ns between rows
VEHICLE, PEDESTRIAN, BICYCLE = range(3)

_KEPT = 40  # observations of a track; uneven stamps need more than ROWS to reach back to the first row
_MEMORY = 30 * STEP  # how long an absent track is remembered, and how far back a stamp must go to mean a new run
_EULER_STEP = 0.11  # s at most
_FLIP = np.radians(135)  # a larger turn between two samples is the tracker swapping front and back

# The columns of a sample.
_POSITION, _FORWARD, _SIZE = slice(0, 3), slice(3, 6), slice(6, 8)
_KIND, _SPEED, _FORWARD_SPEED, _YAW_RATE, _YAW, _COLUMNS = range(8, 14)


@dataclass(frozen=True, eq=False)
class Objects:
    """The tracked objects of one message, in the map frame."""

    stamp: int  # ns
    ids: Sequence[Hashable]  # all different
    poses: np.ndarray  # [N, 7]: x, y, z, qx, qy, qz, qw
    twists: np.ndarray  # [N, 3]: vx, vy and the yaw rate, in the object's own frame
    sizes: np.ndarray  # [N, 2]: width, length
    kinds: np.ndarray  # [N]: VEHICLE, PEDESTRIAN or BICYCLE
    observations: Sequence[Any] | None = None  # anything of the caller's for each, to get back in a `Selection`

    def samples(self) -> np.ndarray:
        forward = forward_axes(self.poses[:, 3:])
        vx, vy, yaw_rate = self.twists.T
        yaw = heading(forward)
        return np.column_stack(
            [self.poses[:, :3], forward, self.sizes, self.kinds, np.hypot(vx, vy), vx, yaw_rate, yaw]
        )


@dataclass(frozen=True, eq=False)
class Selection:
    """The nearest tracks of the last message. All but the tensor have an item for each used slot."""

    tensor: np.ndarray  # `neighbor_agents_past`
    ids: list[Hashable]
    observations: list[Any]  # the one behind the last row; the later of two that it lies between
    resampled: np.ndarray | None  # [N, 4]: the last row's x, y, yaw and signed speed in the map


class Neighbors:
    """With `max_extrapolation` (s), rows lie 0.1 s apart whenever the messages came. Without it, a row is a tick."""

    def __init__(self, max_extrapolation: float | None = None) -> None:
        self.max_extrapolation = max_extrapolation
        self.clear()

    def clear(self) -> None:
        self._ids: list[Hashable] = []  # those of the last message in its order, then the remembered ones
        self._present = 0
        self._samples = np.zeros((0, _KEPT, _COLUMNS))  # oldest first; a young track repeats its first
        self._stamps = np.zeros((0, _KEPT), np.int64)
        self._observations = np.empty((0, _KEPT), object)
        self._newest: int | None = None

    def update(self, objects: Objects) -> None:
        """Call once a tick, with the latest message."""
        resamples = self.max_extrapolation is not None
        if resamples and self._newest is not None and objects.stamp <= self._newest:
            if self._newest - objects.stamp <= _MEMORY:
                return
            self.clear()

        rows = {track: row for row, track in enumerate(self._ids)}
        before = np.array([rows.pop(track, -1) for track in objects.ids], dtype=int)
        known = before >= 0
        samples = np.repeat(objects.samples()[:, None], _KEPT, axis=1)
        stamps = np.full((len(before), _KEPT), objects.stamp)
        newest = np.fromiter(objects.observations or objects.ids, object, len(before))
        observations = np.repeat(newest[:, None], _KEPT, axis=1)
        samples[known, :-1], stamps[known, :-1] = self._samples[before[known], 1:], self._stamps[before[known], 1:]
        observations[known, :-1] = self._observations[before[known], 1:]

        kept = [row for row in rows.values() if resamples and objects.stamp - self._stamps[row, -1] <= _MEMORY]
        self._ids = [*objects.ids, *(self._ids[row] for row in kept)]
        self._samples = np.concatenate([samples, self._samples[kept]])
        self._stamps = np.concatenate([stamps, self._stamps[kept]])
        self._observations = np.concatenate([observations, self._observations[kept]])
        self._present, self._newest = len(before), objects.stamp

    def release_before(self, stamp: int) -> None:
        """Let go of the observations that no selection from `stamp` on returns, which would burden the collector."""
        self._observations[:, :-1][self._stamps[:, :-1] < stamp] = None

    def tensor(self, ego: Pose, stamp: int, slots: int) -> tuple[np.ndarray, list[Hashable]]:
        """`neighbor_agents_past` for the nearest tracks of the last message, and their ids."""
        selection = self.select(ego, stamp, slots)
        return selection.tensor, selection.ids

    def select(self, ego: Pose, stamp: int, slots: int) -> Selection:
        samples, stamps = self._samples[: self._present], self._stamps[: self._present]
        ages = np.arange(ROWS - 1, -1, -1) * STEP

        def at(tracks: np.ndarray | slice, rows: slice) -> np.ndarray:
            if self.max_extrapolation is None:
                return samples[tracks, -ROWS:][:, rows]
            return _resample(samples[tracks], stamps[tracks], stamp - ages[rows], self.max_extrapolation)

        present = ego.local_points(at(slice(None), slice(-1, None))[:, 0, _POSITION])
        nearest = np.argsort(np.hypot(present[:, 0], present[:, 1]), kind="stable")[:slots]
        history = at(nearest, slice(None))

        tensor = np.zeros((slots, ROWS, 11), np.float32)
        used = tensor[: len(nearest)]
        used[..., 0:4] = poses = ego.local_poses(history[..., _POSITION], history[..., _FORWARD])
        used[..., 4:6] = history[..., _SPEED, None] * poses[..., 2:]
        used[..., 6:8] = history[..., _SIZE]
        used[..., 8:] = history[..., _KIND, None] == np.arange(3)

        ids = [self._ids[row] for row in nearest.tolist()]
        if self.max_extrapolation is None:
            return Selection(tensor, ids, self._observations[nearest, -1].tolist(), None)
        later = np.minimum((stamps[nearest] < stamp).sum(axis=1), _KEPT - 1)
        resampled = history[:, -1, [0, 1, _YAW, _FORWARD_SPEED]]
        return Selection(tensor, ids, self._observations[nearest, later].tolist(), resampled)


def _resample(samples: np.ndarray, stamps: np.ndarray, times: np.ndarray, max_extrapolation: float) -> np.ndarray:
    """Each track's state [tracks, times, columns] at `times`."""
    tracks = np.arange(len(samples))[:, None]
    earlier = (stamps[:, None, :] < times[:, None]).sum(axis=-1)
    low, high = np.maximum(earlier - 1, 0), np.minimum(earlier, _KEPT - 1)
    first, states = samples[tracks, low], samples[tracks, high]
    elapsed, span = times - stamps[tracks, low], stamps[tracks, high] - stamps[tracks, low]

    share = np.where(span > 0, elapsed / np.maximum(span, 1), 1.0)
    states[..., :2] = first[..., :2] + share[..., None] * (states[..., :2] - first[..., :2])
    turn = (states[..., _YAW] - first[..., _YAW] + np.pi) % (2 * np.pi) - np.pi
    share = np.where(np.abs(turn) > _FLIP, share >= 0.5, share)
    yaw = first[..., _YAW] + share * turn
    speed = first[..., _FORWARD_SPEED] + share * (states[..., _FORWARD_SPEED] - first[..., _FORWARD_SPEED])

    # Outside its samples a track moves on at its speed and yaw rate. Long before them it stands at the first.
    seconds = np.where(span > 0, 0.0, np.minimum(elapsed / 1e9, max_extrapolation))
    seconds[seconds < -max_extrapolation] = 0
    steps = np.ceil(np.abs(seconds) / _EULER_STEP)
    for index in range(int(steps.max(initial=0))):
        moving = index < steps
        step = seconds[moving] / steps[moving]
        states[moving, 0] += speed[moving] * np.cos(yaw[moving]) * step
        states[moving, 1] += speed[moving] * np.sin(yaw[moving]) * step
        yaw[moving] += states[moving, _YAW_RATE] * step

    states[..., _FORWARD] = np.stack([np.cos(yaw), np.sin(yaw), np.zeros_like(yaw)], axis=-1)
    states[..., _SPEED], states[..., _FORWARD_SPEED], states[..., _YAW] = np.abs(speed), speed, yaw
    return states
