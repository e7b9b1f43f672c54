"""The demo car's measures, and boxes for programs that script around it."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.scoring.shapes import BOX, placed

VEHICLE = Vehicle()


def outline(pose: np.ndarray, length: float, width: float, centre: float = 0.0) -> np.ndarray:
    """The corners [4, 2] of a box whose middle is `centre` ahead of x, y, yaw. The front ones come first."""
    return placed(BOX * (length, width) + (centre, 0), np.asarray(pose, float))


def clearance(first: np.ndarray, second: np.ndarray) -> float:
    """The widest gap between two boxes along any of their sides. It is negative if they overlap."""
    sides = np.vstack([np.diff(first[:3], axis=0), np.diff(second[:3], axis=0)])
    axes = (sides / np.linalg.norm(sides, axis=1, keepdims=True)).T
    a, b = first @ axes, second @ axes
    return float(np.maximum(a.min(axis=0) - b.max(axis=0), b.min(axis=0) - a.max(axis=0)).max())
