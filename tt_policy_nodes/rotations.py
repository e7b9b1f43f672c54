"""The forms in which robot files and checkpoints write rotations and poses.

In ROS units a pose is always x, y, z, qx, qy, qz, qw. Euler angles come in two conventions: a robot file's `rpy` is
extrinsic, about fixed axes as in ROS, and a checkpoint's `euler_angles_rpy` is intrinsic, about the moving axes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.spatial.transform import Rotation

from tt_policy_nodes.errors import InputError

PoseFormat: TypeAlias = Literal["xyz_rot6d", "xyz_rotvec"]  # of a checkpoint's end-effector actions

POSE_ROTATIONS: dict[PoseFormat, str] = {"xyz_rot6d": "rotation_6d", "xyz_rotvec": "axis_angle"}
POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")

_DROID_TOOL = Rotation.from_matrix([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])
_TURN = 2 * np.pi
_SHORTEST = 1e-9
_PARALLEL = 1e-6  # radians between two rows; float32 rounding alone parts them by a tenth of this


class _Form(NamedTuple):
    width: int
    read: Callable[[np.ndarray], Rotation]  # from `[rows, width]`
    write: Callable[[Rotation], np.ndarray]


def _euler(axes: str, *, intrinsic: bool) -> _Form:
    order = axes.upper() if intrinsic else axes  # SciPy tells the conventions apart by letter case
    return _Form(3, lambda rows: Rotation.from_euler(order, rows), lambda rotation: rotation.as_euler(order))


def _wxyz(*, canonical: bool) -> _Form:
    return _Form(
        4,
        lambda rows: _XYZW.read(np.roll(rows, -1, axis=1)),
        lambda rotation: np.roll(rotation.as_quat(canonical), 1, axis=1),
    )


_EXTRINSIC, _INTRINSIC = _euler("xyz", intrinsic=False), _euler("xyz", intrinsic=True)
_XYZW = _Form(4, lambda rows: Rotation.from_quat(_directions(rows, "quaternion")), Rotation.as_quat)
_ROTVEC = _Form(3, Rotation.from_rotvec, Rotation.as_rotvec)
_ROT6D = _Form(
    6,
    lambda rows: Rotation.from_matrix(to_matrices(rows, "rotation_6d")),
    lambda rotation: from_matrices(rotation.as_matrix(), "rotation_6d"),
)
# DROID records extrinsic angles, and GR00T's data composes them as intrinsic ones.
_ROT6D_DROID = _Form(
    6,
    lambda rows: _EXTRINSIC.read(_INTRINSIC.write(_ROT6D.read(rows) * _DROID_TOOL.inv())),
    lambda rotation: _ROT6D.write(_INTRINSIC.read(_EXTRINSIC.write(rotation)) * _DROID_TOOL),
)

_ROBOT_FILE_FORMS = {
    "rot6d": _ROT6D,
    "rot6d_droid": _ROT6D_DROID,
    "rotvec": _ROTVEC,
    "rpy": _EXTRINSIC,
    "quat_xyzw": _XYZW,
    "quat_wxyz": _wxyz(canonical=False),
}
_CHECKPOINT_FORMS = {
    "axis_angle": _ROTVEC,
    "quaternion": _wxyz(canonical=True),
    **{
        f"euler_angles_{''.join(angles)}": _euler("".join(axes), intrinsic=True)
        for angles, axes in zip(permutations("rpy"), permutations("xyz"), strict=True)
    },
}
# A checkpoint's forms that are rows of the matrix itself. SciPy would round them on the way.
_MATRIX_WIDTHS = {"rotation_6d": 6, "matrix": 9}


def rotation_width(form: str | None) -> int | None:
    """None for a form that no checkpoint is known to have."""
    return _CHECKPOINT_FORMS[form].width if form in _CHECKPOINT_FORMS else _MATRIX_WIDTHS.get(form or "")


def to_matrices(values: np.ndarray, form: str) -> np.ndarray:
    """`[rows, width]` to `[rows, 3, 3]`. Quaternions are w, x, y, z, and rotation_6d is the first two rows."""
    if form == "matrix":
        return values.reshape(-1, 3, 3)
    if form != "rotation_6d":
        return _CHECKPOINT_FORMS[form].read(values).as_matrix()
    first, given = _directions(values[:, :3], form), values[:, 3:]
    shortest = np.maximum(_PARALLEL * np.linalg.norm(given, axis=1, keepdims=True), _SHORTEST)
    second = _directions(given - (first * given).sum(1, keepdims=True) * first, form, shortest)
    return np.stack([first, second, np.cross(first, second)], axis=1)


def from_matrices(matrices: np.ndarray, form: str) -> np.ndarray:
    if form in _MATRIX_WIDTHS:
        return matrices.reshape(-1, 9)[:, : _MATRIX_WIDTHS[form]]
    return _CHECKPOINT_FORMS[form].write(Rotation.from_matrix(matrices))


def angles_in_range(angles: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Each angle that is outside its range, moved by whole turns into it or as near as can be."""
    turns = np.round(((low + high) / 2 - angles) / _TURN)
    return np.where((low <= angles) & (angles <= high), angles, angles + _TURN * turns)


def in_range(values: np.ndarray, form: str, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of the equal forms of each row's rotation, the one nearest to the range; the given one where that is as near.

    The rotation is in the last columns, in radians. `form` is a checkpoint's or a robot file's.
    """
    if form in ("axis_angle", "rotvec"):
        given = values[:, -3:]
        turn = _TURN * given / np.maximum(np.linalg.norm(given, axis=1, keepdims=True), _SHORTEST)
        turn[np.linalg.norm(given, axis=1) < _SHORTEST] = 0
        forms = [given, given - turn, given + turn, given - 2 * turn]
    elif form.startswith("quat"):
        forms = [values[:, -4:], -values[:, -4:]]
    elif form.startswith(("euler", "rpy")):
        past_the_pole = values[:, -3:] * [1, -1, 1] + np.pi
        forms = [angles_in_range(angles, low[-3:], high[-3:]) for angles in (values[:, -3:], past_the_pole)]
    else:
        return values
    stacked, width = np.array(forms), forms[0].shape[1]
    beyond = np.linalg.norm(stacked - np.clip(stacked, low[-width:], high[-width:]), axis=2)
    return np.hstack([values[:, :-width], stacked[beyond.argmin(axis=0), np.arange(len(values))]])


def compose(reference: np.ndarray, offsets: np.ndarray, pose_format: PoseFormat) -> np.ndarray:
    """The poses at these offsets, which are given in the frame of the one reference pose."""
    form = POSE_ROTATIONS[pose_format]
    turn = to_matrices(reference[None, 3:], form)[0]
    rotations = from_matrices(turn @ to_matrices(offsets[:, 3:], form), form)
    return np.concatenate([reference[:3] + offsets[:, :3] @ turn.T, rotations], axis=1)


def offsets_from(reference: np.ndarray, poses: np.ndarray, pose_format: PoseFormat) -> np.ndarray:
    """The inverse of `compose`."""
    form = POSE_ROTATIONS[pose_format]
    turn = to_matrices(reference[None, 3:], form)[0]
    rotations = from_matrices(turn.T @ to_matrices(poses[:, 3:], form), form)
    return np.concatenate([(poses[:, :3] - reference[:3]) @ turn, rotations], axis=1)


@dataclass(frozen=True)
class PoseLayout:
    """What a robot file's `pose` names."""

    has_position: bool
    rotation: str | None

    @property
    def width(self) -> int:
        return 3 * self.has_position + (_ROBOT_FILE_FORMS[self.rotation].width if self.rotation else 0)

    @property
    def is_whole(self) -> bool:
        return self.has_position and self.rotation is not None

    def from_ros(self, poses: np.ndarray) -> np.ndarray:
        """`[rows, 7]` as `[rows, width]`."""
        parts = [poses[:, :3]] if self.has_position else []
        if self.rotation:
            parts.append(_ROBOT_FILE_FORMS[self.rotation].write(Rotation.from_quat(poses[:, 3:])))
        return np.concatenate(parts, axis=1)

    def to_ros(self, rows: np.ndarray) -> np.ndarray:
        """The inverse, for a whole pose. Raises InputError where the numbers describe no rotation."""
        assert self.has_position and self.rotation
        return np.concatenate([rows[:, :3], _ROBOT_FILE_FORMS[self.rotation].read(rows[:, 3:]).as_quat()], axis=1)


POSE_FORMATS = {
    "xyz": PoseLayout(True, None),
    **{f"xyz_{name}": PoseLayout(True, name) for name in _ROBOT_FILE_FORMS},
    **{name: PoseLayout(False, name) for name in _ROBOT_FILE_FORMS},
}


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _directions(vectors: np.ndarray, form: str, shortest: float | np.ndarray = _SHORTEST) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not ((lengths >= shortest) & (lengths < np.inf)).all():
        raise InputError(f"A {form} value is degenerate (zero, not finite, or two parallel rows): it is no rotation.")
    return vectors / lengths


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
