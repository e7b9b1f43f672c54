"""The built-in map: a two-way road with a bend, then a crossroads with a traffic light."""

from __future__ import annotations

import itertools
import math
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.planner.maps.lanelets import LaneletMap
from tt_policy_nodes.planner.maps.osm import read_osm

LANE_WIDTH = 4.0  # metres, like every length here
SPEED_LIMIT = 30  # km/h
LIGHT = 100  # the id of the traffic light's group
JUNCTION = 14.0  # from the origin, which is its middle, to each side
_EXIT = 50.0
_GOAL = 18.0  # into an exit
_SPACING = 0.25  # of a course's points


@dataclass(frozen=True)
class Lane:
    """An arc or a straight."""

    id: int
    start: tuple[float, float, float]  # x, y, yaw
    length: float
    curvature: float = 0.0
    turn: str = ""  # Lanelet2's turn_direction, inside the junction

    def poses(self, along: ArrayLike, left: float = 0.0) -> np.ndarray:
        """x, y and yaw [..., 3]."""
        x, y, yaw = self.start
        along = np.asarray(along, float)
        turned = along * self.curvature
        chord, heading = along * np.sinc(turned / math.tau), yaw + turned
        x = x + chord * np.cos(yaw + turned / 2) - left * np.sin(heading)
        y = y + chord * np.sin(yaw + turned / 2) + left * np.cos(heading)
        return np.stack([x, y, heading], axis=-1)

    def line(self, left: float) -> np.ndarray:
        count = math.ceil(self.length) if self.curvature else 2
        return self.poses(np.linspace(0, self.length, count), left)[:, :2]

    def then(self, lane_id: int, length: float, curvature: float = 0.0, turn: str = "") -> Lane:
        return Lane(lane_id, tuple(self.poses(self.length).tolist()), length, curvature, turn)

    def oncoming(self) -> Lane:
        x, y, yaw = self.poses(self.length, LANE_WIDTH).tolist()
        stretch = 1 - LANE_WIDTH * self.curvature
        return Lane(self.id + 20, (x, y, yaw + math.pi), self.length * stretch, -self.curvature / stretch)


@dataclass(frozen=True)
class Course:
    """The lanes of one route. A place on it is the distance along its centre line, and to the left of that."""

    lanes: tuple[Lane, ...]

    @property
    def turn(self) -> str:
        return self.lanes[-2].turn

    @cached_property
    def length(self) -> float:
        return sum(lane.length for lane in self.lanes)

    @cached_property
    def stop_line(self) -> float:
        return sum(lane.length for lane in self.lanes[:-2])

    @property
    def goal(self) -> float:
        return self.length - _EXIT + _GOAL

    @cached_property
    def _table(self) -> np.ndarray:
        """Rows of distance, x, y and yaw."""
        parts, before = [], 0.0
        for lane in self.lanes:
            along = np.arange(0, lane.length, _SPACING)
            parts.append(np.vstack([before + along, lane.poses(along).T]))
            before += lane.length
        return np.hstack(parts)

    def poses(self, along: ArrayLike, left: ArrayLike = 0.0) -> np.ndarray:
        """x, y and yaw [..., 3]."""
        x, y, yaw = (np.interp(np.asarray(along, float), self._table[0], row) for row in self._table[1:])
        return np.stack([x - np.sin(yaw) * left, y + np.cos(yaw) * left, yaw], axis=-1)

    def places(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far along and how far to the left the points [N, 2] are."""
        nearest = np.hypot(points[:, :1] - self._table[1], points[:, 1:] - self._table[2]).argmin(axis=1)
        along, x, y, yaw = self._table[:, nearest]
        dx, dy = points[:, 0] - x, points[:, 1] - y
        return along + dx * np.cos(yaw) + dy * np.sin(yaw), dy * np.cos(yaw) - dx * np.sin(yaw)


def _courses() -> tuple[Course, ...]:
    straight, radius, bend = 28.0, 30.0, math.radians(60)
    x = -JUNCTION - straight - radius * math.sin(bend) - straight * math.cos(bend)
    y = -LANE_WIDTH / 2 - radius * (1 - math.cos(bend)) - straight * math.sin(bend)
    first = Lane(1, (x, y, bend), straight)
    second = first.then(2, radius * bend, -1 / radius)
    third = second.then(3, straight)
    wide, tight = JUNCTION + LANE_WIDTH / 2, JUNCTION - LANE_WIDTH / 2
    turns = (
        third.then(4, wide * math.pi / 2, 1 / wide, "left"),
        third.then(5, 2 * JUNCTION, 0.0, "straight"),
        third.then(6, tight * math.pi / 2, -1 / tight, "right"),
    )
    return tuple(Course((first, second, third, turn, turn.then(turn.id + 3, _EXIT))) for turn in turns)


COURSES = _courses()
_DRIVEN = list(dict.fromkeys(lane for course in COURSES for lane in course.lanes))
LANES = (*_DRIVEN, *(lane.oncoming() for lane in _DRIVEN if not lane.turn))
STOP_LINE = np.array([(-JUNCTION, 0), (-JUNCTION, -LANE_WIDTH)])
SIGNAL = np.array([(-JUNCTION, -LANE_WIDTH - 2), (-JUNCTION, -LANE_WIDTH - 3)])  # the lamps' lower edge
CROSSROADS = JUNCTION * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def osm() -> str:
    """The town as a Lanelet2 file, in local coordinates."""
    root, ids = ElementTree.Element("osm"), itertools.count(1000)

    def element(kind: str, number: int, tags: dict[str, object], **attributes: str) -> ElementTree.Element:
        made = ElementTree.SubElement(root, kind, {"id": str(number), **attributes})
        for key, value in tags.items():
            ElementTree.SubElement(made, "tag", k=key, v=str(value))
        return made

    nodes: dict[tuple[float, float], int] = {}  # lanes that meet share their end points

    def way(points: np.ndarray, **tags: object) -> tuple[str, int]:
        places = [(x, y) for x, y in points.round(3).tolist()]
        for x, y in places:
            if (x, y) not in nodes:
                nodes[x, y] = next(ids)
                element("node", nodes[x, y], {"local_x": x, "local_y": y, "ele": 0}, lat="", lon="")
        made = element("way", number := next(ids), tags)
        made.extend([ElementTree.Element("nd", ref=str(nodes[place])) for place in places])
        return "way", number

    def relation(number: int, members: dict[str, tuple[str, int]], **tags: object) -> None:
        made = element("relation", number, tags)
        for role, (kind, member) in members.items():
            ElementTree.SubElement(made, "member", type=kind, role=role, ref=str(member))

    way(CROSSROADS, type="intersection_area", area="yes")
    signal = {"refers": way(SIGNAL, type="traffic_light"), "ref_line": way(STOP_LINE, type="stop_line")}
    relation(LIGHT, signal, type="regulatory_element", subtype="traffic_light")
    for lane in LANES:
        members = {
            "left": way(lane.line(LANE_WIDTH / 2), type="virtual" if lane.turn else "line_thin"),
            "right": way(lane.line(-LANE_WIDTH / 2), type="virtual" if lane.turn else "curbstone"),
            "centerline": way(lane.line(0)),
        }
        if lane.turn:
            members["regulatory_element"] = "relation", LIGHT
        turn = {"turn_direction": lane.turn} if lane.turn else {}
        relation(lane.id, members, type="lanelet", subtype="road", speed_limit=SPEED_LIMIT, one_way="yes", **turn)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


@cache
def lanelet_map() -> LaneletMap:
    with tempfile.TemporaryDirectory(prefix="tt-policy-") as folder:
        Path(folder, "town.osm").write_text(osm(), encoding="utf-8")
        return read_osm(Path(folder, "town.osm"))
