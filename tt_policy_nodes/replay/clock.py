"""The clock that a bag is played on: its /clock, the times of recording, or the stamps of the nodes' inputs."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterable
from itertools import islice
from statistics import median_low

from tt_policy_nodes.bags.reader import Bag, Record
from tt_policy_nodes.messages.codec import SECOND, has_field, nanoseconds
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.topics import MAX_LEAD

CLOCK = "/clock"
_MAX_DELAY = SECOND // 2  # the default max_age: inputs that are all later than this give no output
_AGREEMENT = SECOND  # between stamps of one clock that were recorded together
_PATIENCE = SECOND // 5  # of recording without a stamp near the clock, after which the clock has been set
_SAMPLES = 5  # messages of a topic that tell its delay


class RecordingClock:
    """`note` is for the user, where the stamps do not follow this clock as they should."""

    def __init__(self, bag: Bag, note: str | None = None) -> None:
        self._bag, self.note = bag, note

    def at(self, time: int) -> int:
        """What it shows at a time of recording."""
        return max(time, self._bag.start)

    def after(self, record: Record, now: int) -> int:
        """What it shows when this record is delivered."""
        return max(record.time, now)


class TopicClock(RecordingClock):
    def at(self, time: int) -> int:
        for record in self._bag.records([CLOCK], time):
            return self.after(record, 0)
        return super().at(time)

    def after(self, record: Record, now: int) -> int:
        return nanoseconds(record.message.decode().clock) if record.topic == CLOCK else now


class StampClock(RecordingClock):
    """The newest stamp so far. A fixed offset would not do, since a simulator runs at its own pace."""

    def __init__(self, bag: Bag, topics: Collection[str], note: str) -> None:
        super().__init__(bag, note)
        self._topics = topics
        self._agreed: int | None = None  # when the last stamp near the clock was recorded
        self._stray: int | None = None  # the last stamp since then

    def at(self, time: int) -> int:
        time = super().at(time)
        return max(time - (_delay(self._bag, self._topics, time) or _delay(self._bag, self._topics, 0) or 0), 0)

    def after(self, record: Record, now: int) -> int:
        if record.topic not in self._topics or not (stamp := _stamp(record)):
            return now
        self._agreed = record.time if self._agreed is None else self._agreed
        silence = record.time - self._agreed
        if -_AGREEMENT <= stamp - now <= _AGREEMENT + silence:
            stamp = max(stamp, now)
        elif silence < _PATIENCE or self._stray is None or abs(stamp - self._stray) > _AGREEMENT + silence:
            self._stray = stamp  # one wild stamp must not make all later ones stale
            return now
        self._agreed, self._stray = record.time, None
        return stamp


def clock_of(bag: Bag, hosts: Iterable[Host]) -> RecordingClock:
    if (topic := bag.topics.get(CLOCK)) and topic.type == "rosgraph_msgs/msg/Clock" and topic.count:
        return TopicClock(bag)
    inputs = {
        each.topic
        for host in hosts
        for each in host.subscriptions
        if not each.qos.transient_local and has_field(each.type, "header")
        if (topic := bag.topics.get(each.topic)) and topic.type == each.type and topic.count
    }
    # They are compared once all have begun, because the stamps may drift against the recorder.
    begun = max((record.time for name in inputs for record in islice(bag.records([name]), 1)), default=0)
    found = {name: _delay(bag, [name], begun) for name in sorted(inputs)}
    delays = {name: delay for name, delay in found.items() if delay is not None}
    least, most = min(delays.values(), default=0), max(delays.values(), default=0)
    if most - least > _AGREEMENT:
        listed = "; ".join(f"{name} {_offset(delay)}" for name, delay in delays.items())
        return RecordingClock(
            bag,
            f"The bag has no {CLOCK}, and its inputs are stamped by different clocks. Against the times of recording: "
            f"{listed}. Only those near that time are of use. Stamp all with one clock, and record again.",
        )
    if not delays or any(-MAX_LEAD <= delay <= _MAX_DELAY for delay in delays.values()):
        return RecordingClock(bag)
    note = f"The bag has no {CLOCK}, and its stamps are {_offset(least)} of recording. They agree with each other"
    return StampClock(bag, inputs, f"{note}, so they are the clock.")


def _offset(delay: int) -> str:
    return f"{abs(delay) / SECOND:.2f} s {'before' if delay > 0 else 'after'} the time"


def _delay(bag: Bag, topics: Collection[str], start: int) -> int | None:
    """From stamp to recording, in the first message from `start` on whose stamp is not wild. None without stamps."""
    records = islice(bag.records(topics, start), _SAMPLES * len(topics))
    delays = [record.time - stamp for record in records if (stamp := _stamp(record))]
    return next((delay for delay in delays if abs(delay - median_low(delays)) <= _AGREEMENT), None)


def _stamp(record: Record) -> int:
    """That of the header with which a message begins, or 0. Decoding all of it would double the work of a replay."""
    if len(data := record.message.data) < 12:
        return 0
    seconds, rest = struct.unpack_from("<iI" if data[1] else ">iI", data, 4)  # CDR begins with its byte order
    return int(seconds * SECOND + rest)
