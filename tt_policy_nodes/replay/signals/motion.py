"""What a bag recorded of the real motion."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message, nanoseconds
from tt_policy_nodes.replay.goals import GOAL_SUFFIX
from tt_policy_nodes.replay.signals.base import Track

_POSE_TYPES = ("geometry_msgs/msg/PoseStamped", "nav_msgs/msg/Odometry")


def joint_tracks(joints: Sequence[str], field: str, bag: Bag) -> list[Track]:
    topics = [name for name, topic in bag.topics.items() if topic.type == "sensor_msgs/msg/JointState"]
    samples = defaultdict(list)
    for time, message in _stamped(bag, [name for name in topics if not name.endswith(GOAL_SUFFIX)]):
        for joint, value in zip(message.name, getattr(message, field).tolist(), strict=False):
            if joint in joints:
                samples[joint].append((time, value))
    return [_track(samples[joint]) for joint in joints] if len(samples) == len(joints) else []


def pose_tracks(topic: str, columns: slice, bag: Bag) -> list[Track]:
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
