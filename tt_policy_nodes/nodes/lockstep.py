"""A host without threads, wall time or ROS: the clock moves only when told to, so every run is the same."""

from __future__ import annotations

import heapq
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from rosbags.typesys.store import Typestore

from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.deferred import DeferredImage
from tt_policy_nodes.messages.endpoints import Endpoint, Publisher, Qos, Subscription
from tt_policy_nodes.nodes.host import ActionClient, Host
from tt_policy_nodes.nodes.names import resolve_name
from tt_policy_nodes.nodes.parameters import Parameters

T = TypeVar("T")


class Lockstep:
    """The clock and the topics that some nodes share. Subclasses decide what becomes of the nodes' output.

    A node's failure is raised from the call that led to it, after its ERROR diagnostic.
    """

    def __init__(self, start: int, latency: float | Callable[[], float] = 0.0) -> None:
        self.time = start
        self.latency = latency  # the seconds that an inference takes on this clock
        self.hosts: list[LockstepHost] = []
        self.offered: dict[str, list[Endpoint]] = {}  # the publishers outside the nodes
        self.subscribed: dict[str, list[Endpoint]] = {}  # the subscriptions outside the nodes, if their types matter
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        """A node published a message."""

    def goal_sent(self, action: str, goal: Mapping[str, Any]) -> None:
        """A node sent an action goal."""

    def answer_goal(self, action: str) -> bool | None:
        """Whether that goal is accepted. None leaves it without an answer."""
        return True

    def is_wanted(self, topic: str) -> bool:
        """Whether the nodes should see a subscriber on this topic."""
        return True

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        logging.getLogger(f"tt_policy_nodes.{host.name}").log(level, text)

    def deliver(self, topic: str, type_name: str, data: bytes | memoryview, store: Typestore | None = None) -> None:
        """Hand a message to its subscribers, now."""
        for host in self.hosts:
            for subscription in tuple(host.subscriptions):
                if (subscription.topic, subscription.type) == (topic, type_name):
                    host.receive(subscription, data, store)
        self._raise_failure()

    def hand_over(self, topic: str, image: DeferredImage) -> None:
        """As `deliver`, for a frame that has no bytes yet."""
        for host in self.hosts:
            for subscription in tuple(host.subscriptions):
                if subscription.topic == topic:
                    subscription.received += 1
                    host.dispatch(subscription.callback, image)
        self._raise_failure()

    def run_until(self, time: int) -> None:
        """Run the timers and finish the inferences that are due up to and including `time`."""
        while self._events and self._events[0][0] <= time:
            self.time, _, event = heapq.heappop(self._events)
            event()
            self._raise_failure()
        self.time = max(self.time, time)

    def jump(self, time: int) -> None:
        """Set the clock, in either direction. Timers and inferences keep the time that they have left."""
        self._events = [(due + time - self.time, order, event) for due, order, event in self._events]
        self.time = time

    def schedule(self, time: int, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._order), event))

    def _raise_failure(self) -> None:
        for host in self.hosts:
            if host.failure is not None:
                raise host.failure


class LockstepHost(Host):
    def __init__(
        self,
        world: Lockstep,
        name: str,
        parameters: Parameters,
        namespace: str = "/",
        remappings: Iterable[tuple[str, str]] = (),
    ) -> None:
        self._world, self._namespace, self._remappings = world, namespace, tuple(remappings)
        self._unfinished: list[Callable[[], None]] = []
        self.publishers: list[Publisher] = []
        self.services: dict[str, Callable[[bool], tuple[bool, str]]] = {}
        super().__init__(name, parameters, uses_sim_time=True)
        world.hosts.append(self)

    def now(self) -> int:
        return self._world.time

    def resolve(self, topic: str) -> str:
        return resolve_name(topic, self.name, self._namespace, self._remappings)

    def is_remapped(self, topic: str) -> bool:
        return self.resolve(topic) != resolve_name(topic, self.name, self._namespace)

    def publishers_of(self, topic: str) -> list[Endpoint]:
        return list(self._world.offered.get(self.resolve(topic), ()))

    def subscribers_of(self, topic: str) -> list[Endpoint]:
        return list(self._world.subscribed.get(self.resolve(topic), ()))

    def withdraw(self, publisher: Publisher) -> None:
        self.publishers.remove(publisher)

    def publisher(self, topic: str, type_name: str, qos: Qos) -> Publisher:
        publisher: Publisher = Publisher(
            self.resolve(topic),
            type_name,
            qos,
            send=lambda data: self._world.published(self, publisher, data),
            has_subscribers=lambda: self._world.is_wanted(publisher.topic),
        )
        self.publishers.append(publisher)
        return publisher

    def set_bool_service(self, name: str, callback: Callable[[bool], tuple[bool, str]]) -> None:
        self.services[self.resolve(name)] = lambda value: self.answer(lambda: callback(value))

    def timer(self, period: float, callback: Callable[[], None]) -> None:
        step = max(1, round(period * SECOND))

        def fire() -> None:
            self._world.schedule(self.now() + step, fire)
            self.dispatch(callback)

        self._world.schedule(self.now() + step, fire)

    def action_client(self, name: str, type_name: str) -> ActionClient:
        return _GoalRecorder(self._world, self.resolve(name))

    def infer(self, work: Callable[[], T], done: Callable[[Future[T]], None]) -> None:
        def begin() -> None:
            future: Future[T] = Future()
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            latency = self._world.latency
            seconds = latency() if callable(latency) else latency
            self._world.schedule(self.now() + round(seconds * SECOND), lambda: end(future))

        def end(future: Future[T]) -> None:
            self._unfinished.pop(0)
            if self._unfinished:
                self._unfinished[0]()
            self.finish(future, done)

        self._unfinished.append(begin)
        if len(self._unfinished) == 1:
            begin()

    def _listen(self, topic: str, subscription: Subscription) -> None:
        """The world finds subscriptions in `self.subscriptions`."""

    def _write_log(self, level: int, text: str) -> None:
        self._world.logged(self, level, text)


class _GoalRecorder:
    def __init__(self, world: Lockstep, action: str) -> None:
        self._world, self._action = world, action

    def is_ready(self) -> bool:
        return True

    def send(self, goal: Mapping[str, Any]) -> Callable[[], bool | None]:
        self._world.goal_sent(self._action, goal)
        answer = self._world.answer_goal(self._action)
        return lambda: answer

    def close(self) -> None:
        """There is nothing to free."""
