"""The ends of a topic, as nodes and bags both know them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tt_policy_nodes.messages.codec import Message, encode, type_of


@dataclass(frozen=True)
class Qos:
    """`auto` is for subscribers: reliable while every publisher is, best effort otherwise, so that both are heard."""

    reliability: Literal["reliable", "best_effort", "auto"] = "reliable"
    depth: int = 1
    transient_local: bool = False


@dataclass(frozen=True)
class Endpoint:
    """Somebody's publisher or subscription."""

    type: str
    qos: Qos


@dataclass
class Publisher:
    topic: str  # in full, after remapping
    type: str
    qos: Qos
    send: Callable[[bytes], None]
    has_subscribers: Callable[[], bool]  # ask before building anything that is only for the eye

    def publish(self, message: Message) -> None:
        if type_of(message) != self.type:
            raise TypeError(f"{self.topic} carries {self.type}, not {type_of(message)}")
        self.send(encode(message))


@dataclass
class Subscription:
    topic: str  # in full, after remapping
    type: str
    qos: Qos
    callback: Callable[[Message], None]
    lazy: bool = False
    received: int = 0
    dropped: int = 0  # of those received: could not be decoded, or the callback raised InputError
    last_error: str = ""
