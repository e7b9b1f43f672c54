"""What happens around the car in one episode. The car ahead and the light follow a script that the seed decides."""

from __future__ import annotations

import math

import numpy as np

from tt_policy_nodes.demo.car_map import COURSES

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
        self.start = course.poses(start, random.uniform(-0.4, 0.4)) + np.array([0, 0, random.uniform(-0.05, 0.05)])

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

    def other_car(self, seconds: float) -> tuple[np.ndarray, float]:
        """x, y and yaw of its middle, and its speed."""
        along, speed = (float(np.interp(seconds, self._times, row)) for row in self._other)
        return self.course.poses(along), speed

    def light(self, seconds: float) -> int:
        if not self._amber <= seconds < self._green:
            return GREEN
        return AMBER if seconds < self._amber + _AMBER_SECONDS else RED
