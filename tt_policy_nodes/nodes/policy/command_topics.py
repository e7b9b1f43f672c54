"""Hearing others' commands on the controllers' topics: a person's in a takeover, or anybody's in a bag."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from tt_policy_nodes.control.curve import Curve
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos, Subscription
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import controllers
from tt_policy_nodes.nodes.policy.command_log import CommandLog
from tt_policy_nodes.nodes.policy.sources import checked_pose


def listen(host: Host, log: CommandLog, topic: str, type_name: str, groups: Sequence[Group]) -> Subscription:
    """`groups` are those that share the topic, in the robot file's order."""
    take = _take_trajectory if type_name == controllers.TRAJECTORY else _take_stream
    return host.subscribe(topic, type_name, Qos("best_effort", 10), partial(take, host, log, groups))


def _take_stream(host: Host, log: CommandLog, groups: Sequence[Group], message: Message) -> None:
    values, widths = _values(message, groups), [len(group.columns) for group in groups]
    if len(values) != sum(widths) or not np.isfinite(values).all():
        raise InputError(f"The command is not {sum(widths)} finite numbers.")
    for group, part in zip(groups, np.split(values, np.cumsum(widths)[:-1]), strict=True):
        log.tracks[group.name].set(host.now(), part)


def _values(message: Message, groups: Sequence[Group]) -> np.ndarray:
    action = groups[0].action
    if action.command_topic:
        return np.array(message.data, float)
    frame = message.header.frame_id.lstrip("/") if hasattr(message, "header") else ""
    if frame and action.frame and frame != action.frame.lstrip("/"):
        raise InputError(f"The command is in '{frame}', and actions.{groups[0].name}.frame is '{action.frame}'.")
    if action.pose_topic:
        return np.array(checked_pose(message.pose.position, message.pose.orientation))
    twist = getattr(message, "twist", message)
    parts = (column.split("_") for group in groups for column in group.columns)
    return np.array([getattr(getattr(twist, kind), axis) for kind, axis in parts])


def _take_trajectory(host: Host, log: CommandLog, groups: Sequence[Group], message: Message) -> None:
    """As joint_trajectory_controller plays it: from its present command, and with other joints standing still."""
    now, names, points = host.now(), list(message.joint_names), message.points
    start = nanoseconds(message.header.stamp) or now
    times = np.array([start + nanoseconds(point.time_from_start) for point in points], np.int64)
    is_cubic = all(len(point.velocities) == len(names) for point in points)
    if any(len(point.positions) != len(names) for point in points) or (np.diff(times) <= 0).any():
        raise InputError("The trajectory lacks a position for some joint, or its times do not rise.")
    positions = np.array([point.positions for point in points])
    velocities = np.array([point.velocities for point in points]) if is_cubic else np.zeros_like(positions)
    if not np.isfinite([positions, velocities]).all():
        raise InputError("The trajectory has a value that is not finite.")
    if points and nanoseconds(message.header.stamp) and times[-1] < now:
        raise InputError("The trajectory ends in the past, so its controller refuses it.")

    for group in groups:
        track = log.tracks[group.name]
        place, speed = track.motion(now)
        place = np.where(np.isnan(place), log.measured(group, now), place)
        track.set(now, place)
        if not points:
            continue
        values, slopes = np.tile(place, (len(times), 1)), np.zeros((len(times), len(place)))
        is_named = np.isin(group.columns, names)
        columns = [names.index(joint) for joint in group.columns if joint in names]
        values[:, is_named], slopes[:, is_named] = positions[:, columns], velocities[:, columns]
        knots = times
        if times[0] > now:
            knots, values = np.append(now, times), np.vstack([place, values])
            slopes = np.vstack([np.where(is_named, np.nan_to_num(speed), 0), slopes])
        track.play(now, Curve(knots, values, "cubic" if is_cubic else "lines", slopes))
