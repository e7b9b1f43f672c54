"""A car on a bicycle model, and the simple follower that steers it along an Autoware trajectory."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds
from tt_policy_nodes.planner.scene.builder import Vehicle

VEHICLE = Vehicle()

_ACCELERATION, _BRAKING = 2.5, 5.0  # the most, in m/s²
_STEERING, _STEERING_LAG = 0.6, 0.1  # the most in rad; seconds
_SPEED_LAG = 0.35  # seconds
_STANDING = 0.4  # m/s; a slower plan means a stop
_NEAREST_AIM = 2.0  # m
_STALE = SECOND  # an older plan is not followed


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

    def __init__(self, pose: np.ndarray) -> None:
        self.pose = np.array(pose, float)  # x, y and yaw of the rear axle
        self.speed = self.acceleration = self.steering = 0.0

    @property
    def yaw_rate(self) -> float:
        return self.speed * math.tan(self.steering) / VEHICLE.wheel_base

    def outline(self) -> np.ndarray:
        return outline(self.pose, VEHICLE.length, VEHICLE.width, VEHICLE.centre)

    def drive(self, path: Path | None, now: int, seconds: float) -> None:
        speed, steering = self._follow(path, now) if path and now - path.stamp <= _STALE else (0.0, self.steering)
        wanted = (speed - self.speed) / _SPEED_LAG if speed >= _STANDING else -self.speed / seconds
        self.acceleration = min(max(wanted, -_BRAKING), _ACCELERATION)
        self.speed = max(self.speed + self.acceleration * seconds, 0.0)
        self.steering += (min(max(steering, -_STEERING), _STEERING) - self.steering) * min(seconds / _STEERING_LAG, 1)
        yaw = self.pose[2] + self.yaw_rate * seconds / 2
        self.pose += np.array([self.speed * math.cos(yaw), self.speed * math.sin(yaw), self.yaw_rate]) * seconds

    def _follow(self, path: Path, now: int) -> tuple[float, float]:
        """Pure pursuit."""
        speed = float(np.interp((now - path.stamp) / SECOND, path.seconds, path.speeds))
        ahead, left = ((path.points - self.pose[:2]) @ _rotation(self.pose[2])).T
        far = np.flatnonzero(ahead >= 3.0 + 0.25 * self.speed)
        aim = far[0] if len(far) else -1
        if ahead[aim] < _NEAREST_AIM:
            return speed, self.steering
        return speed, math.atan(2 * VEHICLE.wheel_base * left[aim] / (ahead[aim] ** 2 + left[aim] ** 2))


def outline(pose: np.ndarray, length: float, width: float, centre: float = 0.0) -> np.ndarray:
    """The corners [4, 2] of a box whose middle is `centre` ahead of x, y, yaw. The front ones come first."""
    corners = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) * (length / 2, width / 2) + (centre, 0)
    return corners @ _rotation(pose[2]).T + pose[:2]


def clearance(first: np.ndarray, second: np.ndarray) -> float:
    """The widest gap between two boxes along any of their sides. It is negative if they overlap."""
    sides = np.vstack([np.diff(first[:3], axis=0), np.diff(second[:3], axis=0)])
    axes = (sides / np.linalg.norm(sides, axis=1, keepdims=True)).T
    a, b = first @ axes, second @ axes
    return float(np.maximum(a.min(axis=0) - b.max(axis=0), b.min(axis=0) - a.max(axis=0)).max())


def _rotation(yaw: float) -> np.ndarray:
    return np.array([(math.cos(yaw), -math.sin(yaw)), (math.sin(yaw), math.cos(yaw))])
