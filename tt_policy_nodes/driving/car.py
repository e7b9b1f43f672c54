"""A car on a bicycle model, and the simple follower that steers it along an Autoware trajectory."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds
from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.scoring.shapes import along_and_across, body, placed

_ACCELERATION, _BRAKING, _LAST_BRAKING = 2.5, 5.0, 1.0  # m/s²: the most, the most, and the least towards a stop
_STEERING, _STEERING_LAG = 0.6, 0.1  # the most in rad; seconds
_SPEED_LAG = 0.35  # seconds
_STANDING, _DEPARTURE = 0.4, 2.0  # a plan that stays under this many m/s for this many seconds means a stop
_NEAREST_AIM = 2.0  # m
_STALE = 3 * SECOND  # an older plan is not followed


@dataclass(frozen=True)
class Path:
    """What the follower reads of a trajectory."""

    stamp: int
    seconds: np.ndarray  # after the stamp
    points: np.ndarray  # [N, 2] in the map
    speeds: np.ndarray

    @classmethod
    def of(cls, trajectory: Message) -> Path:
        rows = [
            (nanoseconds(p.time_from_start) / SECOND, p.pose.position.x, p.pose.position.y, p.longitudinal_velocity_mps)
            for p in trajectory.points
        ]
        table = np.array(rows)
        return cls(nanoseconds(trajectory.header.stamp), table[:, 0], table[:, 1:3], table[:, 3])


class Car:
    """The follower knows nothing of the road: it takes the plan's speed, and steers at a point of the plan."""

    def __init__(self, pose: np.ndarray, vehicle: Vehicle | None = None) -> None:
        self.pose = np.array(pose, float)  # x, y and yaw of the rear axle
        self.vehicle = vehicle or Vehicle()
        self.speed = self.acceleration = self.steering = 0.0

    @property
    def yaw_rate(self) -> float:
        return self.speed * math.tan(self.steering) / self.vehicle.wheel_base

    def outline(self) -> np.ndarray:
        return placed(body(self.vehicle), self.pose)

    def drive(self, path: Path | None, now: int, seconds: float) -> None:
        speed, steering = self._follow(path, now) if path and now - path.stamp <= _STALE else (0.0, self.steering)
        wanted = (speed - self.speed) / _SPEED_LAG
        if not speed:
            wanted = max(min(wanted, -_LAST_BRAKING), -self.speed / seconds)
        self.acceleration = min(max(wanted, -_BRAKING), _ACCELERATION)
        self.speed = max(self.speed + self.acceleration * seconds, 0.0)
        self.steering += (min(max(steering, -_STEERING), _STEERING) - self.steering) * min(seconds / _STEERING_LAG, 1)
        yaw = self.pose[2] + self.yaw_rate * seconds / 2
        self.pose += np.array([self.speed * math.cos(yaw), self.speed * math.sin(yaw), self.yaw_rate]) * seconds

    def _follow(self, path: Path, now: int) -> tuple[float, float]:
        """Pure pursuit."""
        speeds = np.interp((now - path.stamp) / SECOND + np.linspace(0, _DEPARTURE, 5), path.seconds, path.speeds)
        speed = float(speeds[0]) if speeds.max() >= _STANDING else 0.0
        ahead, left = along_and_across(path.points - self.pose[:2], self.pose[2])
        far = np.flatnonzero(ahead >= 3.0 + 0.25 * self.speed)
        aim = far[0] if len(far) else -1
        if ahead[aim] < _NEAREST_AIM:
            return speed, self.steering
        return speed, math.atan(2 * self.vehicle.wheel_base * left[aim] / (ahead[aim] ** 2 + left[aim] ** 2))
