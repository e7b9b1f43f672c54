"""Poses and polylines. All of it is float64, as float32 resolves only 8 mm at a map coordinate of 100 km."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.errors import InputError

FARTHEST = 1e8  # m from the map's origin; beyond every projection of the Earth
SAME_POINT = 1e-6  # m
_QUATERNION_SLACK = 0.1  # how far from 1 its length may be; less is rounding, more is no rotation at all


def pose_fault(values: np.ndarray) -> str | None:
    """Why some row of x, y, z, qx, qy, qz, qw is no pose."""
    if not np.isfinite(values).all():
        return "is not finite"
    if (np.abs(values[..., :3]) > FARTHEST).any():
        return f"is more than {FARTHEST:g} m from the map's origin"
    if (np.abs(np.hypot.reduce(values[..., 3:], axis=-1) - 1) > _QUATERNION_SLACK).any():
        return "has a quaternion that is zero or not of length 1"
    return None


@dataclass(frozen=True, eq=False)
class Pose:
    """A frame in the map: x forward, y left."""

    position: np.ndarray  # [3]
    quaternion: np.ndarray  # x, y, z, w; of length 1

    @classmethod
    def of(cls, values: ArrayLike, name: str = "The pose") -> Pose:
        """From x, y, z, qx, qy, qz, qw."""
        values = np.array(values, dtype=np.float64)
        if fault := pose_fault(values):
            raise InputError(f"{name} {fault}.")
        return cls(values[:3], values[3:] / np.linalg.norm(values[3:]))

    @cached_property
    def rotation(self) -> np.ndarray:
        x, y, z, w = self.quaternion.tolist()
        return 2 * np.array(
            [
                [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
                [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
                [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
            ]
        )

    def moved_forward(self, distance: float) -> Pose:
        return Pose(self.position + distance * self.rotation[:, 0], self.quaternion)

    def local_points(self, points: np.ndarray) -> np.ndarray:
        """x and y in this frame of points [..., 3] in the map."""
        return self._local_vectors(points - self.position)

    def local_poses(self, positions: np.ndarray, forward: np.ndarray) -> np.ndarray:
        """x, y, cos and sin in this frame of poses in the map, given by their positions and x axes."""
        return np.concatenate([self.local_points(positions), unit(self._local_vectors(forward))], axis=-1)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """The points in the map that lie at x and y [..., 2] of this frame's ground plane."""
        return (points.reshape(-1, 2) @ self.rotation[:, :2].T + self.position).reshape(*points.shape[:-1], 3)

    def map_poses(self, poses: np.ndarray) -> np.ndarray:
        """x, y, z, qx, qy, qz, qw in the map of x, y, cos, sin in this frame. (cos, sin) may have any length."""
        poses = poses.astype(np.float64)
        half = heading(poses[..., 2:])[..., None] / 2
        x, y, z, w = self.quaternion.tolist()
        turned = np.cos(half) * self.quaternion + np.sin(half) * np.array([y, -x, w, -z])
        return np.concatenate([self.map_points(poses[..., :2]), turned], axis=-1)

    def _local_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors.reshape(-1, 3) @ self.rotation[:, :2]).reshape(*vectors.shape[:-1], 2)


def forward_axes(quaternions: np.ndarray) -> np.ndarray:
    """The x axis [..., 3] of each rotation [..., 4]."""
    x, y, z, w = np.moveaxis(quaternions / np.linalg.norm(quaternions, axis=-1, keepdims=True), -1, 0)
    return 2 * np.stack([0.5 - y * y - z * z, x * y + z * w, x * z - y * w], axis=-1)


def heading(vectors: np.ndarray) -> np.ndarray:
    """The angle of each vector's x and y."""
    # With AVX-512, NumPy 1 rounds a strided column differently if the result happens to lie right behind its array.
    return np.arctan2(vectors[..., 1].copy(), vectors[..., 0].copy())


def unit(vectors: np.ndarray) -> np.ndarray:
    """cos and sin of the direction of each vector [..., 2]."""
    angles = heading(vectors)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def slerp(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Quaternions [N, 4] at `share` [N, 1] of the shorter way from `first` to `second`."""
    cosine = (first * second).sum(-1, keepdims=True)
    turn = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    # sinc keeps the weights finite between equal rotations.
    near, far = ((part * np.sinc(part * turn) / np.sinc(turn)) for part in (1 - share, share))
    return near * first + np.copysign(far, cosine) * second


def arc_lengths(line: np.ndarray) -> np.ndarray:
    """The distance along a polyline to each of its vertices."""
    steps = line[1:] - line[:-1]
    return np.concatenate([[0.0], np.sqrt((steps * steps).sum(-1)).cumsum()])


def resample(line: np.ndarray, count: int) -> np.ndarray:
    """`count` points at even distances along a polyline, from end to end."""
    lengths = arc_lengths(line)
    wanted = np.arange(count) * (lengths[-1] / max(count - 1, 1))
    return np.column_stack([np.interp(wanted, lengths, axis) for axis in line.T])


def cut_smoothly(line: np.ndarray, count: int, max_step: float) -> np.ndarray:
    """A line as equal pieces [pieces, count, 3] that share their ends, with points at most `max_step` apart."""
    line = line[np.diff(arc_lengths(line), prepend=-1) > SAME_POINT]  # a repeated vertex has no slope
    lengths = arc_lengths(line)
    pieces = max(1, int(np.ceil(lengths[-1] / (count - 1) / max_step)))
    total = pieces * (count - 1) + 1
    points = resample(line, total) if len(line) < 5 else _akima(lengths, line, np.linspace(0, lengths[-1], total))
    return points[np.arange(pieces)[:, None] * (count - 1) + np.arange(count)]


def _akima(knots: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Autoware's Akima spline, which differs from SciPy's in the slopes at the two vertices nearest each end."""
    widths = np.diff(knots)[:, None]
    chords = np.diff(values, axis=0) / widths
    slopes = np.concatenate([chords[:1], (chords[:-1] + chords[1:]) / 2, chords[-1:]])
    bends = np.abs(np.diff(chords, axis=0))
    ahead, behind = bends[2:], bends[:-2]
    np.divide(ahead * chords[1:-2] + behind * chords[2:-1], ahead + behind, out=slopes[2:-2], where=ahead + behind > 0)

    at = np.minimum(np.searchsorted(knots, wanted, side="right") - 1, len(knots) - 2)
    offset, width, chord = (wanted - knots[at])[:, None], widths[at], chords[at]
    square = (3 * chord - 2 * slopes[at] - slopes[at + 1]) / width
    cube = (slopes[at] + slopes[at + 1] - 2 * chord) / width**2
    return values[at] + offset * (slopes[at] + offset * (square + offset * cube))
