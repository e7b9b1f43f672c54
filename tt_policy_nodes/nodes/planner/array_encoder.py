"""Encodes messages with thousands of poses or points without making a Python object for each.

Such a list is given one placeholder, and after encoding the array's own bytes take its place. They are a multiple of
8 long, so all that follows stays aligned, and it works with whichever definition of the message is installed.
"""

from __future__ import annotations

import struct

import numpy as np

from tt_policy_nodes.messages.codec import Message, encode, make, message_class

_MARK = (-7.310586e300, 2.689414e-300)  # a placeholder's x and y; its z is its number
_MARK_BYTES = struct.pack("=2d", *_MARK)  # rosbags encodes in the machine's own byte order
_ONE = struct.pack("=I", 1)


class ArrayEncoder:
    """For one message. Ask for its lists in the order in which they stand in it."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._point, self._pose = message_class("geometry_msgs/msg/Point"), message_class("geometry_msgs/msg/Pose")
        self._no_turn = make("geometry_msgs/msg/Quaternion")

    def points(self, rows: np.ndarray) -> list[Message]:
        """The value for a `Point[]` field that is to hold rows of x, y, z."""
        if not len(rows):
            return []
        self._arrays.append(np.ascontiguousarray(rows, np.float64))
        return [self._point(*_MARK, float(len(self._arrays)))]

    def poses(self, rows: np.ndarray) -> list[Message]:
        """The value for a `Pose[]` field that is to hold rows of x, y, z, qx, qy, qz, qw."""
        return [self._pose(point, self._no_turn) for point in self.points(rows)]

    def encode(self, message: Message) -> bytes:
        data, done = encode(message), 0
        parts = []
        for number, rows in enumerate(self._arrays, start=1):
            start = data.index(_MARK_BYTES + struct.pack("=d", number), done)
            count = start - 4 if data[start - 4 : start] == _ONE else start - 8  # padding may lie between
            parts += [data[done:count], struct.pack("=I", len(rows)), data[count + 4 : start], rows.tobytes()]
            done = start + rows[0].nbytes
        return b"".join([*parts, data[done:]])
