"""Feeding a bag to nodes in lockstep, and recording what they publish."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterable

from tt_policy_nodes.bags.reader import FOR_EVER, Bag, Record
from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.messages.codec import SECOND, decode
from tt_policy_nodes.messages.endpoints import Endpoint, Publisher
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.replay.clock import CLOCK, clock_of

_LONG_SILENCE = 60 * SECOND  # the nodes' timers run for this long into a gap, and the rest of it is skipped
_MOST_WARNINGS = 50


class Unheard(Lockstep):
    """A world for nodes that are only asked what they find."""

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        pass


class Recorder(Lockstep):
    """The world of a replay: what the nodes publish goes into a new bag."""

    def __init__(self, writer: BagWriter, start: int, latency: float = 0.0) -> None:
        super().__init__(start, latency)
        self.start = start
        self.warnings: list[str] = []
        self._writer = writer
        self._diagnostics: dict[str, bytes] = {}

    def last_status(self, host: LockstepHost) -> str:
        if host.name not in self._diagnostics:
            return "none"
        (status,) = decode(self._diagnostics[host.name], DIAGNOSTICS_TYPE).status
        return ". ".join([status.message, *(pair.value for pair in status.values if pair.key == "cause")])

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        self._writer.write(publisher, self.time, data)
        if publisher.type == DIAGNOSTICS_TYPE:
            self._diagnostics[host.name] = data

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        line = f"{(self.time - self.start) / SECOND:.2f} s, {host.name}: {text}"
        super().logged(host, level, line)
        if level >= logging.WARNING and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(line)


def play(
    bag: Bag,
    world: Lockstep,
    start: int = 0,
    stop: int = FOR_EVER,
    progress: Callable[[int], None] = lambda time: None,
) -> str | None:
    """Deliver what was recorded from `start` to before `stop`. Gives what the user should know of the bag's clock."""
    world.offered = {name: [Endpoint(topic.type, topic.qos)] for name, topic in bag.topics.items() if topic.count}
    subscriptions = [each for host in world.hosts for each in host.subscriptions]
    clock = clock_of(bag, world.hosts)
    world.jump(clock.at(start))
    if clock.note:
        world.logged(world.hosts[0], logging.WARNING, clock.note)

    def deliver(record: Record) -> None:
        world.deliver(record.topic, record.message.type, record.message.data, record.message.store)

    # A map, a route, a robot's description and an instruction hold until the next one comes.
    earlier: dict[str, deque[Record]] = {
        each.topic: deque(maxlen=each.qos.depth if each.qos.transient_local else 1)
        for each in subscriptions
        if each.qos.transient_local or each.type == "std_msgs/msg/String"
    }
    for record in bag.records(earlier, stop=start):
        earlier[record.topic].append(record)
    for records in earlier.values():
        for record in records:
            deliver(record)

    for record in bag.records({CLOCK, *(each.topic for each in subscriptions)}, start, stop):
        _advance(world, clock.after(record, world.time))
        deliver(record)
        progress(record.time)
    world.run_until(world.time)
    return clock.note


def clock_at(bag: Bag, time: int, hosts: Iterable[Host] = ()) -> int:
    """What the clock that these nodes are played on shows at a time of recording."""
    return clock_of(bag, hosts).at(time)


def _advance(world: Lockstep, time: int) -> None:
    """What is due at `time` itself waits, so that a tick sees every message of its own instant."""
    if time < world.time:
        world.jump(time)
    elif time - world.time > _LONG_SILENCE:
        world.run_until(world.time + _LONG_SILENCE)
        world.jump(time)
    elif time > world.time:
        world.run_until(time - 1)
        world.time = time
