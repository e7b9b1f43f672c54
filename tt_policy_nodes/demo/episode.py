"""An episode in lockstep: a world and the real node's logic on one simulated clock, the same at every run."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from tt_policy_nodes.demo.world import NAMESPACE, World
from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Endpoint, Publisher
from tt_policy_nodes.nodes.assembly import device_for, node_class
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters

W = TypeVar("W", bound=World)

_START = 1_700_000_000 * SECOND
_STEP = SECOND // 10
_FIRST_COMMAND_TIMEOUT = 10 * SECOND


def run_episode(
    kind: type[W],
    seed: int,
    *,
    latency: float = 0.1,
    model: str | Path | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> W:
    """Gives the world once it has an outcome. An inference takes `latency` seconds."""
    node, bus = node_class(kind.KIND), _Bus(_START, latency)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tt-policy-")))
        values = {"backend": "torch", "seed": seed, **kind.prepare(folder, str(model or kind.MODEL))}
        host = LockstepHost(bus, node.NAME, Parameters(node.PARAMETERS, {**values, **(parameters or {})}), NAMESPACE)
        world = kind(LockstepHost(bus, "world", Parameters(()), NAMESPACE), seed)
        bus.offered = {each.topic: [Endpoint(each.type, each.qos)] for each in bus.hosts[-1].publishers}
        device = cleanup.enter_context(device_for([host]))
        cleanup.callback(node(host, host.parameters, device).close)
        device.start()
        while world.outcome is None:
            bus.run_until(bus.time + _STEP)
            if not world.has_begun and bus.time > _START + _FIRST_COMMAND_TIMEOUT:
                raise PolicyNodesError(f"{node.NAME} sent no command. It last said: {bus.last_line or 'nothing'}")
    return world


class _Bus(Lockstep):
    """Every message reaches its subscribers at once, though after the callback that published it."""

    last_line = ""

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        self.schedule(self.time, lambda: self.deliver(publisher.topic, publisher.type, data))

    def is_wanted(self, topic: str) -> bool:
        return any(each.topic == topic for host in self.hosts for each in host.subscriptions)

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        self.last_line = text
        super().logged(host, level, text)
