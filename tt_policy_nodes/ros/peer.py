"""A plain node for programs that look at or talk to running nodes."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.context import Context
from std_srvs.srv import SetBool

from tt_policy_nodes.messages.endpoints import Subscription
from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.host import LiveHost

PATIENCE = 10.0  # seconds, for those that have been found to answer
_ASKING_PERIOD = 0.25  # seconds
_NAMELESS = "_NODE_NAME_UNKNOWN_"  # an endpoint is often discovered before its node


class Peer(LiveHost):
    """A host whose callbacks run on the caller's thread, while it waits."""

    def __init__(self, context: Context, name: str) -> None:
        super().__init__(context, f"{name}_{os.getpid()}")
        self._open_questions = 0
        self._nameless: set[tuple[str, bool]] = set()  # the calls of `nodes_on` that could not name every node

    def switch(self, service: str) -> Callable[[bool], object]:
        """Calls a SetBool service without waiting for its reply."""
        client = self.node.create_client(SetBool, service)
        return lambda value: client.call_async(SetBool.Request(data=value))

    def topics(self) -> list[tuple[str, str]]:
        """Each topic that is known by now, with its type."""
        return [(topic, each) for topic, types in self.node.get_topic_names_and_types() for each in types]

    def nodes_on(self, topic: str, publishing: bool = False) -> set[str]:
        """The full names of the nodes that subscribe to a topic, or else of those that publish it."""
        look_up = self.node.get_publishers_info_by_topic if publishing else self.node.get_subscriptions_info_by_topic
        found = look_up(topic)
        named = [info for info in found if info.node_name != _NAMELESS]
        (self._nameless.add if len(named) < len(found) else self._nameless.discard)((topic, publishing))
        return {f"{info.node_namespace.rstrip('/')}/{info.node_name}" for info in named}

    def ask_parameter(self, node: str, name: str, take: Callable[[tuple[str, ...]], None]) -> None:
        """Once the node answers, `take` gets the parameter's texts, which are none if it has no such parameter.

        Each request has one name, because rclcpp answers with nothing at all if any is not declared.
        """
        client = self.node.create_client(GetParameters, f"{node}/get_parameters")
        replies: list[Any] = []
        self._open_questions += 1

        def poll() -> None:
            if reply := next((each for each in replies if each.done()), None):
                timer.cancel()
                self._open_questions -= 1
                values = reply.result().values
                take(tuple(text for it in values for text in (it.string_value, *it.string_array_value) if text))
            elif client.service_is_ready():  # again and again: a reply is lost until the server has found us too
                replies.append(client.call_async(GetParameters.Request(names=[name])))

        timer = self.node.create_timer(_ASKING_PERIOD, poll)

    def wait_for_answers(self) -> None:
        """Until each node that was asked has answered and each publisher has been heard, or for PATIENCE."""

        def is_awaited() -> bool:
            return bool(self._open_questions or self._nameless) or any(map(self._is_unheard, self.subscriptions))

        self.spin_until(lambda: not is_awaited(), PATIENCE)

    def _is_unheard(self, wanted: Subscription) -> bool:
        """A publisher that it cannot hear is not waited for."""
        return not wanted.received and any(
            offer.type == wanted.type
            and (offer.qos.reliability == "reliable" or wanted.qos.reliability != "reliable")
            and (offer.qos.transient_local or not wanted.qos.transient_local)
            for offer in self.publishers_of(wanted.topic)
        )

    def spin_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """False if `timeout` seconds pass first. What a callback raises is raised here."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.spin_once()
            if self.failure is not None:
                raise self.failure
        return True


@contextmanager
def joined(name: str, ros_arguments: Sequence[str] = (), domain_id: int | None = None) -> Iterator[Peer]:
    with ros_context(ros_arguments, domain_id) as context:
        peer = Peer(context, name)
        try:
            yield peer
        finally:
            peer.close()
            peer.node.destroy_node()
