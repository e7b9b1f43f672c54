"""The demo's scenario. The seed decides the route, and the scripts of the car ahead and of the light."""

from __future__ import annotations

import math

import numpy as np

from tt_policy_nodes.driving.scenario import TOWN, Scenario, parse_scenario
from tt_policy_nodes.driving.town import COURSES

RED, AMBER, GREEN = 1, 2, 3  # TrafficLightElement's colours
OTHER_LENGTH, OTHER_WIDTH = 4.5, 1.8
TIME_LIMIT = 60.0  # seconds

_STEP = 0.05
_ACCELERATION, _BRAKING = 2.5, 3.0  # m/s²
_TURN_SPEED = 6.0  # m/s
_AMBER_SECONDS = 2.0


class Traffic:
    """The car ahead stops once on the way to the junction, and the light changes as it gets there.

    A driver who overlooks either therefore crashes or runs the red light.
    """

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.course = course = COURSES[seed % len(COURSES)]
        start = random.uniform(2, 8)
        left, turned = random.uniform(-0.4, 0.4), random.uniform(-0.05, 0.05)
        self.start = course.poses(start, left) + np.array([0, 0, turned])
        self._start = {"along": start, "left": left, "turned": math.degrees(turned)}

        along, speed, cruise = start + random.uniform(13, 20), 0.0, random.uniform(6.5, 8.5)
        halt, pause = random.uniform(40, 58), random.uniform(2.0, 3.5)
        rows = []
        for _ in range(round(TIME_LIMIT / _STEP)):
            rows.append((along, speed))
            room = (halt if pause > 0 else course.length - OTHER_LENGTH) - along
            turning = course.turn != "straight" and -8 < along - course.stop_line < course.lanes[-2].length
            wanted = min(_TURN_SPEED if turning else cruise, math.sqrt(2 * _BRAKING * max(room, 0)))
            speed += min(max(wanted - speed, -2 * _BRAKING * _STEP), _ACCELERATION * _STEP)
            along += speed * _STEP
            pause -= _STEP * (room <= 0)
        self._other = np.array(rows).T
        self._times = np.arange(len(rows)) * _STEP

        arrival = self._times[np.argmax(self._other[0] > course.stop_line - OTHER_LENGTH / 2)]
        self._amber = arrival - random.uniform(0.0, 1.0)
        self._green = self._amber + _AMBER_SECONDS + random.uniform(4.0, 5.5)

    def scenario(self) -> Scenario:
        """The toy model has learnt to stay safe, not to drive smoothly, so the demo sets no limits on comfort."""
        along, speeds = self._other
        rows = np.flatnonzero(np.abs(np.diff(speeds, 2)) > 1e-9) + 1  # where the acceleration changes
        script = [{"time": self._times[row], "speed": speeds[row]} for row in rows]
        phases = zip((self._amber, self._amber + _AMBER_SECONDS, self._green), ("amber", "red", "green"), strict=True)
        other = {"name": "the car ahead", "length": OTHER_LENGTH, "width": OTHER_WIDTH, "along": along[0]}
        content = {
            "name": "demo",
            "map": TOWN,
            "route": [lane.id for lane in self.course.lanes],
            "start": self._start,
            "goal": {"along": self.course.goal},
            "time_limit": TIME_LIMIT,
            "objects": [{**other, "script": script}],
            "lights": [{"phases": [{"time": time, "colour": colour} for time, colour in phases]}],
            "limits": {
                "lane_margin": 0,
                **dict.fromkeys(("stuck", "speeding", "lateral_acceleration", "yaw_rate"), "none"),
            },
        }
        return parse_scenario(content)

    def other_car(self, seconds: float) -> tuple[np.ndarray, float]:
        """x, y and yaw of its middle, and its speed."""
        along, speed = (float(np.interp(seconds, self._times, row)) for row in self._other)
        return self.course.poses(along), speed

    def light(self, seconds: float) -> int:
        if not self._amber <= seconds < self._green:
            return GREEN
        return AMBER if seconds < self._amber + _AMBER_SECONDS else RED
