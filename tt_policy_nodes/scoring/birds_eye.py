"""A moment of a drive from above, for reports and films. North, the map's y, is up."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from tt_policy_nodes.planner.scene.lights import Light
from tt_policy_nodes.scoring.road import RoadRules, outline_of

_Colour = tuple[int, int, int]

LEGEND = (
    "The vehicle is blue, its plan light blue, the drive orange and objects white, in a ring if small. Road "
    "borders are black, a stop line has its light's colour, and a route is darker, with a white bar at the goal."
)
SIZE = (480, 360)  # width, height
_BITS = 4  # of a pixel's fractions
_FARTHEST = 2**24  # of a point that OpenCV is given, in those fractions
_SCALE = 6.0  # pixels a metre
_RING = 8  # pixels
_GRASS, _ROAD, _ROUTE, _PAINT, _INK = (214, 226, 205), (120, 124, 132), (84, 88, 98), (245, 245, 245), (30, 30, 30)
_EGO, _OTHER, _PLAN, _DRIVEN = (40, 130, 255), (250, 250, 250), (110, 225, 255), (255, 150, 40)
_LAMPS = {Light.RED: (240, 40, 40), Light.AMBER: (255, 185, 0), Light.GREEN: (40, 210, 90)}


@dataclass(frozen=True, eq=False)
class Moment:
    """Outlines and lines are points [N, 2] in the map."""

    ego: np.ndarray
    others: Sequence[np.ndarray] = ()
    plan: np.ndarray | None = None
    lights: Mapping[int, Light] = field(default_factory=dict)  # by group
    driven: np.ndarray | None = None
    recorded: np.ndarray | None = None  # the outline of the vehicle where it really was
    caption: str = ""


class BirdsEye:
    """`route` has ids of lanes, and `goal` is a line across it."""

    def __init__(self, road: RoadRules | None, route: Collection[int] = (), goal: np.ndarray | None = None) -> None:
        lanes = road.lanes if road else []
        self._stop_lines = road.stop_lines if road else []
        painted = [bound for lane in lanes for bound in (lane.left, lane.right) if bound.type.startswith("line_")]
        self._ground: list[tuple[np.ndarray, _Colour, int]] = [  # a width of 0 fills
            *((area, _ROAD, 0) for area in (road.areas if road else ())),
            *((outline_of(lane), _ROAD, 0) for lane in lanes if lane.id not in route),
            *((outline_of(lane), _ROUTE, 0) for lane in lanes if lane.id in route),
            *((bound.points[:, :2], _PAINT, 1) for bound in painted),
            *((border, _INK, 2) for border in (road.borders if road else ())),
            *([] if goal is None else [(goal, _PAINT, 3)]),
        ]
        boxes = [(points.min(axis=0), points.max(axis=0)) for points, _, _ in self._ground]
        self._boxes = np.array(boxes).reshape(-1, 2, 2)

    def draw(
        self, moment: Moment, size: tuple[int, int] = SIZE, view: tuple[np.ndarray, float] | None = None
    ) -> np.ndarray:
        """RGB. `view` is a centre and the pixels for a metre. Without it, the vehicle is in the middle."""
        centre, scale = view or _view_of(moment, size)
        picture = np.full((size[1], size[0], 3), _GRASS, np.uint8)

        def pixels(points: np.ndarray) -> np.ndarray:
            fractions = ((points - centre) * (scale, -scale) + np.divide(size, 2)) * 2**_BITS
            return fractions[~np.isnan(fractions[:, 0])].clip(-_FARTHEST, _FARTHEST).round().astype(np.int32)

        def paint(points: np.ndarray | None, colour: _Colour, width: int, is_closed: bool = False) -> None:
            if points is not None and width:
                cv2.polylines(picture, [pixels(points)], is_closed, colour, width, cv2.LINE_AA, _BITS)
            elif points is not None:
                cv2.fillPoly(picture, [pixels(points)], colour, cv2.LINE_AA, _BITS)

        reach = np.divide(size, 2 * scale)
        is_seen = ((self._boxes[:, 0] < centre + reach) & (self._boxes[:, 1] > centre - reach)).all(axis=1)
        for index in np.flatnonzero(is_seen):
            paint(*self._ground[index])
        for line in self._stop_lines:
            paint(line.points, _LAMPS.get(moment.lights.get(line.group, Light.UNKNOWN), _PAINT), 3)
        paint(moment.driven, _DRIVEN, 2)
        paint(moment.plan, _PLAN, 2)
        for outline in moment.others:
            paint(outline, _OTHER, 0)
            paint(outline, _INK, 1, is_closed=True)
            if np.ptp(outline, axis=0).max() * scale < _RING:  # a pedestrian is a few pixels wide
                middle = pixels(outline.mean(axis=0, keepdims=True))[0].tolist()
                cv2.circle(picture, middle, _RING << _BITS, _OTHER, 1, cv2.LINE_AA, _BITS)
        paint(moment.ego, _EGO, 0)
        paint(moment.recorded, _DRIVEN, 2, is_closed=True)
        if moment.caption:
            bottom, right = size[1] - 10, size[0] - 10
            cv2.line(picture, (right - round(10 * scale), bottom), (right, bottom), _INK, 2)
            for text, place in ((moment.caption, (10, 20)), ("10 m", (right - 40, bottom - 6))):
                cv2.putText(picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, _INK, 1, cv2.LINE_AA)
        return picture


def _view_of(moment: Moment, size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """It shows the vehicle both where it was planned and where it was."""
    points = np.concatenate([moment.ego, *([] if moment.recorded is None else [moment.recorded])])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    return (low + high) / 2, min(_SCALE, float((np.array(size) / (high - low + 20)).min()))
