"""Lanelets in a row, as a line to measure on: a place is the distance along it, and to the left of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import ArrayLike

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner.geometry import arc_lengths, heading, resample
from tt_policy_nodes.planner.maps.lanelets import Lanelet, LaneletMap
from tt_policy_nodes.scoring.road import StopLine
from tt_policy_nodes.scoring.shapes import along_and_across

_SPACING = 0.25  # m
_JOINT = 0.5  # m between corners that count as one
_WINDOW = 30.0  # m


class Route:
    """It runs on straight beyond both ends. `key` is what errors call it."""

    def __init__(self, lanelet_map: LaneletMap, ids: Sequence[int], key: str = "route") -> None:
        known = {
            lane.id: lane for lane in lanelet_map.lanelets if min(len(lane.left.points), len(lane.right.points)) > 1
        }
        if missing := [each for each in ids if each not in known]:
            raise ConfigError(f"{key} names the lanelet {missing[0]}, which the map lacks.")
        self.ids, self._lanes = tuple(ids), [known[each] for each in ids]
        for earlier, later in pairwise(self._lanes):
            # One shared corner will do: that is a change to the neighbouring lane.
            if np.linalg.norm(_corners(earlier, -1)[:, None] - _corners(later, 0), axis=-1).min() > _JOINT:
                raise ConfigError(
                    f"{key} has {later.id} after {earlier.id}, but it does not begin where that one ends."
                )
        parts, self._begins = [], [0.0]
        for lane in self._lanes:
            count = math.ceil(arc_lengths(lane.left.points)[-1] / _SPACING) + 2
            left, right = (resample(bound.points, count) for bound in (lane.left, lane.right))
            centre = (left + right) / 2
            along, yaw = self._begins[-1] + arc_lengths(centre[:, :2]), heading(np.gradient(centre, axis=0))
            parts.append(np.column_stack([along, centre[:, :2], yaw, centre[:, 2], np.hypot(*(left - centre).T[:2])]))
            self._begins.append(float(along[-1]))
        self.length = self._begins[-1]
        table = np.concatenate([*(part[:-1] for part in parts), parts[-1][-1:]])
        self._along, self._x, self._y, yaw, self._z, self._half_width = table.T
        self._yaw = np.unwrap(yaw)

    def poses(self, along: ArrayLike, left: ArrayLike = 0.0) -> np.ndarray:
        """x, y and yaw [..., 3]."""
        along = np.asarray(along, float)
        x, y, yaw = (np.interp(along, self._along, values) for values in (self._x, self._y, self._yaw))
        beyond, cos, sin = along - along.clip(0, self.length), np.cos(yaw), np.sin(yaw)
        return np.stack([x + cos * beyond - sin * left, y + sin * beyond + cos * left, yaw], axis=-1)

    def places(self, points: np.ndarray, near: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """How far along and to the left the points [N, 2] are. `near` tells the parts of a loop apart."""
        middle = None if near is None else min(max(near, 0), self.length)
        part = (
            slice(None)
            if middle is None
            else slice(*np.searchsorted(self._along, (middle - _WINDOW, middle + _WINDOW)))
        )
        along, x, y, yaw = self._along[part], self._x[part], self._y[part], self._yaw[part]
        nearest = np.hypot(points[:, :1] - x, points[:, 1:] - y).argmin(axis=1)
        ahead, left = along_and_across(points - np.column_stack([x[nearest], y[nearest]]), yaw[nearest])
        return along[nearest] + ahead, left

    def half_width(self, along: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(along, float), self._along, self._half_width)

    def height(self, along: float) -> float:
        """The map's z, which the planner needs to tell a bridge from the road below."""
        return float(np.interp(along, self._along, self._z))

    def stops(self, lines: Sequence[StopLine]) -> list[tuple[float, StopLine]]:
        """The stop lines of its lights in driving order, each with how far along it lies."""
        found: list[tuple[float, StopLine]] = []
        for lane, begin in zip(self._lanes, self._begins, strict=False):
            for line in (line for line in lines if any(each.id == lane.id for each in line.lanes)):
                on_line = shapely.segmentize(shapely.linestrings(line.points), _SPACING)
                along, left = self.places(shapely.get_coordinates(on_line), begin)
                if not any(line is other and abs(along[0] - there) < _WINDOW for there, other in found):
                    found.append((float(along[np.abs(left).argmin()]), line))
        return found


def _corners(lane: Lanelet, end: int) -> np.ndarray:
    return np.array([lane.left.points[end, :2], lane.right.points[end, :2]])
