"""The forms in which GR00T's datasets hold rotations and poses."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

import numpy as np
from scipy.spatial.transform import Rotation

from tt_policy_nodes.errors import InputError

PoseFormat: TypeAlias = Literal["xyz_rot6d", "xyz_rotvec"]

POSE_ROTATIONS: dict[PoseFormat, str] = {"xyz_rot6d": "rotation_6d", "xyz_rotvec": "axis_angle"}
_WIDTHS = {"axis_angle": 3, "quaternion": 4, "rotation_6d": 6, "matrix": 9}
_EULER = re.compile("euler_angles_(rpy|ryp|pry|pyr|yrp|ypr)")
_AXES = str.maketrans("rpy", "XYZ")


def rotation_width(form: str | None) -> int | None:
    """None for a form that is not known."""
    return 3 if _EULER.fullmatch(form or "") else _WIDTHS.get(form or "")


def to_matrices(values: np.ndarray, form: str) -> np.ndarray:
    """`[rows, width]` to `[rows, 3, 3]`. Quaternions are w, x, y, z, and rotation_6d is the first two rows."""
    if form == "matrix":
        return values.reshape(-1, 3, 3)
    if form == "rotation_6d":
        first = _unit(values[:, :3], form)
        second = _unit(values[:, 3:] - (first * values[:, 3:]).sum(1, keepdims=True) * first, form)
        return np.stack([first, second, np.cross(first, second)], axis=1)
    if form == "quaternion":
        return Rotation.from_quat(np.roll(_unit(values, form), -1, axis=1)).as_matrix()
    if form == "axis_angle":
        return Rotation.from_rotvec(values).as_matrix()
    return Rotation.from_euler(form[-3:].translate(_AXES), values).as_matrix()


def from_matrices(matrices: np.ndarray, form: str) -> np.ndarray:
    if form in ("matrix", "rotation_6d"):
        return matrices.reshape(-1, 9)[:, : _WIDTHS[form]]
    rotation = Rotation.from_matrix(matrices)
    if form == "quaternion":
        return np.roll(rotation.as_quat(canonical=True), 1, axis=1)
    return rotation.as_rotvec() if form == "axis_angle" else rotation.as_euler(form[-3:].translate(_AXES))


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


def _unit(vectors: np.ndarray, form: str) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if (lengths < 1e-9).any():
        raise InputError(f"A {form} value is degenerate (zero, or two parallel rows), so it names no rotation.")
    return vectors / lengths
