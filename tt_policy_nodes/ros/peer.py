"""A plain node for programs that look at or talk to running nodes."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rclpy.context import Context
from std_srvs.srv import SetBool

from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.host import LiveHost


class Peer(LiveHost):
    """A host whose callbacks run on the caller's thread, while it waits."""

    def __init__(self, context: Context, name: str) -> None:
        super().__init__(context, f"{name}_{os.getpid()}")

    def switch(self, service: str) -> Callable[[bool], object]:
        """Calls a SetBool service without waiting for its reply."""
        client = self.node.create_client(SetBool, service)
        return lambda value: client.call_async(SetBool.Request(data=value))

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
