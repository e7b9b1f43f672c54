"""The lockstep of one episode, and its bag. The bag has no wall time in it, so a seed decides every byte."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.demo.episode import START, Bus
from tt_policy_nodes.messages.codec import SECOND, Message, decode, duration, encode
from tt_policy_nodes.messages.deferred import DeferredImage
from tt_policy_nodes.messages.endpoints import Publisher, Subscription
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK
from tt_policy_nodes.replay.goals import GoalRecorder

_MOST_WARNINGS = 50


@dataclass
class _Entry:
    source: Publisher | Subscription
    time: int
    data: bytes | None  # None for a frame that has not been drawn


class DelayedBag(BagWriter):
    """Messages wait for `delay`, so that a frame which is drawn later still gets its place in time."""

    def __init__(self, path: Path, delay: int) -> None:
        super().__init__(path)
        self._delay = delay
        self._waiting: deque[_Entry] = deque()

    def write(self, source: Publisher | Subscription, time: int, data: bytes) -> None:
        self.reserve(source, time).data = data

    def reserve(self, source: Publisher | Subscription, time: int) -> _Entry:
        while self._waiting and self._waiting[0].time < time - self._delay:
            self._write_oldest()
        self._waiting.append(_Entry(source, time, None))
        return self._waiting[-1]

    def close(self) -> None:
        while self._waiting:
            self._write_oldest()
        super().close()

    def _write_oldest(self) -> None:
        if (entry := self._waiting.popleft()).data is not None:
            super().write(entry.source, entry.time, entry.data)


class SimBus(Bus, GoalRecorder):
    def __init__(self, bag: DelayedBag, latency: float) -> None:
        super().__init__(bag, START, latency)
        self.grippers: Mapping[str, Callable[[list[float]], None]] = {}  # what takes each action's goals
        self.holds = 0  # as the node counts them
        self._delayed, self._inference_time = bag, duration(round(latency * SECOND))

    def draw_at_once(self, publisher: Publisher, image: DeferredImage) -> None:
        publisher.publish(image.draw())

    def defer(self, publisher: Publisher, image: DeferredImage) -> None:
        """The frame is drawn, and gets into the bag, only if the node uses it."""
        entry = self._delayed.reserve(publisher, self.time)

        @cache
        def draw() -> Message:
            message = image.draw()
            entry.data = encode(message)
            return message

        self.schedule(self.time, lambda: self.hand_over(publisher.topic, replace(image, draw=draw)))

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        if publisher.type == ACTION_CHUNK:
            data = encode(replace(decode(data, ACTION_CHUNK), inference_time=self._inference_time))
        elif publisher.type == DIAGNOSTICS_TYPE:
            message = decode(data, DIAGNOSTICS_TYPE)
            for status in message.status:
                status.values = [pair for pair in status.values if not pair.key.startswith("inference_ms")]
                self.holds = next((int(pair.value) for pair in status.values if pair.key == "holds"), self.holds)
            data = encode(message)
        super().published(host, publisher, data)

    def goal_sent(self, action: str, goal: Mapping[str, Any]) -> None:
        super().goal_sent(action, goal)
        self.schedule(self.time, lambda: self.grippers[action]([goal["command"]["position"]]))

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        """Every episode says much the same, so the result keeps the warnings and nothing is printed."""
        if level >= logging.WARNING and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(f"{(self.time - self.start) / SECOND:.2f} s: {text}")
