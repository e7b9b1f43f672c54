"""One subscription, shared by the inputs that read it, with the figures that show whether it is healthy."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host

Reader = Callable[[Message, int, int], None]  # the message, its stamp and the time of its arrival

MAX_LEAD = SECOND // 4  # how far a stamp may be ahead: simulators publish /clock as seldom as ten times a second


class InputTopic:
    def __init__(self, host: Host, name: str, type_name: str, qos: Qos, on_message: Callable[[], object]) -> None:
        self.given_name = name  # before remapping
        self.readers: list[Reader] = []
        self.delay: int | None = None  # from the last message's stamp to its arrival
        self.last_was_dropped = False
        self._host, self._on_message = host, on_message
        self._arrivals: deque[int] = deque(maxlen=100)
        self.subscription = host.subscribe(name, type_name, qos, self._receive)
        self.name = self.subscription.topic

    @property
    def rate(self) -> float | None:
        """Of the last messages, in Hz."""
        if len(self._arrivals) < 2 or self._arrivals[-1] <= self._arrivals[0]:
            return None
        return (len(self._arrivals) - 1) * SECOND / (self._arrivals[-1] - self._arrivals[0])

    def clear(self) -> None:
        self._arrivals.clear()
        self.delay = None

    def diagnosis(self, max_age: int) -> str:
        """Why an input may get nothing of use from this topic, as far as that can be told."""
        subscription = self.subscription
        if not subscription.received:
            return self._why_silent()
        if self.last_was_dropped or subscription.dropped == subscription.received:
            return f"Its messages are dropped: {subscription.last_error}"
        if self.delay is not None and self.delay > max_age:
            return f"Its stamps are {self.delay / SECOND:.2f} s behind the node's clock. {self._clock_advice()}"
        return f"The last drop: {subscription.last_error}" if subscription.dropped else ""

    def _why_silent(self) -> str:
        wanted, offers = self.subscription, self._host.publishers_of(self.given_name)
        if not offers:
            return f"Nobody publishes {self.name}."
        if all(offer.type != wanted.type for offer in offers):
            mend = " Set 'compressed' for this camera." if "Image" in wanted.type and "Image" in offers[0].type else ""
            return f"{self.name} carries {offers[0].type}, not {wanted.type}.{mend}"
        if wanted.qos.reliability == "reliable" and all(offer.qos.reliability == "best_effort" for offer in offers):
            return f"{self.name} is published best effort, which 'qos: reliable' cannot hear. Use 'qos: auto'."
        return f"{self.name} has a publisher, but no message has come."

    def _clock_advice(self) -> str:
        if self._host.uses_sim_time:
            return "use_sim_time is on: /clock and the stamps must come from the same clock."
        return "Set use_sim_time:=true for a bag or a simulator; else synchronise the machines' clocks."

    def stamp_of(self, header: Message | None, now: int) -> int:
        """Messages without a stamp, or with a zero one, count from their arrival."""
        stamp = (nanoseconds(header.stamp) if header else 0) or now
        self.delay = now - stamp
        if stamp - now > MAX_LEAD:
            raise InputError(f"Its stamp is {(stamp - now) / SECOND:.2f} s in the future. {self._clock_advice()}")
        return stamp

    def _receive(self, message: Message) -> None:
        now = self._host.now()
        self._arrivals.append(now)
        self.last_was_dropped = True
        stamp = self.stamp_of(getattr(message, "header", None), now)
        errors = []
        for reader in self.readers:  # one input's trouble must not starve the others
            try:
                reader(message, stamp, now)
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        self.last_was_dropped = False
        self._on_message()
