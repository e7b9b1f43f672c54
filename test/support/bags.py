"""Writing and reading bags in tests."""

from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin, Writer

from tt_policy_nodes.messages.codec import decode, encode, type_of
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
