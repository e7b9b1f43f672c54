"""Outlines in the plane of the map. A pose is x, y and yaw."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import shapely

from tt_policy_nodes.planner.scene.builder import Vehicle

LABELS = (  # by ObjectClassification's number
    *("unknown", "car", "truck", "bus", "trailer", "motorcycle", "bicycle", "pedestrian"),
    *("animal", "hazard", "over_drivable", "under_drivable"),
)
SHAPES = ("box", "cylinder", "polygon")  # by Shape's number
BOX = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) / 2  # of size 1, with the front corners first
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) / 2


def placed(points: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Where the points [..., K, 2] of a body lie when it has the poses [..., 3]."""
    x, y, yaw = (poses[..., axis, None] for axis in range(3))
    cos, sin, ahead, left = np.cos(yaw), np.sin(yaw), points[..., 0], points[..., 1]
    return np.stack([x + cos * ahead - sin * left, y + sin * ahead + cos * left], axis=-1)


def along_and_across(vectors: np.ndarray, yaw: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The parts of vectors [..., 2] in a direction, and to the left of it."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return cos * vectors[..., 0] + sin * vectors[..., 1], cos * vectors[..., 1] - sin * vectors[..., 0]


def body(vehicle: Vehicle) -> np.ndarray:
    """The corners of the vehicle in `base_link`."""
    return BOX * (vehicle.length, vehicle.width) + (
        vehicle.centre,
        (vehicle.left_overhang - vehicle.right_overhang) / 2,
    )


def wheels(vehicle: Vehicle) -> np.ndarray:
    return BOX * (vehicle.wheel_base, vehicle.wheel_tread) + (vehicle.wheel_base / 2, 0)


def front(vehicle: Vehicle, poses: np.ndarray) -> np.ndarray:
    """The middle of the front bumper [..., 2]."""
    return placed(body(vehicle)[:2].mean(axis=0, keepdims=True), poses)[..., 0, :]


@dataclass(frozen=True, eq=False)
class Obstacles:
    """The objects of one instant, a row for each."""

    names: list[str]  # each keeps its name from one instant to the next
    poses: np.ndarray  # [N, 3]
    rates: np.ndarray  # [N, 3]: how the poses change in a second
    sizes: np.ndarray  # [N, 2]: length and width, or those of a box about the pose that holds the polygon
    is_round: np.ndarray
    polygons: Mapping[int, np.ndarray] = field(default_factory=dict)  # by row, in the object's own frame

    def shapes(self, rows: np.ndarray, delays: np.ndarray) -> np.ndarray:
        """Shapely's polygons for some rows, each a number of seconds after this instant."""
        poses, sizes = self.poses[rows] + self.rates[rows] * delays[:, None], self.sizes[rows, None]
        shapes = shapely.polygons(placed(BOX * sizes, poses))
        if (is_round := self.is_round[rows]).any():
            shapes[is_round] = shapely.polygons(placed(_CIRCLE * sizes[is_round], poses[is_round]))
        for row in self.polygons.keys() & rows.tolist():
            shapes[rows == row] = shapely.polygons(placed(self.polygons[row], poses[rows == row]))
        return shapes

    def outlines(self, delay: float = 0.0) -> list[np.ndarray]:
        rows = np.arange(len(self.names))
        return [shapely.get_coordinates(shape) for shape in self.shapes(rows, np.full(len(rows), delay))]
