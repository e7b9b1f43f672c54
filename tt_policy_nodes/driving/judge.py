"""Watches a drive step by step, says when it is over and why, and measures it."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import shapely

from tt_policy_nodes.driving.car import Car
from tt_policy_nodes.driving.stage import GREEN, Stage
from tt_policy_nodes.scoring.comfort import comfort, largest
from tt_policy_nodes.scoring.encounters import Encounters
from tt_policy_nodes.scoring.limits import Limits
from tt_policy_nodes.scoring.measures import ARRIVED, CLOSED_LOOP, Reading
from tt_policy_nodes.scoring.shapes import Obstacles, front

PERIOD = 0.05  # seconds
RED = 1
STANDING = 0.1  # m/s
_COMFORT_STEPS = 2  # so that differences are taken over 0.1 s, as they are for plans
_AT_THE_GOAL, _WAITING = 2.0, 5.0  # seconds of standing that end a drive
_REASON = 15.0  # m ahead of the front, within which a light or an object is a reason to stand
_OVERRUN = 20.0  # m past the goal, after which no stop is waited for
_GOAL_WIDTH = 6.0  # m to each side, so that the next lane counts
_ONE = np.zeros(1, int)


class Judge:
    """A drive is one path, whose steps are the calls of `watch`."""

    def __init__(self, stage: Stage, car: Car, limits: Limits) -> None:
        self._stage, self._car, self._limits = stage, car, limits
        self.along = stage.start.along
        self.ending = ""  # a sentence, once the drive is over
        self.encounters = Encounters(car.vehicle)
        self._states: list[tuple[float, ...]] = []  # x, y, yaw and speed
        self._front = front(car.vehicle, car.pose)
        self._standing = self._stuck = self._blocked = 0  # steps in a row
        self._readings = {
            "goal_distance": Reading(None, detail="The drive ended early."),
            "stuck": Reading(0.0),
            "lane_margin": Reading(math.inf),
            "road_border": Reading(None),
            "off_road": Reading(0),
            "red_lights": Reading(0),
        }
        self._was_off_road = False

    def watch(self, obstacles: Obstacles, colours: Mapping[int, int]) -> None:
        car, step = self._car, len(self._states)
        self._states.append((*car.pose.tolist(), car.speed))
        corners = car.outline()
        points = np.vstack([car.pose[:2], corners, (corners + corners[::-1]) / 2])
        along, left = self._stage.route.places(points, self.along)
        self.along = float(along[0])
        self.encounters.add(_ONE, _ONE + step, car.pose[None], obstacles, np.zeros(1))
        self._keep("lane_margin", float((self._stage.route.half_width(along) - np.abs(left)).min()))
        self._watch_road(colours)

        is_standing = car.speed < STANDING
        is_blocked = is_standing and self._is_blocked(obstacles, float(along.max()))
        is_held = any(
            colours[line.group] != GREEN and -_REASON < along.max() - there < 1 for there, line in self._stage.stops
        )
        self._standing = (self._standing + 1) * is_standing
        self._blocked = (self._blocked + 1) * is_blocked
        self._stuck = (self._stuck + 1) * (is_standing and not is_blocked and not is_held)
        self._keep("stuck", self._stuck * PERIOD)
        self.ending = self._accident() or self._arrival(float(left[0]))

    def readings(self) -> dict[str, Reading]:
        states = np.array(self._states)[None]
        sampled = states[:, ::_COMFORT_STEPS]
        felt = comfort(sampled[..., 2], sampled[..., 3], PERIOD * _COMFORT_STEPS)
        over = states[..., 3] - self._stage.road.speed_limits(states[..., :2])
        return {
            **self._readings,
            **self._contacts(),
            **{name: Reading(it.value, it.path, it.step * _COMFORT_STEPS, it.detail) for name, it in felt.items()},
            "speeding": largest(over, "The route has no speed limit."),
        }

    def _contacts(self) -> dict[str, Reading]:
        """Of one path, the objects are counted."""
        readings = self.encounters.readings()
        for name, is_from_behind in (("collisions", False), ("rear_contacts", True)):
            count = sum(contact.is_from_behind == is_from_behind for contact in self.encounters.contacts)
            readings[name] = Reading(count, readings[name].path, readings[name].step, readings[name].detail)
        return readings

    def _watch_road(self, colours: Mapping[int, int]) -> None:
        road, car = self._stage.road, self._car
        border = road.border_distance(car.vehicle, car.pose[None, None])
        if border.value is None:
            self._readings["road_border"] = border
        else:
            self._keep("road_border", border.value)
        is_off_road = bool(road.is_off_road(car.vehicle, car.pose[None])[0])
        if is_off_road and not self._was_off_road:
            self._count("off_road", "leaves the road")
        self._was_off_road = is_off_road
        before, self._front = self._front, front(car.vehicle, car.pose)
        for line, _ in road.crossings(np.array([before, self._front])):
            if colours.get(line.group) == RED:
                self._count("red_lights", f"runs the red light {line.group}")

    def _is_blocked(self, obstacles: Obstacles, bumper: float) -> bool:
        route, ahead = self._stage.route, bumper + np.linspace(0, _REASON, 16)
        half = route.half_width(ahead)
        lane = shapely.polygons(np.vstack([route.poses(ahead, half), route.poses(ahead, -half)[::-1]])[:, :2])
        rows = np.arange(len(obstacles.names))
        return bool(len(rows) and shapely.intersects(lane, obstacles.shapes(rows, np.zeros(len(rows)))).any())

    def _accident(self) -> str:
        """Comfort and speeding fail a drive too, but it goes on."""
        readings = self._readings | self._contacts()
        hit = [contact.name for contact in self.encounters.contacts if not contact.is_from_behind]
        where = f"{self.along:.0f} m along the route"
        sentences = {
            "collisions": f"The car hit {hit[-1] if hit else ''}.",
            "road_border": f"The car came too near a road border {where}.",
            "lane_margin": f"The car left its lane {where}.",
            "off_road": f"The car left the road {where}.",
            "red_lights": "The car ran the red light.",
            "stuck": f"The car got stuck {where}, with nothing in its way.",
        }
        for name, sentence in sentences.items():
            value, limit = readings[name].value, self._limit(name)
            if (
                value is not None
                and limit is not None
                and (value < limit if CLOSED_LOOP[name].at_least else value > limit)
            ):
                return sentence
        return ""

    def _arrival(self, left: float) -> str:
        scenario, goal, step = self._stage.scenario, self._stage.goal, len(self._states) - 1
        limit = self._limit("goal_distance")
        short = goal.along - self.along
        is_there = short <= (ARRIVED if limit is None else limit)
        aside = max(abs(left - goal.left) - _GOAL_WIDTH, 0.0)
        distance = math.hypot(short if scenario.finish == "stop" else max(short, 0.0), aside)
        if scenario.finish == "reach_or_wait" and self._blocked * PERIOD >= _WAITING:
            self._readings["goal_distance"] = Reading(None, detail="The way is blocked, and the car waits.")
            return "The car stopped short of what blocks its way."
        if scenario.finish != "stop" and is_there and not aside:
            ending = "The car reached its goal."
        elif scenario.finish == "stop" and is_there and self._standing * PERIOD >= _AT_THE_GOAL:
            ending = f"The car stopped {abs(short):.1f} m {'short of' if short > 0 else 'past'} its goal."
        elif short < -_OVERRUN:
            ending = "The car drove past its goal."
        elif step * PERIOD >= scenario.time_limit - 1e-9:
            ending = f"The car was still {distance:.0f} m from its goal."
            if is_there and not aside:  # near enough, but it never stood
                self._readings["goal_distance"] = Reading(None, detail="The car did not stop.", is_lacking=True)
                return "The car did not stop at its goal in time."
        else:
            return ""
        self._readings["goal_distance"] = Reading(distance, 0, step)
        return ending

    def _limit(self, name: str) -> float | None:
        return self._limits.get(name, CLOSED_LOOP[name].limit)

    def _keep(self, name: str, value: float) -> None:
        """The worst value so far."""
        worst = self._readings[name].value
        if worst is None or (value < worst if CLOSED_LOOP[name].at_least else value > worst):
            self._readings[name] = Reading(value, 0, len(self._states) - 1)

    def _count(self, name: str, detail: str) -> None:
        first = self._readings[name]
        step, detail = (first.step, first.detail) if first.value else (len(self._states) - 1, detail)
        self._readings[name] = Reading((first.value or 0) + 1, 0, step, detail)
