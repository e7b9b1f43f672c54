"""A scenario set on its map: where everything starts, and what the objects and the lights do in time."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.driving.route import Route
from tt_policy_nodes.driving.scenario import COLOURS, Actor, Place, Scenario, Signal
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner.maps.lanelets import LaneletMap
from tt_policy_nodes.scoring.road import RoadRules
from tt_policy_nodes.scoring.shapes import Obstacles

GREEN = COLOURS.index("green") + 1
_SIZES = {  # length and width, by label
    "car": (4.5, 1.8),
    "truck": (8.0, 2.5),
    "bus": (11.0, 2.5),
    "trailer": (12.0, 2.5),
    "motorcycle": (2.2, 0.8),
    "bicycle": (1.8, 0.6),
}
_SMALL = (0.6, 0.6)
_FARTHEST_ASIDE = 50.0  # m from the route, of a place that is given in the map
_MOVING = 0.05  # m/s


@dataclass(frozen=True)
class Spot:
    along: float  # from the route's start
    left: float
    pose: np.ndarray


class Script:
    """One object's motion. Its speed along its route and its offset change evenly from one row to the next."""

    def __init__(self, actor: Actor, name: str, route: Route, spot: Spot) -> None:
        self.actor, self.name, self.route, self.spot = actor, name, route, spot
        length, width = _SIZES.get(actor.label, _SMALL)
        length = actor.length or length
        self.size = length, length if actor.shape == "cylinder" else actor.width or width
        speeds = {0.0: actor.speed} | {row.time: row.speed for row in actor.script if row.speed is not None}
        lefts = {0.0: spot.left} | {row.time: row.left for row in actor.script if row.left is not None}
        self._speeds, self._lefts = np.array([*speeds.items()]).T, np.array([*lefts.items()]).T
        times, values = self._speeds
        self._covered = np.append(0, (np.diff(times) * (values[1:] + values[:-1]) / 2).cumsum())

    def state(self, seconds: float, begun: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The pose, its rates and the height. Until the script has `begun`, the object keeps its first speed."""
        time = max(seconds - begun, 0.0)
        times, speeds = self._speeds
        row, speed = bisect_right(times, time) - 1, float(np.interp(time, times, speeds))
        along = self.spot.along + speeds[0] * (seconds - time)
        along += self._covered[row] + (time - times[row]) * (speeds[row] + speed) / 2
        left, soon = np.interp([time, time + 1e-3], *self._lefts)
        sideways = (soon - left) / 1e-3 if seconds >= begun else 0.0
        pose = self.route.poses(along, left)
        cos, sin = math.cos(pose[2]), math.sin(pose[2])
        rates = np.array([cos * speed - sin * sideways, sin * speed + cos * sideways, 0.0])
        is_moving = math.hypot(speed, sideways) > _MOVING
        pose[2] += math.atan2(sideways, speed) if is_moving else math.radians(self.actor.turned)
        return pose, rates, self.route.height(along)


class Stage:
    """It holds nothing of a run, and its errors name the scenario's keys."""

    def __init__(self, scenario: Scenario, lanelet_map: LaneletMap) -> None:
        self.scenario = scenario
        self.route = route = Route(lanelet_map, scenario.route)
        self.road = RoadRules(lanelet_map, route.poses(np.linspace(0, route.length, 100))[:, :2])
        self.stops = route.stops(self.road.stop_lines)
        if scenario.measured_from == "stop_line" and not self.stops:
            raise ConfigError("measured_from is stop_line, and the route has no traffic light.")
        self._origin = self.stops[0][0] if scenario.measured_from == "stop_line" else 0.0
        self.start, self.goal = self._spot(scenario.start, route, "start"), self._spot(scenario.goal, route, "goal")
        for key, spot in (("start", self.start), ("goal", self.goal)):
            if not 0 <= spot.along <= route.length:
                ends = f"{0 - self._origin:.1f} to {route.length - self._origin:.1f} m"
                raise ConfigError(
                    f"{key} is {spot.along - self._origin:.1f} m along the route, which runs from {ends}."
                )
        if self.goal.along <= self.start.along:
            raise ConfigError("goal must lie farther along the route than start.")

        self.scripts: list[Script] = []
        for index, actor in enumerate(scenario.objects):
            key, name = f"objects[{index}]", actor.name or f"{actor.label} {index}"
            if any(name == other.name for other in self.scripts):
                raise ConfigError(f"{key}.name is '{name}', as is that of an earlier object.")
            own = Route(lanelet_map, actor.route, f"{key}.route") if actor.route else route
            self.scripts.append(Script(actor, name, own, self._spot(actor, own, key)))
        self.signals: dict[int, Signal] = {}
        for index, signal in enumerate(scenario.lights):
            self.signals[self._group(signal, f"lights[{index}]")] = signal

    def obstacles(self, seconds: float, begun: list[float]) -> tuple[Obstacles, list[float]]:
        """With their heights. `begun` has the time at which each script began, or infinity."""
        states = [script.state(seconds, time) for script, time in zip(self.scripts, begun, strict=True)]
        obstacles = Obstacles(
            [script.name for script in self.scripts],
            np.array([pose for pose, _, _ in states]).reshape(-1, 3),
            np.array([rates for _, rates, _ in states]).reshape(-1, 3),
            np.array([script.size for script in self.scripts]).reshape(-1, 2),
            np.array([script.actor.shape == "cylinder" for script in self.scripts], bool),
        )
        return obstacles, [height for _, _, height in states]

    def colours(self, seconds: float, begun: dict[int, float]) -> dict[int, int]:
        """By group. A light is green before its first phase, and so is one of the route that has no phases."""
        colours = {line.group: GREEN for _, line in self.stops}
        for group, signal in self.signals.items():
            time = max(seconds - begun[group], 0.0) if begun[group] <= max(seconds, 0.0) else -1.0
            past = [phase.colour for phase in signal.phases if phase.time <= time]
            colours[group] = COLOURS.index(past[-1]) + 1 if past else GREEN
        return colours

    def _spot(self, place: Place, route: Route, key: str) -> Spot:
        if place.along is None:
            along, left = (float(values[0]) for values in route.places(np.array([[place.x, place.y]])))
            if math.hypot(left, along - min(max(along, 0), route.length)) > _FARTHEST_ASIDE:
                raise ConfigError(f"{key} has an x and y that are over {_FARTHEST_ASIDE:g} m from its route.")
        else:
            along, left = place.along + (self._origin if route is self.route else 0.0), place.left or 0.0
        return Spot(along, left, route.poses(along, left) + np.array([0, 0, math.radians(place.turned)]))

    def _group(self, signal: Signal, key: str) -> int:
        if signal.group is None and not self.stops:
            raise ConfigError(f"{key} has no group, and the route has no traffic light.")
        group = self.stops[0][1].group if signal.group is None else signal.group
        if group not in (known := sorted({line.group for line in self.road.stop_lines})):
            listed = ", ".join(map(str, known)) or "none"
            raise ConfigError(f"{key}.group is {group}, which is no traffic light near the route. Known: {listed}.")
        if group in self.signals:
            raise ConfigError(f"{key} is for the light {group}, as is an earlier entry.")
        return group
