"""Autoware's messages as the checked, plain values that a scene is built from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message, nanoseconds
from tt_policy_nodes.nodes.planner import objects
from tt_policy_nodes.nodes.planner.objects import ObjectFilter, label_of
from tt_policy_nodes.planner.geometry import Pose, pose_fault
from tt_policy_nodes.planner.scene.builder import Route
from tt_policy_nodes.planner.scene.lights import Lamp
from tt_policy_nodes.planner.scene.neighbors import BICYCLE, PEDESTRIAN, VEHICLE, Objects

_MOST_OBJECTS = 10_000
_LARGEST = 1e6  # of a speed, an acceleration or a size; far more would overflow inside the network
_KINDS = {objects.BICYCLE: BICYCLE, objects.PEDESTRIAN: PEDESTRIAN}


@dataclass(frozen=True, eq=False)
class Tracked:
    objects: Objects
    messages: dict[Hashable, Message]  # the TrackedObject for each of the ids
    reshaped: int = 0  # objects that were remapped to pedestrians and given a box


def read_odometry(message: Message) -> tuple[int, Pose, tuple[float, float, float]]:
    twist = _twist(message.twist.twist)
    _require_measures(twist, "The twist")
    return nanoseconds(message.header.stamp), Pose.of(_pose(message.pose.pose)), twist


def read_acceleration(message: Message) -> tuple[float, float]:
    linear = message.accel.accel.linear
    _require_measures((linear.x, linear.y), "The acceleration")
    return linear.x, linear.y


def read_route(message: Message) -> Route:
    lanelets = [segment.preferred_primitive.id for segment in message.segments]
    return Route(lanelets, Pose.of(_pose(message.goal_pose), "The goal pose"))


def read_lamps(group: Message) -> list[Lamp]:
    return [Lamp(element.color, element.shape, element.confidence) for element in group.elements]


def read_objects(message: Message, wanted: ObjectFilter) -> Tracked:
    """One bad object refuses the whole message: to plan as if it were not there could drive into it."""
    if len(message.objects) > _MOST_OBJECTS:
        raise InputError(f"It has {len(message.objects)} objects, and at most {_MOST_OBJECTS} are taken.")
    kept: dict[Hashable, Message] = {}
    seen: Counter[bytes] = Counter()
    rows, reshaped = [], 0
    for original in message.objects:
        tracked = wanted.remapped(original)
        reshaped += tracked.shape is not original.shape
        label = label_of(tracked)
        if wanted.keeps(label, tracked.shape.type):
            uuid = tracked.object_id.uuid.tobytes()
            seen[uuid] += 1
            kept[uuid, seen[uuid]] = tracked  # two objects with one id stay two
            motion, size = tracked.kinematics, tracked.shape.dimensions
            pose, twist = _pose(motion.pose_with_covariance.pose), _twist(motion.twist_with_covariance.twist)
            rows.append((*pose, *twist, size.y, size.x, _KINDS.get(label, VEHICLE)))

    table = np.array(rows).reshape(-1, 13)
    if pose_fault(table[:, :7]) or not (np.abs(table[:, 7:]) <= _LARGEST).all():
        for row, tracked in zip(table, kept.values(), strict=True):
            name = f"object {tracked.object_id.uuid.tobytes().hex()}"
            Pose.of(row[:7], f"The pose of {name}")
            _require_measures(row[7:], f"The twist or size of {name}")
    stamp = nanoseconds(message.header.stamp)
    columns = table[:, :7], table[:, 7:10], table[:, 10:12], table[:, 12]
    return Tracked(Objects(stamp, list(kept), *columns, list(kept.values())), kept, reshaped)


def _pose(pose: Message) -> tuple[float, ...]:
    position, turn = pose.position, pose.orientation
    return position.x, position.y, position.z, turn.x, turn.y, turn.z, turn.w


def _twist(twist: Message) -> tuple[float, float, float]:
    return twist.linear.x, twist.linear.y, twist.angular.z


def _require_measures(values: Iterable[float], name: str) -> None:
    if not all(abs(value) <= _LARGEST for value in values):
        raise InputError(f"{name} is not finite or is above {_LARGEST:g}.")
