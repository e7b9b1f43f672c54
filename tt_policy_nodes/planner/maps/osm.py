"""Reads a Lanelet2 map from an `.osm` file, into the frame that Autoware's map loader gives it."""

from __future__ import annotations

import os
from pathlib import Path
from xml.parsers import expat

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import parse_yaml, refuse_lfs_pointer
from tt_policy_nodes.planner.maps.lanelets import LARGEST_MAP, Lanelet, LaneletMap, Line, within_memory
from tt_policy_nodes.planner.maps.osm_document import Document, LaneletRelation

_AGREEMENT = 0.1  # m, between a node's local coordinates and its projected ones
_MGRS_SQUARE = 100_000.0  # m; MGRS is the default projection of Autoware's map loader


def read_osm(path: str | os.PathLike[str]) -> LaneletMap:
    """Positions are the nodes' `local_x` and `local_y`, or else their latitude and longitude in MGRS."""
    path = Path(path).expanduser()
    refuse_lfs_pointer(path, InputError)
    with within_memory(f"The map {path}"):
        try:
            return _read(path)
        except OSError as error:
            raise InputError(f"The map {path} cannot be read: {error.strerror}.") from None
        except expat.ExpatError as error:
            if error.code == expat.errors.codes[expat.errors.XML_ERROR_NO_MEMORY]:
                raise MemoryError from None
            raise InputError(f"The map {path} is cut off or is not valid XML: {error}.") from None
        except InputError as error:
            raise InputError(f"The map {path} cannot be used: {str(error).rstrip('.')}.") from None


def _read(path: Path) -> LaneletMap:
    if path.stat().st_size > LARGEST_MAP:
        raise InputError(f"it is larger than {LARGEST_MAP >> 20} MiB. Cut out the area that you need")
    document = Document(path)
    lines, polygons = _lines(document, _positions(document, path.with_name("map_projector_info.yaml")))
    lanelets = [_lanelet(*relation, document, lines) for relation in document.lanelets.items()]
    return LaneletMap(lanelets, list(lines.values()), polygons)


def _positions(document: Document, projector_info: Path) -> np.ndarray:
    points, ids = np.frombuffer(document.local).reshape(-1, 3), document.node_ids
    points[np.isnan(points[:, 2]), 2] = 0
    lacking = np.isnan(points).any(axis=1)
    if not lacking.any():
        return points
    require_mgrs(projector_info)
    if document.bad_angle:
        raise document.bad_angle
    angles = np.frombuffer(document.angles).reshape(-1, 2)
    placed = (angles[:, 0] >= -80) & (angles[:, 0] <= 84) & (np.abs(angles[:, 1]) <= 180)
    if (lacking & ~placed).any():
        node_id = ids[int(np.argmax(lacking & ~placed))]
        raise InputError(f"node {node_id} has neither local_x and local_y nor a lat and lon within MGRS")
    angles[~placed] = angles[np.argmax(placed)]
    projected, both = to_mgrs(angles), placed & ~lacking
    if (np.abs(projected[both] - points[both, :2]) > _AGREEMENT).any():
        raise InputError(
            f"node {ids[int(np.argmax(lacking))]} has no local_x and local_y, and those of other nodes "
            "are not their MGRS coordinates. Give them to all nodes"
        )
    np.copyto(points[:, :2], projected, where=lacking[:, None])
    return points


def require_mgrs(projector_info: Path) -> None:
    if not projector_info.is_file():
        return
    content = parse_yaml(projector_info.read_bytes(), projector_info.name, InputError) or {}
    if not isinstance(content, dict):
        raise InputError(f"{projector_info.name} must hold keys and values, such as `projector_type: MGRS`")
    if (named := content.get("projector_type", "MGRS")) != "MGRS":
        raise InputError(
            f"it needs the {named} projection, as {projector_info.name} says, and a file is only read in local "
            "coordinates or MGRS. Take the map from Autoware's map loader instead"
        )


def to_mgrs(angles: np.ndarray) -> np.ndarray:
    """Metres east and north within the 100 km square, from latitudes and longitudes [N, 2]."""
    from pyproj import Proj  # slow to import, and most maps have local coordinates

    latitude, longitude = angles[0]
    utm = Proj(proj="utm", zone=_utm_zone(latitude, longitude), south=bool(latitude < 0), ellps="WGS84")
    metres = np.column_stack(utm(angles[:, 1], angles[:, 0]))
    ends = np.array([metres.min(axis=0), metres.max(axis=0)])
    if not np.isfinite(ends).all() or np.ptp(ends // _MGRS_SQUARE, axis=0).any():
        raise InputError("its nodes lie in more than one 100 km square of MGRS. Give them local_x and local_y")
    return np.remainder(metres, _MGRS_SQUARE, out=metres)


def _utm_zone(latitude: float, longitude: float) -> int:
    if 56 <= latitude < 64 and 3 <= longitude < 6:  # the west of Norway
        return 32
    if latitude >= 72 and 0 <= longitude < 42:  # Svalbard
        return 31 + 2 * int((longitude + 3) // 12)
    return int((longitude + 180) // 6) % 60 + 1


def _lines(document: Document, points: np.ndarray) -> tuple[dict[int, Line], list[Line]]:
    """The line strings by their ids, and the polygons."""
    ids, way_nodes = np.frombuffer(document.node_ids, np.int64), np.frombuffer(document.way_nodes, np.int64)
    order = np.argsort(ids, kind="stable")  # of two nodes with one id, the later counts
    lines, polygons = {}, []
    for way_id in list(document.ways):
        way = document.ways.pop(way_id)
        wanted = way_nodes[way.nodes.start : way.nodes.stop]
        found = order[np.searchsorted(ids, wanted, "right", order) - 1] if len(ids) else order
        if len(missing := wanted[ids[found] != wanted] if len(ids) else wanted):
            raise InputError(f"way {way_id} refers to node {missing[0]}, which is not in the file")
        if way.is_area:
            polygons.append(Line(way_id, points[found], way.type))
        else:
            lines[way_id] = Line(way_id, points[found], way.type)
    return lines, polygons


def _lanelet(lanelet_id: int, relation: LaneletRelation, document: Document, lines: dict[int, Line]) -> Lanelet:
    def line(role: str) -> Line:
        ways = relation.members_as(role)
        if len(ways) != 1:
            raise InputError(f"lanelet {lanelet_id} has {len(ways)} members in the role '{role}', not 1")
        if ways[0] not in lines:
            raise InputError(f"lanelet {lanelet_id} refers to way {ways[0]}, which is not in the file")
        return lines[ways[0]]

    rules = relation.members_as("regulatory_element")
    if missing := [rule for rule in rules if rule not in document.subtypes and rule not in document.lanelets]:
        raise InputError(f"lanelet {lanelet_id} refers to regulatory element {missing[0]}, which is not in the file")
    light = next((rule for rule in rules if document.subtypes.get(rule) == "traffic_light"), None)
    centre = line("centerline") if relation.members_as("centerline") else None
    return Lanelet(lanelet_id, *_aligned(line("left"), line("right")), centre, relation.tags, light)


def _aligned(left: Line, right: Line) -> tuple[Line, Line]:
    """The bounds in the direction that puts `left` on the left. Lanelets that share a way may use it either way."""
    if min(len(left.points), len(right.points)) < 2:
        return left, right
    if _side(left.points, _middle(right.points)) >= 0:
        left = left.inverted()
    if _side(right.points, _middle(left.points)) <= 0:
        right = right.inverted()
    return left, right


def _middle(line: np.ndarray) -> np.ndarray:
    return line[len(line) // 2] if len(line) > 2 else line.mean(axis=0)


def _side(line: np.ndarray, point: np.ndarray) -> float:
    """Above zero if the point lies to the left of the line's nearest part."""
    steps, offsets = np.diff(line[:, :2], axis=0), point[:2] - line[:-1, :2]
    squares = (steps * steps).sum(axis=1)
    steps, offsets, squares = steps[squares > 0], offsets[squares > 0], squares[squares > 0]
    if not len(steps):
        return 0.0
    along = np.clip((offsets * steps).sum(axis=1) / squares, 0, 1)
    distances = np.linalg.norm(offsets - along[:, None] * steps, axis=1)
    sides = (steps[:, 0] * offsets[:, 1] - steps[:, 1] * offsets[:, 0]) / np.sqrt(squares)
    return float(sides[distances <= distances.min() + 1e-9].sum())  # at a corner, both of its segments count
