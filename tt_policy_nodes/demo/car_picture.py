"""The town from above."""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np

from tt_policy_nodes.demo.car_map import LANE_WIDTH, LANES, SIGNAL, STOP_LINE, Course
from tt_policy_nodes.demo.car_traffic import AMBER, GREEN, RED
from tt_policy_nodes.demo.world import PICTURE_SIZE

_Colour = tuple[int, int, int]

_CENTRE, _SCALE = np.array([-23.0, -2.0]), 3.3  # of the view, in metres; pixels a metre
_BITS = 4  # of a pixel's fractions
_GRASS, _ROAD, _ROUTE, _PAINT = (214, 226, 205), (120, 124, 132), (84, 88, 98), (245, 245, 245)
_EGO, _OTHER, _PLAN, _HOUSING = (40, 130, 255), (250, 250, 250), (110, 225, 255), (30, 30, 30)
_LAMPS = {RED: (240, 40, 40), AMBER: (255, 185, 0), GREEN: (40, 210, 90)}


def draw(course: Course, light: int, ego: np.ndarray, other: np.ndarray, plan: np.ndarray | None) -> np.ndarray:
    """`ego` and `other` are outlines, and `plan` is points in the map."""
    picture = _town(course).copy()
    _line(picture, STOP_LINE, _LAMPS[light], 2)
    for radius, colour in ((8, _HOUSING), (6, _LAMPS[light])):
        centre = _pixels(SIGNAL[1] - (0, 1)).tolist()
        cv2.circle(picture, centre, radius << _BITS, colour, cv2.FILLED, cv2.LINE_AA, _BITS)
    if plan is not None:
        _line(picture, plan, _PLAN, 2)
    _fill(picture, other, _OTHER)
    _fill(picture, ego, _EGO)
    return picture


@cache
def _town(course: Course) -> np.ndarray:
    picture = np.full((PICTURE_SIZE[1], PICTURE_SIZE[0], 3), _GRASS, np.uint8)
    half = LANE_WIDTH / 2
    for lane in LANES:
        shape = np.vstack([lane.line(half), lane.line(-half)[::-1]])
        for quarters in range(4 if lane.turn else 1):  # the map has turning lanes from one side only
            _fill(picture, shape @ np.linalg.matrix_power([[0, 1], [-1, 0]], quarters), _ROAD)
    for lane in course.lanes:
        _fill(picture, np.vstack([lane.line(half), lane.line(-half)[::-1]]), _ROUTE)
    for lane in LANES:
        if not lane.turn:
            _line(picture, lane.line(half), _PAINT, 1)
    _line(picture, course.poses([course.goal] * 2, [half, -half])[:, :2], _PAINT, 3)
    return picture


def _pixels(points: np.ndarray) -> np.ndarray:
    return (((points - _CENTRE) * (_SCALE, -_SCALE) + np.divide(PICTURE_SIZE, 2)) * 2**_BITS).round().astype(np.int32)


def _fill(picture: np.ndarray, points: np.ndarray, colour: _Colour) -> None:
    cv2.fillPoly(picture, [_pixels(points)], colour, cv2.LINE_AA, _BITS)


def _line(picture: np.ndarray, points: np.ndarray, colour: _Colour, width: int) -> None:
    cv2.polylines(picture, [_pixels(points)], False, colour, width, cv2.LINE_AA, _BITS)
