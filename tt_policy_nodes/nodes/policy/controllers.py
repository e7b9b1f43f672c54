"""The messages that each kind of controller takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tt_policy_nodes.control.curve import Curve
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import TWIST_COLUMNS
from tt_policy_nodes.messages.codec import Message, duration, header, make, message_class

TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
GRIPPER_COMMAND = "control_msgs/action/GripperCommand"

_NONE = np.zeros(0)


def stream_type(route: str, groups: Sequence[Group]) -> str:
    if route == "twist_topic":
        return "geometry_msgs/msg/TwistStamped" if groups[0].action.stamped else "geometry_msgs/msg/Twist"
    return "geometry_msgs/msg/PoseStamped" if route == "pose_topic" else "std_msgs/msg/Float64MultiArray"


def stream_message(route: str, groups: Sequence[Group], values: Mapping[str, np.ndarray], now: int) -> Message:
    type_name, action = stream_type(route, groups), groups[0].action
    row = np.concatenate([values[group.name] for group in groups])
    if route == "command_topic":
        return make(type_name, data=row)
    if route == "pose_topic":
        return make(type_name, header=header(now, action.frame or ""), pose=pose_fields(row))
    given = dict(zip(_columns(groups), row.tolist(), strict=True))
    twist = [given.get(column, 0.0) for column in TWIST_COLUMNS]
    fields = {"linear": dict(zip("xyz", twist[:3], strict=True)), "angular": dict(zip("xyz", twist[3:], strict=True))}
    if action.stamped:
        return make(type_name, header=header(now, action.frame or ""), twist=fields)
    return make(type_name, **fields)


def pose_fields(pose: np.ndarray) -> dict[str, dict[str, float]]:
    return {
        "position": dict(zip("xyz", pose[:3].tolist(), strict=True)),
        "orientation": dict(zip("xyzw", pose[3:].tolist(), strict=True)),
    }


def trajectory(groups: Sequence[Group], curves: Mapping[str, Curve]) -> Message:
    """The controller forgets its last trajectory, so this one begins with the present command and velocity."""
    times = curves[groups[0].name].times
    positions = np.hstack([curves[group.name].values for group in groups])
    velocities = np.hstack([curves[group.name].slopes for group in groups])
    return _trajectory(groups, int(times[0]), (times - times[0]).tolist(), positions, velocities)


def hold_trajectory(groups: Sequence[Group], values: Mapping[str, np.ndarray], length: int) -> Message:
    """Its stamp is zero, which means now on the controller's clock, so it is accepted whatever ours has done."""
    positions = np.concatenate([values[group.name] for group in groups])[None]
    return _trajectory(groups, 0, [length], positions, np.zeros_like(positions))


def _trajectory(
    groups: Sequence[Group], stamp: int, times: Sequence[int], positions: np.ndarray, velocities: np.ndarray
) -> Message:
    point = message_class("trajectory_msgs/msg/JointTrajectoryPoint")
    points = [
        point(position, velocity, _NONE, _NONE, duration(time))
        for position, velocity, time in zip(positions, velocities, times, strict=True)
    ]
    return make(TRAJECTORY, header=header(stamp), joint_names=_columns(groups), points=points)


def _columns(groups: Sequence[Group]) -> list[str]:
    return [column for group in groups for column in group.columns]
