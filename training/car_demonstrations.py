"""Scripted driving: a moment somewhere on a route, and the eight seconds that a careful driver would make of it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.demo.car_body import VEHICLE
from tt_policy_nodes.demo.car_traffic import AMBER, GREEN, OTHER_LENGTH, RED
from tt_policy_nodes.driving.town import COURSES, Course
from tt_policy_nodes.planner.checkpoint.config import STEP_SECONDS, PlannerConfig
from tt_policy_nodes.planner.entities import HISTORY_ROWS

_FRONT = VEHICLE.wheel_base + VEHICLE.front_overhang  # metres, like every length here
_CRUISE, _TURNING, _BRAKING = 8.0, 5.5, 1.8  # m/s, m/s and m/s²
_GAP, _SHORT_OF_LINE = 4.5, 3.0  # at which it stands
_SETTLING = 8.0  # over which an offset from the centre line fades


@dataclass(frozen=True)
class Moment:
    """Poses are x, y and yaw in the map, 0.1 s apart."""

    course: Course
    light: int
    ego: np.ndarray  # [81, 3], from now on
    other: np.ndarray  # [HISTORY_ROWS + 80, 3]; the history ends now


def demonstrate(random: np.random.Generator) -> Moment:
    course = COURSES[random.integers(len(COURSES))]
    line = course.stop_line - _FRONT
    along = line - random.uniform(-1, 25) if random.random() < 0.3 else random.uniform(0, course.goal + 3)
    light = int(random.choice([GREEN, AMBER, RED], p=[0.5, 0.2, 0.3])) if along < line + 1 else GREEN
    gap = random.uniform(1, random.choice([15, 30, 70]))
    speed = random.choice([0, random.uniform(0, 9)], p=[0.3, 0.7])
    seconds = np.arange(1 - HISTORY_ROWS, PlannerConfig.future_len + 1) * STEP_SECONDS
    other = along + _FRONT + gap + OTHER_LENGTH / 2 + speed * seconds
    other = np.minimum(other, course.length - OTHER_LENGTH)

    stops = other[HISTORY_ROWS:] - OTHER_LENGTH / 2 - _GAP - _FRONT
    stops = np.minimum(stops, course.goal + 6 if light == GREEN else line - _SHORT_OF_LINE)
    places = [along]
    for stop in stops.tolist():
        places.append(places[-1] + STEP_SECONDS * _speed(course, places[-1], stop))
    left = random.normal(0, 0.4) * np.exp(-(((np.array(places) - along) / _SETTLING) ** 2))
    ego = course.poses(places, left)
    ego[0, 2] += random.normal(0, 0.05)
    return Moment(course, light, ego, course.poses(other))


def _speed(course: Course, along: float, stop: float) -> float:
    """It depends on the place alone, since the network is not shown the car's own past."""
    room = max(stop - along, 0.0)
    speed = min(_CRUISE, math.sqrt(2 * _BRAKING * room), room)
    if course.turn == "straight":
        return speed
    to_turn = max(course.stop_line - along, along - course.stop_line - course.lanes[-2].length, 0.0)
    return min(speed, math.sqrt(_TURNING**2 + 2 * _BRAKING * to_turn))
