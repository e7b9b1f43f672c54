"""Reading only what we use of a trajectory controller's state. Decoding all of it would double the cost of a tick."""

from __future__ import annotations

import struct
from functools import cache

from rosbags.serde import SerdeError

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.control import CONTROLLER_STATE, CONTROLLER_STATE_HEAD
from tt_policy_nodes.messages.definitions import typestore


def read_state(data: bytes | memoryview) -> tuple[Message, float | None]:
    """Its header, joint_names and the reference's positions and velocities; and its speed scaling factor, if any."""
    store = typestore(CONTROLLER_STATE_HEAD)
    head = store.get_msgdef(CONTROLLER_STATE_HEAD)
    try:
        order, read = ("<", head.deserialize_cdr_le) if data[1] else (">", head.deserialize_cdr_be)
        message, _ = read(memoryview(data)[4:], 0, head.cls, store)
        return message, struct.unpack(f"{order}d", data[-8:])[0] if _ends_with_factor() else None
    except (SerdeError, struct.error, ValueError, IndexError, OverflowError) as error:
        raise InputError(f"{len(data)} bytes are not a valid {CONTROLLER_STATE} ({error}).") from error


@cache
def _ends_with_factor() -> bool:
    """Humble's does not. A sender without the field ends with an empty point, which reads as zero."""
    return typestore(CONTROLLER_STATE).fielddefs[CONTROLLER_STATE][1][-1][0] == "speed_scaling_factor"
