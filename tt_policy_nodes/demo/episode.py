"""An episode in lockstep: a world and the real node's logic on one simulated clock, the same at every run."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from tt_policy_nodes.demo.world import NAMESPACE, Episode, World
from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Endpoint, Publisher
from tt_policy_nodes.nodes.assembly import device_for, node_class
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters

W = TypeVar("W", bound=World)

START = 1_700_000_000 * SECOND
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
    node, bus = node_class(kind.KIND), Bus(START, latency)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tt-policy-")))
        values = {"backend": "torch", "seed": seed, **kind.prepare(folder, str(model or kind.MODEL))}
        host = LockstepHost(bus, node.NAME, Parameters(node.PARAMETERS, {**values, **(parameters or {})}), NAMESPACE)
        world = kind(LockstepHost(bus, "world", Parameters(()), NAMESPACE), seed)
        device = cleanup.enter_context(device_for([host]))
        cleanup.callback(node(host, host.parameters, device).close)
        device.start()
        if not bus.play(world):
            raise PolicyNodesError(f"{node.NAME} sent no command. It last said: {bus.last_line or 'nothing'}")
    return world


class Bus(Lockstep):
    """Every message reaches its subscribers at once, though after the callback that published it."""

    last_line = ""

    def play(self, world: Episode, between_steps: Callable[[], None] = lambda: None) -> bool:
        """Until the world has an outcome. False if no command comes."""
        assert isinstance(world.host, LockstepHost)
        self.offered = {each.topic: [Endpoint(each.type, each.qos)] for each in world.host.publishers}
        deadline = self.time + _FIRST_COMMAND_TIMEOUT
        while world.outcome is None and (world.has_begun or self.time <= deadline):
            between_steps()
            self.run_until(self.time + _STEP)
        return world.outcome is not None

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        super().published(host, publisher, data)
        self.schedule(self.time, lambda: self.deliver(publisher.topic, publisher.type, data))

    def is_wanted(self, topic: str) -> bool:
        return any(each.topic == topic for host in self.hosts for each in host.subscriptions)

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        self.last_line = text
        super().logged(host, level, text)
