"""Writing and reading bags in tests."""

from dataclasses import replace

import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin, Writer

from support.host import World
from support.plain_arm import SimulatedArm
from support.plain_car import SimulatedCar
from support.user_files import CAMERA_SIZE
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.messages.codec import decode, duration, encode, type_of
from tt_policy_nodes.messages.definitions import typestore


def write_bag(path, messages, storage="MCAP", compression="NONE"):
    """`messages` yields (topic, time, message)."""
    writer = Writer(path, version=8, storage_plugin=StoragePlugin[storage])
    writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, time, message in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, type_of(message), typestore=typestore(type_of(message))
                )
            writer.write(connections[topic], time, encode(message))
    return path


def read_bag(path):
    """{topic: [(time, message)]}, by rosbags' strict reader, which refuses a bag that is not whole."""
    topics = {}
    with Reader(path) as reader:
        for connection, time, data in reader.messages():
            topics.setdefault(connection.topic, []).append((time, decode(data, connection.msgtype)))
    return topics


def cut(bag, keep):
    """Keep only this fraction of the bag's one data file."""
    (file,) = (path for path in bag.iterdir() if path.name != "metadata.yaml")
    content = file.read_bytes()
    file.write_bytes(content[: int(len(content) * keep)])
    return bag


def simulated(seconds, size=CAMERA_SIZE):
    """(topic, time, message) of an arm that drifts by itself, and of a car."""
    world = World()
    host = world.add_host("simulator", namespace=NAMESPACE)
    arm = SimulatedArm(host, size)
    SimulatedCar(host)
    host.timer(0.02, lambda: np.add(arm.positions, 0.002, out=arm.positions))
    world.advance(seconds)
    recorded = [(topic, time, message) for topic, items in world.output.items() for time, message in items]
    return sorted(recorded, key=lambda each: each[1])


def without_timings(topics):
    """The bytes of a bag's messages, less all that tells how long the machine took."""
    kept = {topic: items for topic, items in topics.items() if not topic.endswith(("_ms", "/diagnostics"))}
    return {topic: [(time, untimed(message)) for time, message in items] for topic, items in kept.items()}


def untimed(message):
    return encode(replace(message, inference_time=duration(0)) if hasattr(message, "inference_time") else message)
