"""Waits for one node's messages and timers, and runs their callbacks.

rclpy's executor builds its wait set in Python twice for each callback, which at a robot's message rates holds the
interpreter for a fifth of the time. So the frequent kinds are served here, with the same calls into rcl, and that
executor gets a turn only for the rare ones: services, actions and QoS events.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.utilities import timeout_sec_to_nsec
from rclpy.waitable import NumberOfEntities

_EVENT_PERIOD = 0.25  # seconds. A QoS event is only logged, and stays until it is taken, so it wakes nobody


class Spinner:
    """Only one thread may use it. Only the executor's callbacks may be coroutines."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._wait_set: Any = None
        self._sizes: tuple[int, ...] = ()
        self._events_due = 0.0
        self._is_woken = self._is_in_executor = False

    def spin_once(self, timeout: float | None) -> None:
        """Run each callback that is ready once, so that a flooded topic starves no other.

        A service's callback may call this too. The executor then gets no turn.
        """
        node = self._node
        timers, subscriptions, guards = list(node.timers), list(node.subscriptions), list(node.guards)
        services, clients = list(node.services), list(node.clients)
        actions = [waitable for waitable in node.waitables if not hasattr(waitable, "event_type")]
        if self._is_in_executor:
            services, clients, actions = [], [], []
        is_woken = self._is_woken and not self._is_in_executor
        counts = NumberOfEntities(len(subscriptions), len(guards), len(timers), len(clients), len(services))
        wait_set = self._emptied(sum((action.get_num_entities() for action in actions), counts))
        for add, entities in (
            (wait_set.add_timer, timers),
            (wait_set.add_subscription, subscriptions),
            (wait_set.add_guard_condition, guards),
            (wait_set.add_service, services),
            (wait_set.add_client, clients),
        ):
            for entity in entities:
                add(entity.handle)
        for action in actions:
            action.add_to_wait_set(wait_set)
        wait_set.wait(timeout_sec_to_nsec(0 if is_woken else timeout))

        def ready(kind: str, entities: Sequence[Any]) -> list[Any]:
            found = wait_set.get_ready_entities(kind)
            return [entity for entity in entities if entity.handle.pointer in found] if found else []

        # Before any callback, since one may destroy an entity.
        timers, subscriptions = ready("timer", timers), ready("subscription", subscriptions)
        guards = ready("guard_condition", guards)
        is_rare = ready("service", services) or ready("client", clients) or any(it.is_ready(wait_set) for it in actions)

        for subscription in subscriptions:  # first, so that a tick sees what came before it
            if (taken := _take(subscription)) is not None:
                subscription.callback(taken[0])
        for guard in guards:
            guard.callback()
        for timer in timers:
            if timer.handle.is_timer_ready():  # the clock may have gone back since
                timer.handle.call_timer()
                timer.callback()
        if not self._is_in_executor and (is_rare or self._is_woken or time.monotonic() >= self._events_due):
            self._events_due = time.monotonic() + _EVENT_PERIOD
            self._serve_the_rest()

    def wake(self) -> None:
        """Give the executor a turn soon, for a coroutine that can go on."""
        self._is_woken = True

    def close(self) -> None:
        self._wait_set, self._sizes = None, ()
        self._executor.shutdown()

    def _emptied(self, counts: NumberOfEntities) -> Any:
        sizes = (
            *(counts.num_subscriptions, counts.num_guard_conditions, counts.num_timers),
            *(counts.num_clients, counts.num_services, counts.num_events),
        )
        if sizes != self._sizes:
            self._wait_set, self._sizes = rclpy_implementation.WaitSet(*sizes, self._node.context.handle), sizes
        self._wait_set.clear_entities()
        return self._wait_set

    def _serve_the_rest(self) -> None:
        self._is_woken, self._is_in_executor = False, True
        try:
            while True:
                handler, _, _ = self._executor.wait_for_ready_callbacks(timeout_sec=0)
                handler()
                handler.result()  # raises what the callback raised
        except TimeoutException:
            pass  # it ends one pass through all that is ready
        finally:
            self._is_in_executor = False


def _take(subscription: Any) -> tuple[Any, ...] | None:
    try:
        with subscription.handle:
            return subscription.handle.take_message(subscription.msg_type, subscription.raw)
    except InvalidHandle:  # an earlier callback has destroyed it
        return None
