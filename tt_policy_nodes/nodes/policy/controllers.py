"""The messages that each kind of controller takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tt_policy_nodes.control.curve import Curve, side_by_side
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import TWIST_COLUMNS
from tt_policy_nodes.messages.codec import Message, duration, header, make, message_class

TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
GRIPPER_COMMAND = "control_msgs/action/GripperCommand"
PARALLEL_GRIPPER_COMMAND = "control_msgs/action/ParallelGripperCommand"
TWIST, TWIST_STAMPED = "geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"

_NONE = np.zeros(0)


def stream_type(route: str, groups: Sequence[Group]) -> str:
    if route == "twist_topic":
        return TWIST_STAMPED if groups[0].action.stamped else TWIST
    return "geometry_msgs/msg/PoseStamped" if route == "pose_topic" else "std_msgs/msg/Float64MultiArray"


def stream_message(
    route: str, groups: Sequence[Group], values: Mapping[str, np.ndarray], now: int, type_name: str = ""
) -> Message:
    type_name, action = type_name or stream_type(route, groups), groups[0].action
    row = np.concatenate([values[group.name] for group in groups])
    if route == "command_topic":
        return make(type_name, data=row)
    if route == "pose_topic":
        return make(type_name, header=header(now, action.frame or ""), pose=pose_fields(row))
    given = dict(zip(_columns(groups), row.tolist(), strict=True))
    twist = [given.get(column, 0.0) for column in TWIST_COLUMNS]
    fields = {"linear": dict(zip("xyz", twist[:3], strict=True)), "angular": dict(zip("xyz", twist[3:], strict=True))}
    if type_name == TWIST_STAMPED:
        return make(type_name, header=header(now, action.frame or ""), twist=fields)
    return make(type_name, **fields)


def pose_fields(pose: np.ndarray) -> dict[str, dict[str, float]]:
    return {
        "position": dict(zip("xyz", pose[:3].tolist(), strict=True)),
        "orientation": dict(zip("xyzw", pose[3:].tolist(), strict=True)),
    }


def gripper_goal(type_name: str, group: Group, position: float) -> dict[str, Any]:
    effort = group.action.max_effort
    if type_name == GRIPPER_COMMAND:
        return {"command": {"position": position, "max_effort": effort}}
    # Without an effort the controller uses its own. One of 0 would be taken as the limit.
    return {"command": {"name": list(group.columns), "position": [position], "effort": [effort] if effort else []}}


def curve_trajectory(groups: Sequence[Group], curve: Curve, stamp: int, clock_offset: int = 0) -> Message:
    return _trajectory(groups, stamp + clock_offset, (curve.times - stamp).tolist(), curve.values, curve.slopes)


def point_trajectory(groups: Sequence[Group], position: np.ndarray, length: int) -> Message:
    """Its stamp is zero, which means now on the controller's clock, so it is accepted whatever ours has done."""
    return _trajectory(groups, 0, [length], position[None], np.zeros((1, len(position))))


def trajectory(groups: Sequence[Group], curves: Mapping[str, Curve]) -> Message:
    """`curve_trajectory`, from a curve for each group."""
    curve = side_by_side([curves[group.name] for group in groups])
    return curve_trajectory(groups, curve, int(curve.times[0]))


def hold_trajectory(groups: Sequence[Group], values: Mapping[str, np.ndarray], length: int) -> Message:
    """`point_trajectory`, from a position for each group."""
    return point_trajectory(groups, np.concatenate([values[group.name] for group in groups]), length)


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
