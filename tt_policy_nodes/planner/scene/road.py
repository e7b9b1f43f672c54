"""A map resampled once for the model, and the tensors of what lies around the ego."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig
from tt_policy_nodes.planner.geometry import Pose, arc_lengths, cut_smoothly, resample
from tt_policy_nodes.planner.maps.lanelets import Lanelet, LaneletMap
from tt_policy_nodes.planner.scene.lights import Lamp, Light, light_for

log = logging.getLogger(__name__)

RANGE = 100.0  # m from the ego, along each of the map's x and y
LIGHT_COLUMN = 8  # of a lane's point; after centre, step, left and right bound
_LANE_POINTS, _POLYGON_POINTS, _LINE_POINTS = 20, 40, 20
_CENTRE_SPACING = 5.0  # m; that of the centre lines which Autoware's map loader adds
_LANE_SUBTYPES = ("road", "highway", "road_shoulder", "bicycle_lane", "crosswalk", "pedestrian_lane", "walkway")
_LINE_STRING_TYPES = ("stop_line", "road_border")
_BOUND_TYPES = (
    "crosswalk",
    "curbstone",
    "guard_rail",
    "line_thick",
    "line_thin",
    "pedestrian_marking",
    "road_border",
    "road_shoulder",
    "virtual",
    "zebra_marking",
)
_SPEED = re.compile(r"\s*(\d{1,4}\.?\d*)\s*(\S*)\s*")
_SPEED_UNITS = {"": 1 / 3.6, "km/h": 1 / 3.6, "kmh": 1 / 3.6, "mph": 0.44704, "m/s": 1.0, "mps": 1.0}


def _stacked(lines: Iterable[np.ndarray], count: int) -> np.ndarray:
    """`[lines, count, 3]`. A list of them all would double the memory that a large map takes."""
    return np.fromiter(lines, np.dtype((np.float64, (count, 3))))


class _Polylines:
    """Polylines with equally many points. Their boxes rule out most of a large map in one comparison."""

    def __init__(self, lines: Iterable[np.ndarray], count: int) -> None:
        self.points = _stacked(lines, count)
        self._low = np.ascontiguousarray(self.points[..., :2].min(axis=1).T) - RANGE
        self._high = np.ascontiguousarray(self.points[..., :2].max(axis=1).T) + RANGE

    def are_in_range(self, indices: np.ndarray, ego: Pose) -> np.ndarray:
        near = np.abs(self.points[indices, :, :2] - ego.position[:2]) <= RANGE
        return (near[..., 0] & near[..., 1]).any(axis=1)

    def nearest(self, ego: Pose, count: int, by: slice | list[int] = slice(None)) -> np.ndarray:
        """Those in range, at most `count`, sorted by the nearest of their points `by`."""
        position = ego.position[:2, None]
        indices = np.flatnonzero(((self._low <= position) & (position <= self._high)).all(axis=0))
        indices = indices[self.are_in_range(indices, ego)]
        local = ego.local_points(self.points[indices][:, by])
        distances = (local[..., 0] ** 2 + local[..., 1] ** 2).min(axis=1)
        return indices[np.argsort(distances, kind="stable")[:count]]


class Road:
    """Everything is ordered by id, so that a map gives the same tensors from a file as from a message."""

    def __init__(self, lanelet_map: LaneletMap, line_string_max_step: float = 5.0) -> None:
        self.source = lanelet_map
        self.line_string_max_step = line_string_max_step
        self.lanelets = _usable_lanelets(lanelet_map)
        self._index = {lanelet.id: index for index, lanelet in enumerate(self.lanelets)}
        self._centres = _Polylines((resample(_centre_line(lane), _LANE_POINTS) for lane in self.lanelets), _LANE_POINTS)
        sides = [(lanelet.left, lanelet.right) for lanelet in self.lanelets]
        bounds = (resample(bound.points, _LANE_POINTS) for pair in sides for bound in pair)
        self._bounds = _stacked(bounds, _LANE_POINTS).reshape(-1, 2, _LANE_POINTS, 3)
        types = np.array([[_bound_type(bound.type) for bound in pair] for pair in sides])
        self._bound_types = np.eye(len(_BOUND_TYPES), dtype=np.float32)[types].reshape(len(sides), -1)
        self._speed_limits = np.array([speed_limit(lanelet) for lanelet in self.lanelets], dtype=np.float32)

        areas = [area for area in lanelet_map.polygons if area.type == "intersection_area" and len(area.points) > 1]
        areas.sort(key=lambda area: area.id)
        self._polygons = _Polylines((resample(area.points, _POLYGON_POINTS) for area in areas), _POLYGON_POINTS)

        kinds: list[int] = []

        def pieces() -> Iterator[np.ndarray]:
            for line in sorted(lanelet_map.lines, key=lambda line: line.id):
                if line.type in _LINE_STRING_TYPES and len(line.points) > 1:
                    for piece in cut_smoothly(line.points, _LINE_POINTS, line_string_max_step):
                        kinds.append(_LINE_STRING_TYPES.index(line.type))
                        yield piece

        self._line_strings = _Polylines(pieces(), _LINE_POINTS)
        self._line_string_types = np.eye(len(_LINE_STRING_TYPES), dtype=np.float32)[kinds]

    def unknown(self, route: Iterable[int]) -> list[int]:
        """The ids that are not lanes of this map."""
        return [lanelet_id for lanelet_id in route if lanelet_id not in self._index]

    def route_ahead(self, route: Iterable[int], ego: Pose, count: int) -> np.ndarray:
        """Indices of `lanelets`: from the route's nearest lane on, the first unbroken run of lanes in range."""
        indices = np.array([self._index[lanelet_id] for lanelet_id in route if lanelet_id in self._index], dtype=int)
        if not len(indices):
            return indices
        offsets = self._centres.points[indices] - ego.position
        indices = indices[np.einsum("lpc,lpc->lp", offsets, offsets).min(axis=1).argmin() :]
        in_range = np.append(self._centres.are_in_range(indices, ego), False)
        first = in_range.argmax()
        return indices[first : first + in_range[first:].argmin()][:count]

    def tensors(
        self, ego: Pose, route_ahead: np.ndarray, lights: Mapping[int, Sequence[Lamp]], config: PlannerConfig
    ) -> dict[str, np.ndarray]:
        """The model's map inputs. `lights` holds the lamps of each group that is known at present."""
        # A lane's last point is also the first of the next, so the one before it tells the two apart.
        lanes = self._centres.nearest(ego, config.lane_num, by=[0, _LANE_POINTS - 2])
        tensors = {}
        for name, indices, slots in (("lanes", lanes, config.lane_num), ("route_lanes", route_ahead, config.route_num)):
            tensors[name] = self._lanes(indices, slots, ego, lights)
            limits = tensors[f"{name}_speed_limit"] = np.zeros((slots, 1), np.float32)
            limits[: len(indices), 0] = self._speed_limits[indices]
            tensors[f"{name}_has_speed_limit"] = limits > 0

        indices = self._polygons.nearest(ego, config.polygon_num)
        polygons = tensors["polygons"] = np.zeros((config.polygon_num, _POLYGON_POINTS, 3), np.float32)
        polygons[: len(indices), :, :2] = ego.local_points(self._polygons.points[indices])
        polygons[: len(indices), :, 2] = 1

        indices = self._line_strings.nearest(ego, config.line_string_num)
        lines = tensors["line_strings"] = np.zeros((config.line_string_num, _LINE_POINTS, 4), np.float32)
        lines[: len(indices), :, :2] = ego.local_points(self._line_strings.points[indices])
        lines[: len(indices), :, 2:] = self._line_string_types[indices, None]
        return tensors

    def _lanes(self, indices: np.ndarray, slots: int, ego: Pose, lights: Mapping[int, Sequence[Lamp]]) -> np.ndarray:
        tensor = np.zeros((slots, _LANE_POINTS, 33), np.float32)
        used = tensor[: len(indices)]
        centres, bounds = ego.local_points(self._centres.points[indices]), ego.local_points(self._bounds[indices])
        used[..., 0:2] = centres
        used[:, :-1, 2:4] = centres[:, 1:] - centres[:, :-1]
        used[..., 4:6] = bounds[:, 0] - centres
        used[..., 6:8] = bounds[:, 1] - centres
        columns = np.array([_light(self.lanelets[index], lights) for index in indices.tolist()], dtype=int)
        used[np.arange(len(indices)), :, LIGHT_COLUMN + columns] = 1
        used[..., LIGHT_COLUMN + len(Light) :] = self._bound_types[indices, None]
        return tensor


def _usable_lanelets(lanelet_map: LaneletMap) -> list[Lanelet]:
    usable = []
    for lanelet in sorted(lanelet_map.lanelets, key=lambda lanelet: lanelet.id):
        if lanelet.attributes.get("subtype") not in _LANE_SUBTYPES:
            continue
        if any(line and len(line.points) < 2 for line in (lanelet.left, lanelet.right, lanelet.centre)):
            log.warning("Lanelet %d is left out: one of its lines has fewer than 2 points.", lanelet.id)
        else:
            usable.append(lanelet)
    if not usable:
        raise InputError(f"The map has no lanelet of a subtype that the planner uses: {', '.join(_LANE_SUBTYPES)}.")
    return usable


def _centre_line(lanelet: Lanelet) -> np.ndarray:
    if lanelet.centre:
        return lanelet.centre.points
    left, right = lanelet.left.points, lanelet.right.points
    count = max(1, math.ceil(max(arc_lengths(left)[-1], arc_lengths(right)[-1]) / _CENTRE_SPACING)) + 1
    return (resample(left, count) + resample(right, count)) / 2


def _bound_type(name: str) -> int:
    return _BOUND_TYPES.index(name if name in _BOUND_TYPES else "virtual")


def speed_limit(lanelet: Lanelet) -> float:
    """In m/s; 0 if there is none."""
    text = lanelet.attributes.get("speed_limit", "").strip() or "0"
    speed = _SPEED.fullmatch(text.lower())
    if not speed or speed[2] not in _SPEED_UNITS:
        raise InputError(f"Lanelet {lanelet.id} of the map has the speed_limit '{text}'. Give a number in km/h.")
    return float(speed[1]) * _SPEED_UNITS[speed[2]]


def _light(lanelet: Lanelet, lights: Mapping[int, Sequence[Lamp]]) -> Light:
    if lanelet.traffic_light is None:
        return Light.NONE
    return light_for(lights.get(lanelet.traffic_light, ()), lanelet.attributes.get("turn_direction", ""))
