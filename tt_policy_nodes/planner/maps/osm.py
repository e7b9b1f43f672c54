"""Reads a Lanelet2 map from an `.osm` file, into the frame that Autoware's map loader gives it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import parse_yaml
from tt_policy_nodes.planner.maps.lanelets import LARGEST_MAP, Lanelet, LaneletMap, Line

_AGREEMENT = 0.1  # m, between a node's local coordinates and its projected ones
_MGRS_SQUARE = 100_000.0  # m; MGRS is the default projection of Autoware's map loader


@dataclass
class _Element:
    attributes: dict[str, str]
    tags: dict[str, str] = field(default_factory=dict)
    members: list[tuple[str, int]] = field(default_factory=list)  # role and id; a way's nodes have no role

    def members_as(self, role: str) -> list[int]:
        return [member for member_role, member in self.members if member_role == role]


def read_osm(path: str | os.PathLike[str]) -> LaneletMap:
    """Positions are the nodes' `local_x` and `local_y`, or else their latitude and longitude in MGRS."""
    path = Path(path).expanduser()
    try:
        document = _Document(path)
        points = _positions(document.nodes, path.with_name("map_projector_info.yaml"))
        return _assemble(document, points)
    except OSError as error:
        raise InputError(f"The map {path} cannot be read: {error.strerror}.") from None
    except expat.ExpatError as error:
        raise InputError(f"The map {path} is cut off or is not valid XML: {error}.") from None
    except InputError as error:
        raise InputError(f"The map {path} cannot be used: {str(error).rstrip('.')}.") from None


class _Document:
    def __init__(self, path: Path) -> None:
        self.nodes: dict[int, _Element] = {}
        self.ways: dict[int, _Element] = {}
        self.relations: dict[int, _Element] = {}
        self._layers = {"node": self.nodes, "way": self.ways, "relation": self.relations}
        self._open: _Element | None = None
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.EntityDeclHandler = self._refuse_entity
        if path.stat().st_size > LARGEST_MAP:
            raise InputError(f"it is larger than {LARGEST_MAP >> 20} MiB. Cut out the area that you need")
        try:
            self._parser.Parse(path.read_bytes().lstrip(b" \t\r\n"), True)
        except InputError:
            raise
        except (LookupError, ValueError) as error:
            raise InputError(f"its encoding is not supported ({error}). Save it as UTF-8") from None

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        try:
            if name in self._layers:
                self._open = _Element(attributes)
                if attributes.get("action") != "delete":  # JOSM keeps what was deleted in the file
                    self._layers[name][_identifier(attributes["id"])] = self._open
            elif self._open and name == "tag":
                self._open.tags[attributes["k"]] = attributes.get("v", "")
            elif self._open and name in ("nd", "member"):
                self._open.members.append((attributes.get("role", ""), _identifier(attributes["ref"])))
        except (KeyError, ValueError):
            needed = {"tag": "k", "nd": "ref", "member": "ref"}.get(name, "id")
            raise InputError(f"the <{name}> in line {self._parser.CurrentLineNumber} has no valid {needed}") from None

    def _end(self, name: str) -> None:
        if name in self._layers:
            self._open = None

    def _refuse_entity(self, name: str, *details: object) -> None:
        raise InputError(f"it declares the XML entity '{name}', and entities are not expanded")


def _identifier(text: str) -> int:
    number = int(text)
    if not -(2**63) <= number < 2**63:
        raise ValueError(text)
    return number


def _number(node_id: int, name: str, text: str) -> float:
    """NaN where the file gives none."""
    if not text.strip():
        return math.nan
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise InputError(f"the {name} of node {node_id} is '{text}', not a number such as 12.5")


def _positions(nodes: dict[int, _Element], projector_info: Path) -> dict[int, list[float]]:
    points = np.array(
        [
            [_number(i, key, node.tags.get(key, "")) for key in ("local_x", "local_y", "ele")]
            for i, node in nodes.items()
        ]
    ).reshape(-1, 3)
    points[:, 2] = np.nan_to_num(points[:, 2])
    lacking = np.isnan(points).any(axis=1)
    if lacking.any():
        require_mgrs(projector_info)
        angles = np.array(
            [[_number(i, key, node.attributes.get(key, "")) for key in ("lat", "lon")] for i, node in nodes.items()]
        )
        placed = (angles[:, 0] >= -80) & (angles[:, 0] <= 84) & (np.abs(angles[:, 1]) <= 180)
        if (lacking & ~placed).any():
            node_id = list(nodes)[np.argmax(lacking & ~placed)]
            raise InputError(f"node {node_id} has neither local_x and local_y nor a lat and lon within MGRS")
        projected = to_mgrs(angles[placed])
        if (np.abs(projected - points[placed, :2]) > _AGREEMENT).any():
            raise InputError(
                f"node {list(nodes)[np.argmax(lacking)]} has no local_x and local_y, and those of other nodes "
                "are not their MGRS coordinates. Give them to all nodes"
            )
        points[lacking, :2] = projected[lacking[placed]]
    return dict(zip(nodes, points.tolist(), strict=True))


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
    metres = np.column_stack(utm(angles[:, 1].tolist(), angles[:, 0].tolist()))
    if not np.isfinite(metres).all() or np.ptp(metres // _MGRS_SQUARE, axis=0).any():
        raise InputError("its nodes lie in more than one 100 km square of MGRS. Give them local_x and local_y")
    return metres % _MGRS_SQUARE


def _utm_zone(latitude: float, longitude: float) -> int:
    if 56 <= latitude < 64 and 3 <= longitude < 6:  # the west of Norway
        return 32
    if latitude >= 72 and 0 <= longitude < 42:  # Svalbard
        return 31 + 2 * int((longitude + 3) // 12)
    return int((longitude + 180) // 6) % 60 + 1


def _assemble(document: _Document, points: dict[int, list[float]]) -> LaneletMap:
    lines: dict[int, Line] = {}
    polygons = []
    for way_id, way in document.ways.items():
        try:
            vertices = np.array([points[node] for _, node in way.members]).reshape(-1, 3)
        except KeyError as error:
            raise InputError(f"way {way_id} refers to node {error}, which is not in the file") from None
        if way.tags.get("area") in ("yes", "true", "1"):
            polygons.append(Line(way_id, vertices, way.tags.get("type", "")))
        else:
            lines[way_id] = Line(way_id, vertices, way.tags.get("type", ""))
    lanelets = [
        _lanelet(relation_id, document.relations, lines)
        for relation_id, relation in document.relations.items()
        if relation.tags.get("type") == "lanelet"
    ]
    return LaneletMap(lanelets, list(lines.values()), polygons)


def _lanelet(lanelet_id: int, relations: dict[int, _Element], lines: dict[int, Line]) -> Lanelet:
    relation = relations[lanelet_id]

    def line(role: str) -> Line:
        ways = relation.members_as(role)
        if len(ways) != 1:
            raise InputError(f"lanelet {lanelet_id} has {len(ways)} members in the role '{role}', not 1")
        if ways[0] not in lines:
            raise InputError(f"lanelet {lanelet_id} refers to way {ways[0]}, which is not in the file")
        return lines[ways[0]]

    rules = relation.members_as("regulatory_element")
    if missing := [rule for rule in rules if rule not in relations]:
        raise InputError(f"lanelet {lanelet_id} refers to regulatory element {missing[0]}, which is not in the file")
    light = next((rule for rule in rules if relations[rule].tags.get("subtype") == "traffic_light"), None)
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
