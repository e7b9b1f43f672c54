"""Puts worlds on DDS: their clock on /clock, and their topics there and perhaps in a bag."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.demo.world import NAMESPACE, World
from tt_policy_nodes.messages.codec import make, stamp
from tt_policy_nodes.messages.endpoints import Publisher, Qos, Subscription
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.ros.peer import Peer


class Bridge(Lockstep):
    def __init__(self, peer: Peer, bag: BagWriter | None = None) -> None:
        super().__init__(time.time_ns())
        self.peer, self._bag = peer, bag
        self._clock = peer.publisher("/clock", "rosgraph_msgs/msg/Clock", Qos())
        self._live: dict[str, Publisher] = {}

    def add(self, kind: type[World], seed: int) -> World:
        host = LockstepHost(self, f"{kind.KIND}_world", Parameters(()), NAMESPACE)
        world = kind(host, seed)
        self.connect(host)
        return world

    def connect(self, host: LockstepHost) -> None:
        """Once its world has all its topics."""
        for each in host.subscriptions:
            self.peer.subscribe(each.topic, each.type, each.qos, partial(self._take, each), lazy=True)
        for publisher in host.publishers:
            self._on_dds(publisher)

    def spin(self, until: float, goes_on: Callable[[], bool] = lambda: True) -> None:
        """Take messages until that time of `time.monotonic`, while the worlds' clock stands."""
        self.peer.spin_once(0)
        while (left := until - time.monotonic()) > 0 and goes_on():
            self.peer.spin_once(left)

    def advance(self, duration: int) -> None:
        if self.peer.failure is not None:
            raise self.peer.failure
        self._clock.publish(make(self._clock.type, clock=stamp(self.time + duration)))
        self.run_until(self.time + duration)

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        self._on_dds(publisher).send(data)
        if self._bag:
            self._bag.write(publisher, self.time, data)

    def is_wanted(self, topic: str) -> bool:
        return topic in self._live and self._live[topic].has_subscribers()

    def _on_dds(self, publisher: Publisher) -> Publisher:
        if publisher.topic not in self._live:
            self._live[publisher.topic] = self.peer.publisher(publisher.topic, publisher.type, publisher.qos)
        return self._live[publisher.topic]

    def _take(self, subscription: Subscription, message: Any) -> None:
        if self._bag:
            self._bag.write(subscription, self.time, message.data)
        self.deliver(subscription.topic, subscription.type, message.data)
