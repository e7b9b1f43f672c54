"""The ways in which datasets write a pose. In ROS units a pose is always x, y, z, qx, qy, qz, qw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")

_DROID_TOOL = Rotation.from_matrix([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])


def _to_rot6d(rotation: Rotation) -> np.ndarray:
    return rotation.as_matrix()[:, :2].reshape(-1, 6)


def _from_rot6d(rows: np.ndarray) -> Rotation:
    with np.errstate(invalid="ignore", divide="ignore"):
        first = unit(rows[:, :3])
        second = unit(rows[:, 3:] - first * np.sum(first * rows[:, 3:], axis=1, keepdims=True))
    if not np.isfinite(second).all():
        raise ValueError("its two rows do not span a plane")
    return Rotation.from_matrix(np.stack([first, second, np.cross(first, second)], axis=1))


# DROID records roll, pitch and yaw about fixed axes, and GR00T's data composes those angles in the other order.
def _to_droid(rotation: Rotation) -> np.ndarray:
    return _to_rot6d(Rotation.from_euler("XYZ", rotation.as_euler("xyz")) * _DROID_TOOL)


def _from_droid(rows: np.ndarray) -> Rotation:
    return Rotation.from_euler("xyz", (_from_rot6d(rows) * _DROID_TOOL.inv()).as_euler("XYZ"))


_ROTATIONS: dict[str, tuple[int, Callable[[Rotation], np.ndarray], Callable[[np.ndarray], Rotation]]] = {
    "rot6d": (6, _to_rot6d, _from_rot6d),
    "rot6d_droid": (6, _to_droid, _from_droid),
    "rotvec": (3, Rotation.as_rotvec, Rotation.from_rotvec),
    "rpy": (3, lambda rotation: rotation.as_euler("xyz"), lambda rows: Rotation.from_euler("xyz", rows)),
    "quat_xyzw": (4, Rotation.as_quat, Rotation.from_quat),
    "quat_wxyz": (
        4,
        lambda rotation: np.roll(rotation.as_quat(), 1, axis=1),
        lambda rows: Rotation.from_quat(np.roll(rows, -1, axis=1)),
    ),
}


@dataclass(frozen=True)
class PoseFormat:
    has_position: bool
    rotation: str | None

    @property
    def width(self) -> int:
        return 3 * self.has_position + (_ROTATIONS[self.rotation][0] if self.rotation else 0)

    @property
    def is_whole(self) -> bool:
        return self.has_position and self.rotation is not None

    def from_ros(self, poses: np.ndarray) -> np.ndarray:
        """`[rows, 7]` as `[rows, width]`."""
        parts = [poses[:, :3]] if self.has_position else []
        if self.rotation:
            parts.append(_ROTATIONS[self.rotation][1](Rotation.from_quat(poses[:, 3:])))
        return np.concatenate(parts, axis=1)

    def to_ros(self, rows: np.ndarray) -> np.ndarray:
        """The inverse, for a whole pose. Raises ValueError where the numbers describe no rotation."""
        assert self.has_position and self.rotation
        return np.concatenate([rows[:, :3], _ROTATIONS[self.rotation][2](rows[:, 3:]).as_quat()], axis=1)


POSE_FORMATS = {
    "xyz": PoseFormat(True, None),
    **{f"xyz_{name}": PoseFormat(True, name) for name in _ROTATIONS},
    **{name: PoseFormat(False, name) for name in _ROTATIONS},
}


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def aligned(poses: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`poses`, each with the sign of its quaternion nearest to the one before, so that mixing takes the short way."""
    quaternions = np.vstack([reference[3:], poses[:, 3:]])
    flips = np.where(np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0, -1.0, 1.0)
    return np.hstack([poses[:, :3], poses[:, 3:] * np.cumprod(flips)[:, None]])


def turn_towards(start: np.ndarray, goal: np.ndarray, largest: float) -> np.ndarray:
    """The unit quaternion `goal`, or the one on the short way to it that is `largest` radians from `start`."""
    cosine = float(start @ goal)
    goal = -goal if cosine < 0 else goal
    if 2 * np.arccos(min(abs(cosine), 1.0)) <= largest:
        return goal
    return np.cos(largest / 2) * start + np.sin(largest / 2) * unit(goal - abs(cosine) * start)
