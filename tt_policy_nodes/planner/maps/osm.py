"""Reads a Lanelet2 map from an `.osm` file, into the frame that Autoware's map loader gives it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TypeVar
from xml.parsers import expat

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import refuse_lfs_pointer
from tt_policy_nodes.planner.maps.lanelets import LARGEST_MAP, Lanelet, LaneletMap, Line, within_memory
from tt_policy_nodes.planner.maps.osm_document import Document, LaneletRelation
from tt_policy_nodes.planner.maps.projection import INFO_FILE, ProjectorInfo, place, read_projector_info

Element = TypeVar("Element", Lanelet, Line)


def read_osm(path: str | os.PathLike[str], use_waypoints: bool = True) -> LaneletMap:
    """A file, or the files of a folder merged. With `use_waypoints`, as in Autoware, drawn centre lines are dropped."""
    path = Path(path).expanduser()
    with _naming(path):
        if not (files := map_files(path)):
            raise InputError("the folder has no .osm file")
        if sum(file.stat().st_size for file in files) > LARGEST_MAP:
            raise InputError(f"it is larger than {LARGEST_MAP >> 20} MiB. Cut out the area that you need")
        info = read_projector_info(projector_file(path))
    parts = []
    for file in files:
        refuse_lfs_pointer(file, InputError)
        with _naming(file):
            parts.append(_read(file, info, use_waypoints))
    return LaneletMap(
        _merged(part.lanelets for part in parts),
        _merged(part.lines for part in parts),
        _merged(part.polygons for part in parts),
    )


def map_files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*.[oO][sS][mM]")) if path.is_dir() else [path]


def projector_file(path: Path) -> Path:
    """Autoware keeps it beside a folder of map cells, as it does beside a file."""
    return path / INFO_FILE if (path / INFO_FILE).is_file() else Path(os.path.normpath(path / os.pardir), INFO_FILE)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    with within_memory(f"The map {path}"):
        try:
            yield
        except OSError as error:
            raise InputError(f"The map {path} cannot be read: {error.strerror}.") from None
        except expat.ExpatError as error:
            if error.code == expat.errors.codes[expat.errors.XML_ERROR_NO_MEMORY]:
                raise MemoryError from None
            raise InputError(f"The map {path} is cut off or is not valid XML: {error}.") from None
        except InputError as error:
            raise InputError(f"The map {path} cannot be used: {str(error).rstrip('.')}.") from None


def _merged(layers: Iterable[list[Element]]) -> list[Element]:
    """Neighbouring cells both hold what crosses their border. The first counts."""
    by_id: dict[int, Element] = {}
    for element in chain.from_iterable(layers):
        by_id.setdefault(element.id, element)
    return list(by_id.values())


def _read(path: Path, info: ProjectorInfo | None, use_waypoints: bool) -> LaneletMap:
    document = Document(path)
    points = np.frombuffer(document.local).reshape(-1, 3)
    if document.bad_angle and (info.projector_type != "Local" if info else np.isnan(points[:, :2]).any()):
        raise document.bad_angle
    place(document.node_ids, points, np.frombuffer(document.angles).reshape(-1, 2), info)
    lines, polygons = _lines(document, points)
    lanelets = [_lanelet(*relation, document, lines, use_waypoints) for relation in document.lanelets.items()]
    return LaneletMap(lanelets, list(lines.values()), polygons)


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


def _lanelet(
    lanelet_id: int, relation: LaneletRelation, document: Document, lines: dict[int, Line], use_waypoints: bool
) -> Lanelet:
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
    stop_line = lines.get(document.ref_lines[light]) if light in document.ref_lines else None
    centre = line("centerline") if relation.members_as("centerline") and not use_waypoints else None
    return Lanelet(lanelet_id, *_aligned(line("left"), line("right")), centre, relation.tags, light, stop_line)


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
