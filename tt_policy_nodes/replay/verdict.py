"""Which of a replay's outputs are held against what in the expected bag."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tt_policy_nodes.bags.reader import Bag, Record
from tt_policy_nodes.nodes.policy import controllers
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK
from tt_policy_nodes.replay import compare
from tt_policy_nodes.replay.goals import GOAL_TYPE
from tt_policy_nodes.replay.result import Check, Result
from tt_policy_nodes.replay.signals import Signal

_COMMAND_TYPES = (
    *(controllers.TRAJECTORY, GOAL_TYPE, "std_msgs/msg/Float64MultiArray"),
    *(f"geometry_msgs/msg/{name}" for name in ("PoseStamped", "Twist", "TwistStamped")),
)


@dataclass(frozen=True)
class Judge:
    written: Bag
    expected: Bag
    tolerances: Mapping[str, float]
    horizon: float
    start: int  # of the replay, on the nodes' clock
    end: int
    is_part: bool  # of the bag, so the expected run may be a longer one
    is_replay: bool  # made the expected bag, so its silence counts. In a recording the policy may not have been enabled
    named: Collection[str] = ()  # the tolerances that the user has given by name

    def judge(self, signals: Sequence[Signal], result: Result, by_motion: bool = False) -> None:
        """Add the checks of one node's outputs to `result`."""
        predictions = [each for each in signals if compare.is_prediction(each)]
        found = [(each.topic, topic) for each in predictions if (topic := compare.expected_topic(each, self.expected))]
        wanted = [each for each in signals if self.tolerances[each.setting] < math.inf]
        if by_motion or not found:
            result.checks += [self._against_motion(each) for each in wanted if each.is_main]
            return

        is_in_step = self._is_in_step(*found[0])
        for topic in dict.fromkeys(each.topic for each in wanted):
            sharing = [each for each in wanted if each.topic == topic]
            lead = next(each for each in signals if each.topic == topic)
            other, listed = compare.expected_topic(lead, self.expected), self.expected.topics.get(topic)
            if listed and listed.count and not other:
                result.problems.append(f"{topic} carries {lead.type}, and in the expected bag {listed.type}.")
            elif other or (listed and self.is_replay and _count(self.written, topic)):
                result.checks += self._against_outputs(sharing, other or topic, is_in_step)
            elif _count(self.written, topic):
                result.not_compared.append(topic)
        if self.is_replay and signals[0].type == ACTION_CHUNK and found[0][0] == found[0][1]:
            result.problems += self._abandoned_commands(signals)

    def _against_motion(self, signal: Signal) -> Check:
        tracks = signal.motion(self.expected) if signal.motion else []
        return compare.against_motion(signal, signal.read(self.written), tracks, *self._limits(signal))

    def _against_outputs(self, signals: Sequence[Signal], topic: str, is_in_step: bool) -> list[Check]:
        """The signals of one topic, whose messages are decoded once for all."""
        ours = _times(signals[0], self.written, signals[0].topic, is_in_step)
        theirs = _times(signals[0], self.expected, topic, is_in_step)
        if self.is_part:
            if any(time > self.end for time in theirs.values()) or (is_in_step and self.expected.end > self.end):
                # The commands with which our nodes closed are not in a run that went on.
                ours = {index: time for index, time in ours.items() if time < self.end}
            first, last = min([self.start, *ours.values()]), max(ours.values(), default=self.end)
            theirs = {index: time for index, time in theirs.items() if first <= time <= last}
        if not ours and not theirs:
            return []

        tallies = [compare.Tally(each, "outputs", *self._limits(each)) for each in signals]
        times, indices = (list(ours.values()), list(theirs.values())), (list(ours), list(theirs))
        pairs = compare.matches(*times)
        for tally in tallies:
            tally.count(*times, pairs)
        partners = {indices[0][own]: indices[1][other] for own, other in pairs}
        for own, other in self._paired(signals[0].topic, topic, partners):
            message = own.message.decode()
            is_equal = (own.time, own.message) == (other.time, other.message)
            wanted = message if is_equal else other.message.decode()
            for tally in tallies:
                if (layout := tally.signal.layout) and not is_equal:
                    tally.add_layouts(layout(message), layout(wanted), own.time)
                rows = tally.signal.rows(message, own.time)
                tally.add_outputs(
                    rows, rows if is_equal else tally.signal.rows(wanted, other.time), own.time, is_in_step
                )
        checks = [tally.check() for tally in tallies]
        # Whoever allows for another path allows for the speeds that come with it, and for no others.
        moved = min(checks[0].largest or 0.0, checks[0].tolerance) if signals[0].metric == "distance" else 0.0
        return [self._widened(check, signal, moved) for check, signal in zip(checks, signals, strict=True)]

    def _widened(self, check: Check, signal: Signal, metres: float) -> Check:
        if signal.setting in self.named or (signal.follows and signal.follows[0] in self.named):
            return check
        return replace(check, tolerance=max(check.tolerance, signal.per_metre * metres))

    def _paired(self, ours: str, theirs: str, partners: Mapping[int, int]) -> Iterator[tuple[Record, Record]]:
        others, wanted = enumerate(self.expected.records([theirs])), set(partners.values())
        read_ahead: dict[int, Record] = {}  # more than one only where a clock has gone back
        for index, record in enumerate(self.written.records([ours])):
            if index in partners:
                while partners[index] not in read_ahead:
                    position, other = next(others)
                    if position in wanted:
                        read_ahead[position] = other
                yield record, read_ahead.pop(partners[index])

    def _is_in_step(self, ours: str, theirs: str) -> bool:
        """Two replays publish at the very same instants. A live node's ticks have a phase of their own."""
        own = {record.time for record in self.written.records([ours])}
        return 2 * len(own & {record.time for record in self.expected.records([theirs])}) > len(own)

    def _abandoned_commands(self, signals: Sequence[Signal]) -> list[str]:
        known = {each.topic for each in signals} | self.written.topics.keys()
        return [
            f"The expected bag has commands on {name}, where this replay sends none."
            for name, topic in self.expected.topics.items()
            if topic.count and topic.type in _COMMAND_TYPES and name not in known and "/debug/" not in name
        ]

    def _limits(self, signal: Signal) -> tuple[float, int, float]:
        return self.tolerances[signal.setting], self.start, self.horizon


def _times(signal: Signal, bag: Bag, topic: str, is_in_step: bool) -> dict[int, int]:
    """What each message, by its index, is paired by: the instant of its publishing, or else its stamp."""
    times = {}
    for index, record in enumerate(bag.records([topic])):
        rows = None if is_in_step else signal.rows(record.message.decode(), record.time)
        times[index] = rows.stamp if rows else record.time
    return times


def _count(bag: Bag, topic: str) -> int:
    return bag.topics[topic].count if topic in bag.topics else 0
