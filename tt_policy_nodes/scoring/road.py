"""What a map asks of a vehicle: its lanes, borders, stop lines and speed limits. All of it lies in one plane."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from tt_policy_nodes.planner.geometry import arc_lengths
from tt_policy_nodes.planner.maps.lanelets import Lanelet, LaneletMap
from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.planner.scene.road import speed_limit
from tt_policy_nodes.scoring.measures import Reading
from tt_policy_nodes.scoring.shapes import body, placed, wheels

VERGE = 0.2  # m that a wheel may be outside the lanes; it also closes the slivers between them
_FOR_WALKING = ("crosswalk", "walkway", "pedestrian_lane", "stairs")
_PAVED = ("intersection_area", "hatched_road_markings", "parking_lot")
_SURROUNDINGS = 150.0  # m
_PAST_THE_LINE = 0.01  # m; to stand exactly on a stop line is not to cross it
_RESOLUTION = 1e-3  # m, of the least distance to a border
_SAMPLED, _AT_ONCE = 37, 20_000  # footprints


@dataclass(frozen=True, eq=False)
class StopLine:
    group: int  # of its traffic light
    points: np.ndarray  # [N, 2]
    forward: np.ndarray  # at right angles to it, the way that its lanes run
    lanes: tuple[Lanelet, ...]


class RoadRules:
    """With `around`, points [N, 2], the far parts of a large map are left out."""

    def __init__(self, lanelet_map: LaneletMap, around: np.ndarray | None = None) -> None:
        low, high = (-np.inf, np.inf) if around is None else (around.min(axis=0), around.max(axis=0))

        def is_near(points: np.ndarray) -> bool:
            flat = points[:, :2]
            return bool(((flat.max(axis=0) > low - _SURROUNDINGS) & (flat.min(axis=0) < high + _SURROUNDINGS)).all())

        self.lanes = [
            lane
            for lane in lanelet_map.lanelets
            if lane.attributes.get("subtype") not in _FOR_WALKING
            and min(len(lane.left.points), len(lane.right.points)) > 1
            and is_near(outline_of(lane))
        ]
        areas = [area.points[:, :2] for area in lanelet_map.polygons if area.type in _PAVED and len(area.points) > 2]
        self.areas = list(filter(is_near, areas))
        lines = [
            line.points[:, :2] for line in lanelet_map.lines if line.type == "road_border" and len(line.points) > 1
        ]
        self.borders = list(filter(is_near, lines))
        self.stop_lines = list(_stop_lines(self.lanes))

    def border_distance(self, vehicle: Vehicle, poses: np.ndarray) -> Reading:
        """The least distance of the footprint from a road border, for poses [paths, steps, 3] that may be NaN."""
        if not self.borders:
            return Reading(None, detail="The map has no line of the type road_border here.")
        paths, steps = np.nonzero(~np.isnan(poses[..., 0]))
        if not len(paths):
            return Reading(None, detail="There are too few points.")
        corners = placed(body(vehicle), poses[paths, steps])
        # A sample gives a near guess. Asking what is nearer than that costs far less than each one's distance.
        (found, _), distances = self._border_pieces.query_nearest(
            shapely.polygons(corners[::_SAMPLED]), return_distance=True, all_matches=False
        )
        best = float(distances.min()), int(found[distances.argmin()]) * _SAMPLED
        for start in range(0, len(corners), _AT_ONCE):
            footprints = shapely.polygons(corners[start : start + _AT_ONCE])
            found, pieces = self._border_pieces.query(footprints, "dwithin", max(best[0] - _RESOLUTION, 0))
            if len(found):
                distances = shapely.distance(footprints[found], self._border_pieces.geometries[pieces])
                best = min(best, (float(distances.min()), start + int(found[distances.argmin()])))
                if best[0] == 0:
                    break
        return Reading(best[0], int(paths[best[1]]), int(steps[best[1]]))

    def is_off_road(self, vehicle: Vehicle, poses: np.ndarray) -> np.ndarray:
        points = placed(wheels(vehicle), poses)
        is_known = ~np.isnan(poses[..., 0])
        is_off = np.zeros(is_known.shape, bool)
        is_off[is_known] = ~shapely.intersects_xy(self._pavement, *points[is_known].T).all(axis=0)
        return is_off

    def speed_limits(self, points: np.ndarray) -> np.ndarray:
        """In m/s, and NaN where there is none. Where lanes overlap, the highest counts."""
        limits, is_known = np.full(points.shape[:-1], np.nan), ~np.isnan(points[..., 0])
        for limit, zone in self._speed_zones:
            limits[is_known] = np.where(shapely.intersects_xy(zone, points[is_known]), limit, limits[is_known])
        return limits

    def crossings(self, fronts: np.ndarray) -> Iterator[tuple[StopLine, float]]:
        """The stop lines that a path [steps, 2] crosses in their lanes' direction, each with its fractional step."""
        path = shapely.linestrings(fronts)
        for index in self._gates.query(path, "intersects"):
            lengths, line = arc_lengths(fronts), self.stop_lines[index]
            meetings = shapely.points(
                shapely.get_coordinates(shapely.intersection(path, self._gates.geometries[index]))
            )
            for along in np.sort(shapely.line_locate_point(path, meetings)):
                after = int(np.clip(np.searchsorted(lengths, along), 1, len(lengths) - 1))
                if (fronts[after] - fronts[after - 1]) @ line.forward > 0:
                    yield line, float(np.interp(along, lengths[after - 1 : after + 1], (after - 1, after)))

    @cached_property
    def _border_pieces(self) -> shapely.STRtree:
        ends = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in self.borders])
        return shapely.STRtree(shapely.linestrings(ends))

    @cached_property
    def _pavement(self) -> shapely.Geometry:
        return _joined([*map(outline_of, self.lanes), *self.areas], VERGE)

    @cached_property
    def _speed_zones(self) -> list[tuple[float, shapely.Geometry]]:
        outlines = defaultdict(list)
        for lane in self.lanes:
            outlines[speed_limit(lane)].append(outline_of(lane))
        return [(limit, _joined(outlines[limit], 0.0)) for limit in sorted(outlines) if limit]

    @cached_property
    def _gates(self) -> shapely.STRtree:
        return shapely.STRtree([shapely.linestrings(it.points + _PAST_THE_LINE * it.forward) for it in self.stop_lines])


def outline_of(lane: Lanelet) -> np.ndarray:
    return np.concatenate([lane.left.points[:, :2], lane.right.points[::-1, :2]])


def _joined(outlines: list[np.ndarray], margin: float) -> shapely.Geometry:
    # A bound that is drawn with a loop makes an invalid polygon, which a union refuses.
    area = shapely.union_all([shapely.make_valid(shapely.polygons(outline)) for outline in outlines]).buffer(margin)
    shapely.prepare(area)
    return area


def _stop_lines(lanes: list[Lanelet]) -> Iterator[StopLine]:
    """A light that has no line of its own stops the vehicle where its lane begins."""
    sharing: dict[tuple[int, bytes], tuple[np.ndarray, list[Lanelet]]] = {}
    for lane in lanes:
        if lane.traffic_light is not None:
            drawn = lane.stop_line.points if lane.stop_line and len(lane.stop_line.points) > 1 else None
            points = (np.array([lane.left.points[0], lane.right.points[0]]) if drawn is None else drawn)[:, :2]
            sharing.setdefault((lane.traffic_light, points.tobytes()), (points, []))[1].append(lane)
    for (group, _), (points, its_lanes) in sharing.items():
        bound = its_lanes[0].left.points[:, :2]
        nearest = np.linalg.norm((bound[:-1] + bound[1:]) / 2 - points.mean(axis=0), axis=1).argmin()
        x, y = points[-1] - points[0]
        normal = np.array([-y, x]) / (np.hypot(x, y) or 1.0)
        yield StopLine(group, points, normal * np.sign(normal @ np.diff(bound, axis=0)[nearest]), tuple(its_lanes))
