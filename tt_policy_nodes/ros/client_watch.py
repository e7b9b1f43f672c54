"""Whether the process that sent an action's goal still lives. ROS does not tell a server.

Every client subscribes to the feedback. One that exits leaves the graph at once. One that is killed or cut off stays
there until its DDS lease ends, by default after 20 s, but acknowledges no more messages.
"""

from __future__ import annotations

import ctypes
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.utilities import get_rmw_implementation_identifier

_PREFIX = 12  # the bytes of a DDS id that all endpoints of one process share
_SLOWEST_ANSWER = 5  # pings


class _RequestId(ctypes.Structure):  # rmw_request_id_t
    _fields_ = (("writer_guid", ctypes.c_uint8 * 16), ("sequence_number", ctypes.c_int64))


def sender_of(request_id: Any) -> bytes | None:
    """The process that sent a request, if that can be told. Only Fast DDS puts the id of an endpoint there.

    rclpy shows no more than the sequence number, so this reads the C structure that pybind11's object points to.
    """
    if "fastrtps" not in get_rmw_implementation_identifier() or type(type(request_id)).__name__ != "pybind11_type":
        return None
    wrapped = _RequestId.from_address(ctypes.c_size_t.from_address(id(request_id) + object.__basicsize__).value)
    return bytes(wrapped.writer_guid)[:_PREFIX] if wrapped.sequence_number == request_id.sequence_number else None


class FeedbackProbe:
    """A second publisher on the feedback topic, since rclpy's action server hides its own."""

    def __init__(self, node: Node, action: Any, name: str) -> None:
        self._node, self._message = node, action.Impl.FeedbackMessage()  # of no goal, so clients ignore it
        self._publisher = node.create_publisher(type(self._message), f"{name}/_action/feedback", QoSProfile(depth=1))
        self.silence = 0  # calls of `ping` since every listener has last answered

    def listeners(self) -> set[bytes]:
        found = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        return {bytes(each.endpoint_gid[:_PREFIX]) for each in found}

    def ping(self) -> None:
        self.silence = 0 if self._publisher.wait_for_all_acked(Duration()) else self.silence + 1
        if not self.silence:
            self._publisher.publish(self._message)
            self._publisher.wait_for_all_acked(Duration())  # asks for the acknowledgements now


class ClientWatch:
    """Time is counted in calls of `look`, so that a node that was held up does not blame its client."""

    def __init__(self, probe: FeedbackProbe, sender: bytes | None, patience: int) -> None:
        self._probe, self._sender, self._patience = probe, sender, patience
        self._looks, self._was_listed = 0, False
        # DDS does not say which listener is silent. But one that was so before the goal came has not sent it.
        self._is_excused = probe.silence > _SLOWEST_ANSWER
        self.loss = self.doubt = ""

    def look(self) -> None:
        self._looks += 1
        listeners, silence = self._probe.listeners(), min(self._probe.silence, self._looks)
        is_listed = self._sender in listeners if self._sender else bool(listeners)
        self._was_listed |= is_listed
        self._is_excused &= silence > 0
        self.doubt = ""
        if not is_listed and (self._was_listed or self._looks >= self._patience):
            self.loss = "The client has ended."
        elif silence >= self._patience and len(listeners) == 1:
            self.loss = "The client does not answer."
        elif silence >= self._patience and not self._is_excused:
            self.doubt = "A program that listens to ~/run_task does not answer, and may be this task's client."
