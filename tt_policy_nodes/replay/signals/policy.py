"""The policy's chunks, its commands on every route, and its state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.control.groups import Group, action_groups, by_route
from tt_policy_nodes.control.limits import joint_types, parse_urdf
from tt_policy_nodes.control.robot import TWIST_COLUMNS
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import PolicyNode, controllers
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK
from tt_policy_nodes.replay.goals import GOAL_SUFFIX, GOAL_TYPE
from tt_policy_nodes.replay.signals.base import Layout, Rows, Signal, leaves, one_row, per_second, point_times
from tt_policy_nodes.replay.signals.motion import joint_tracks, pose_tracks

GROUP_TOLERANCE = 1e-4  # in a group's own units

_STRING = "std_msgs/msg/String"
_SLACK = 10.0  # seconds per radian or metre: the time of an approach, or of a goal, grows with the distance
_POINT_FIELDS = ("positions", "velocities", "accelerations", "effort")
_POSE = attrgetter(*(f"position.{axis}" for axis in "xyz"), *(f"orientation.{axis}" for axis in "xyzw"))


def policy_signals(node: PolicyNode, host: Host, bag: Bag | None) -> Iterator[Signal]:
    groups = action_groups(node.robot, node.policy.embodiment)
    types = _described_joints(host, bag) if bag else {}
    chunks = {group.name: _chunk_signals(node, host, group, types) for group in groups}
    for signals in chunks.values():
        yield from signals
    for (route, topic), sharing in by_route(node.robot, groups).items():
        for group in sharing:
            commands = [
                replace(each, name=f"{each.name} commands", topic=host.resolve(topic), motion=None, is_main=False)
                for each in chunks[group.name]
            ]
            if route == "trajectory_topic":
                yield from _trajectory_signals(commands[0], node.robot.fps)
            elif route == "gripper_action":
                yield from _goal_signals(commands[0])
            else:
                yield from (_stream_signal(each, route, sharing, group) for each in commands)
    yield Signal(
        *("policy_state", "policy_state", 0.0, "", (), "each", host.resolve("~/state"), _STRING),
        rows=lambda _, time: one_row(time, []),
        is_main=False,
        layout=lambda message: {"the state": message.data},
    )


def _chunk_signals(node: PolicyNode, host: Host, group: Group, types: Mapping[str, str]) -> list[Signal]:
    def signal(name: str, columns: tuple[str, ...], metric: str, unit: str) -> Signal:
        rows, topic = partial(_chunk_rows, group.name, columns), host.resolve("~/action_chunk")
        layout = partial(_chunk_layout, group.name)
        return Signal(name, name, GROUP_TOLERANCE, unit, columns, metric, topic, ACTION_CHUNK, rows, layout=layout)

    if group.kind == "pose":
        state = node.robot.state.get(group.name)
        poses = partial(pose_tracks, host.resolve(state.topic[0]) if state else "")
        position = signal(group.name, group.columns[:3], "distance", "m")
        rotation = signal(f"{group.name}.rotation", group.columns[3:], "angle", "rad")
        return [
            replace(position, motion=partial(poses, slice(3))),
            replace(rotation, motion=partial(poses, slice(3, 7))),
        ]
    units = tuple(_unit(group, column, types) for column in group.columns)
    field = "velocity" if group.is_velocity else "position"
    motion = partial(joint_tracks, group.columns, field) if group.has_joints else None
    return [replace(signal(group.name, group.columns, "each", units[0]), units=units, motion=motion)]


def _trajectory_signals(command: Signal, fps: float) -> Iterator[Signal]:
    """Holds are trajectories too."""
    command = replace(command, type=controllers.TRAJECTORY, layout=_trajectory_layout, slack=_SLACK)
    yield replace(command, rows=partial(_trajectory_rows, command.columns, "positions"))
    units = tuple(map(per_second, command.units))
    yield replace(
        command,
        name=f"{command.setting}.velocity commands",
        setting=f"{command.setting}.velocity",
        unit=units[0],
        units=units,
        rows=partial(_trajectory_rows, command.columns, "velocities"),
        layout=None,
        follows=(command.setting, fps),  # the slope that rows within the group's tolerance can differ by
    )


def _goal_signals(command: Signal) -> Iterator[Signal]:
    yield replace(
        command,
        name=f"{command.setting} goals",
        setting=f"{command.setting}.goals",
        topic=command.topic + GOAL_SUFFIX,
        type=GOAL_TYPE,
        rows=lambda goal, time: one_row(time, goal.position) if len(goal.position) == 1 else None,
        layout=_goal_layout,
        follows=(command.setting, 1.0),
        slack=_SLACK,
    )


def _stream_signal(command: Signal, route: str, sharing: Sequence[Group], group: Group) -> Signal:
    command = replace(command, type=controllers.stream_type(route, sharing))
    columns = [(each.name, column) for each in sharing for column in each.columns]
    if route == "twist_topic":
        unused = [column for column in TWIST_COLUMNS if column not in {name for _, name in columns}]
        return replace(command, rows=partial(_twist_rows, command.columns), layout=partial(_twist_layout, unused))
    indices = [columns.index((group.name, column)) for column in command.columns]
    if route == "pose_topic":
        return replace(command, rows=partial(_pose_rows, indices), layout=_frame)
    return replace(command, rows=partial(_array_rows, indices), layout=_array_layout)


def _described_joints(host: Host, bag: Bag) -> dict[str, str]:
    topics = [each.topic for each in host.subscriptions if each.type == _STRING and each.qos.transient_local]
    types: dict[str, str] = {}
    for record in bag.records([topic for topic in topics if topic in bag.topics]):
        with suppress(InputError, AttributeError):  # the node has reported it
            types = joint_types(parse_urdf(record.message.decode().data)) | types
    return types


def _unit(group: Group, column: str, types: Mapping[str, str]) -> str:
    if group.kind == "twist":
        return "m/s" if column.startswith("linear") else "rad/s"
    if not group.has_joints:
        return ""
    if column in types:
        unit = "m" if types[column] == "prismatic" else "rad"
    else:
        unit = "rad" if group.action.unit else "rad or m"
    return per_second(unit) if group.is_velocity else unit


def _chunk_rows(name: str, columns: Sequence[str], chunk: Message, _: int) -> Rows | None:
    for group in chunk.groups:
        if group.name == name and set(columns) <= set(group.names) and len(group.values) % len(group.names) == 0:
            values = group.values.reshape(-1, len(group.names))[:, [group.names.index(column) for column in columns]]
            return Rows(
                nanoseconds(chunk.header.stamp), np.arange(len(values)) * nanoseconds(chunk.step) / SECOND, values
            )
    return None


def _chunk_layout(name: str, chunk: Message) -> Layout:
    """The sequence number, the instruction and the inference's time command nothing."""
    layout = {**_frame(chunk), "the list of groups": sorted(group.name for group in chunk.groups)}
    for group in chunk.groups:
        if group.name == name:
            layout |= {"the kind": group.kind, "the group's frame": group.frame_id, "the columns": sorted(group.names)}
    return layout


def _trajectory_rows(joints: Sequence[str], field: str, message: Message, time: int) -> Rows | None:
    names, points = message.joint_names, [getattr(point, field) for point in message.points]
    if not set(joints) <= set(names) or any(len(point) != len(names) for point in points):
        return None
    values = np.array(points).reshape(-1, len(names))[:, [names.index(joint) for joint in joints]]
    return Rows(nanoseconds(message.header.stamp) or time, point_times(message.points), values)


def _trajectory_layout(message: Message) -> Layout:
    given = [field for field in _POINT_FIELDS if any(len(getattr(point, field)) for point in message.points)]
    return {
        **_frame(message),
        "the list of joints": sorted(message.joint_names),
        "what the points give": given,
        "whether the points' times rise": bool((np.diff(point_times(message.points)) > 0).all()),
    }


def _goal_layout(goal: Message) -> Layout:
    lists = {f"the {field}": list(getattr(goal, field)) for field in ("name", "velocity", "effort")}
    return {**dict(leaves(goal.header, "header")), **lists}


def _array_rows(indices: list[int], message: Message, time: int) -> Rows | None:
    return one_row(time, message.data[indices]) if len(message.data) > max(indices) else None


def _array_layout(array: Message) -> Layout:
    return {"the number of values": len(array.data), "the layout": dict(leaves(array.layout))}


def _pose_rows(indices: list[int], message: Message, time: int) -> Rows:
    return one_row(nanoseconds(message.header.stamp) or time, np.array(_POSE(message.pose))[indices])


def _twist_rows(columns: Sequence[str], message: Message, time: int) -> Rows:
    stamp = nanoseconds(message.header.stamp) if hasattr(message, "header") else 0
    return one_row(stamp or time, [_twist_value(message, column) for column in columns])


def _twist_layout(unused: Sequence[str], message: Message) -> Layout:
    frame = _frame(message) if hasattr(message, "header") else {}
    return {**frame, **{column: _twist_value(message, column) for column in unused}}


def _twist_value(message: Message, column: str) -> float:
    return attrgetter(column.replace("_", "."))(getattr(message, "twist", message))


def _frame(message: Message) -> Layout:
    return {"the frame": message.header.frame_id}
