"""What a verdict is about: each quantity that the nodes put out, and where a bag shows what really happened to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.control.groups import Group, action_groups, by_route
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import PolicyNode
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK

GROUP_TOLERANCE = 1e-4  # in a group's own units
TRAJECTORY_TOLERANCE = 1e-3  # metres

_UNITS = {"joint_positions": "rad or m", "joint_velocities": "rad/s or m/s", "twist": "m/s or rad/s", "other": ""}
_POSE_TYPES = ("geometry_msgs/msg/PoseStamped", "nav_msgs/msg/Odometry")


@dataclass(frozen=True)
class Rows:
    """One message's values."""

    stamp: int
    times: np.ndarray  # seconds after the stamp
    values: np.ndarray  # [rows, columns]


@dataclass(frozen=True)
class Track:
    """One column's measurements."""

    times: np.ndarray  # nanoseconds, rising
    values: np.ndarray


@dataclass(frozen=True)
class Signal:
    name: str
    setting: str  # the name of its tolerance
    tolerance: float  # the default
    unit: str
    columns: tuple[str, ...]
    metric: str  # "each" column alone, "distance" over all, or the "angle" between quaternions
    topic: str
    type: str
    rows: Callable[[Message, int], Rows | None]  # from a message and the time of its recording
    motion: Callable[[Bag], list[Track]] | None = None  # a track for each column, or none
    is_main: bool = True  # the others follow from these, and are compared only with an earlier run's

    def read(self, bag: Bag, topic: str | None = None) -> list[Rows]:
        found = (self.rows(record.message.decode(), record.time) for record in bag.records([topic or self.topic]))
        return [rows for rows in found if rows is not None]


def signals_of(node: Any, host: Host) -> list[Signal]:
    return list(_policy_signals(node, host) if isinstance(node, PolicyNode) else _planner_signals(host))


def _policy_signals(node: PolicyNode, host: Host) -> Iterator[Signal]:
    groups = action_groups(node.robot, node.policy.embodiment)

    def signal(group: Group, columns: slice = slice(None)) -> Signal:
        name, names = group.name, group.columns[columns]
        rows = partial(_chunk_rows, name, names)
        unit, topic = _UNITS.get(group.kind, "m"), host.resolve("~/action_chunk")
        return Signal(name, name, GROUP_TOLERANCE, unit, names, "each", topic, ACTION_CHUNK, rows)

    for group in groups:
        if group.kind == "pose":
            state = node.robot.state.get(group.name)
            poses = partial(_pose_tracks, host.resolve(state.topic[0]) if state else "")
            turn = f"{group.name}.rotation"
            yield replace(signal(group, slice(3)), metric="distance", motion=partial(poses, slice(3)))
            rotation = replace(signal(group, slice(3, 7)), name=turn, setting=turn, unit="rad", metric="angle")
            yield replace(rotation, motion=partial(poses, slice(3, 7)))
        else:
            field = "velocity" if group.is_velocity else "position"
            yield replace(
                signal(group), motion=partial(_joint_tracks, group.columns, field) if group.has_joints else None
            )

    for (route, topic), sharing in by_route(node.robot, groups).items():
        first = 0
        for group in sharing:
            command = replace(signal(group), name=f"{group.name} commands", topic=host.resolve(topic), is_main=False)
            if route == "trajectory_topic":
                rows = partial(_joint_trajectory_rows, group.columns)
                yield replace(command, type="trajectory_msgs/msg/JointTrajectory", rows=rows)
            elif route == "command_topic":
                rows = partial(_array_rows, slice(first, first + len(group.columns)))
                yield replace(command, type="std_msgs/msg/Float64MultiArray", rows=rows)
            first += len(group.columns)


def _planner_signals(host: Host) -> Iterator[Signal]:
    yield Signal(
        name="trajectory",
        setting="trajectory",
        tolerance=TRAJECTORY_TOLERANCE,
        unit="m",
        columns=("x", "y"),
        metric="distance",
        topic=host.resolve("~/output/trajectory"),
        type=autoware.TRAJECTORY,
        rows=_trajectory_rows,
        motion=partial(_pose_tracks, host.resolve("~/input/odometry"), slice(2)),
    )
    yield Signal(
        name="turn_indicators",
        setting="turn_indicators",
        tolerance=0.0,
        unit="",
        columns=("command",),
        metric="each",
        topic=host.resolve("~/output/turn_indicators"),
        type=autoware.TURN_INDICATORS_COMMAND,
        rows=lambda message, _: Rows(nanoseconds(message.stamp), np.zeros(1), np.array([[float(message.command)]])),
        is_main=False,
    )


def _chunk_rows(name: str, columns: Sequence[str], chunk: Message, _: int) -> Rows | None:
    for group in chunk.groups:
        if group.name == name and set(columns) <= set(group.names) and len(group.values) % len(group.names) == 0:
            values = group.values.reshape(-1, len(group.names))[:, [group.names.index(column) for column in columns]]
            return Rows(
                nanoseconds(chunk.header.stamp), np.arange(len(values)) * nanoseconds(chunk.step) / SECOND, values
            )
    return None


def _joint_trajectory_rows(joints: Sequence[str], message: Message, time: int) -> Rows | None:
    names = message.joint_names
    if not set(joints) <= set(names) or any(len(point.positions) != len(names) for point in message.points):
        return None
    values = np.array([point.positions for point in message.points]).reshape(-1, len(names))
    stamp = nanoseconds(message.header.stamp) or time
    return Rows(stamp, _times(message.points), values[:, [names.index(joint) for joint in joints]])


def _array_rows(columns: slice, message: Message, time: int) -> Rows | None:
    return Rows(time, np.zeros(1), np.array(message.data[None, columns])) if len(message.data) >= columns.stop else None


def _trajectory_rows(message: Message, _: int) -> Rows:
    values = np.array([(point.pose.position.x, point.pose.position.y) for point in message.points]).reshape(-1, 2)
    return Rows(nanoseconds(message.header.stamp), _times(message.points), values)


def _times(points: Sequence[Message]) -> np.ndarray:
    return np.array([nanoseconds(point.time_from_start) for point in points]) / SECOND


def _joint_tracks(joints: Sequence[str], field: str, bag: Bag) -> list[Track]:
    samples = defaultdict(list)
    for time, message in _stamped(
        bag, [n for n, topic in bag.topics.items() if topic.type == "sensor_msgs/msg/JointState"]
    ):
        for joint, value in zip(message.name, getattr(message, field).tolist(), strict=False):
            if joint in joints:
                samples[joint].append((time, value))
    return [_track(samples[joint]) for joint in joints] if len(samples) == len(joints) else []


def _pose_tracks(topic: str, columns: slice, bag: Bag) -> list[Track]:
    if topic not in bag.topics or bag.topics[topic].type not in _POSE_TYPES:
        return []
    samples, last_turn = [], np.zeros(4)
    for time, message in _stamped(bag, [topic]):
        pose = getattr(message.pose, "pose", message.pose)
        turn = np.array([pose.orientation.x, pose.orientation.y, pose.orientation.z, pose.orientation.w])
        last_turn = -turn if turn @ last_turn < 0 else turn  # the same rotation, and fit to be interpolated
        samples.append((time, (pose.position.x, pose.position.y, pose.position.z, *last_turn)))
    return [_track([(time, values[column]) for time, values in samples]) for column in range(7)[columns]]


def _stamped(bag: Bag, topics: Sequence[str]) -> Iterator[tuple[int, Message]]:
    for record in bag.records(topics):
        with suppress(InputError):  # the nodes drop such a message too, and count it
            message = record.message.decode()
            yield nanoseconds(message.header.stamp) or record.time, message


def _track(samples: list[tuple[int, float]]) -> Track:
    kept = sorted(sample for sample in samples if np.isfinite(sample[1]))
    return Track(np.array([time for time, _ in kept], np.int64), np.array([value for _, value in kept]))
