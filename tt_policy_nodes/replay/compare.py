"""Holding one signal against an earlier run's, or against the recorded motion."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.messages.autoware import CANDIDATE_TRAJECTORIES
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.replay.result import Check
from tt_policy_nodes.replay.signals.base import Layout, Rows, Signal, Track

_LONGEST_GAP = SECOND // 2  # between two measurements, for a value between them to count as measured
_SAME_TIME = 1e-6  # seconds

Pair = tuple[Rows, np.ndarray]  # our rows, and the expected values at those times

_SHORT = reprlib.Repr()
_SHORT.maxstring = 60


class Tally:
    """Adds one signal's differences up to a check, a message at a time, so that no bag has to fit into memory."""

    def __init__(self, signal: Signal, against: str, tolerance: float, start: int, horizon: float) -> None:
        self.signal, self._start, self._horizon = signal, start, horizon
        self._check = Check(signal.name, against, signal.unit, tolerance)
        self._squares, self._values, self._compared = 0.0, 0, 0
        self._problems: dict[str, str] = {}  # the first of each kind

    def count(self, ours: Sequence[int], theirs: Sequence[int], pairs: Sequence[tuple[int, int]]) -> None:
        """Note the messages, given by their times, that have no partner."""
        for side, times, what in ((1, theirs, "expected outputs are missing"), (0, ours, "outputs were not expected")):
            if alone := sorted(set(range(len(times))) - {pair[side] for pair in pairs}):
                self._note(what, f"{len(alone)} of {len(times)} {what}", times[alone[0]])

    def add_layouts(self, ours: Layout, theirs: Layout, time: int) -> None:
        """An entry that only one has is of a part that a count already misses, or of another release's message."""
        for name, value in ours.items():
            if theirs.get(name, value) != value:
                own, other = value, theirs[name]
                if isinstance(own, list) and isinstance(other, list) and max(len(own), len(other)) > _SHORT.maxlist:
                    own, other = [it for it in own if it not in other], [it for it in other if it not in own]
                text = f"{name} is {_SHORT.repr(own)} in place of {_SHORT.repr(other)}"
                self._note("layout", f"In some outputs {text}", time)
                return

    def add_outputs(self, ours: Rows | None, theirs: Rows | None, time: int, is_in_step: bool = False) -> None:
        """Runs that are in step must also agree on when each row is due."""
        if ours is None or theirs is None:
            self._note("layout", "Some outputs lack these values", time)
            return
        if self.signal.is_main and len(ours.values) != len(theirs.values):
            self._note("length", "The outputs differ in length", time)
        elif is_in_step and self.signal.layout:
            shift = _shift(ours, theirs, self._horizon)
            if shift > _SAME_TIME + self.signal.slack * self._check.tolerance:
                self._note("timing", f"Some outputs' times differ by {shift:.3g} s", time)
        self.add(*_at_our_times(*_shared_parts(ours, theirs)))

    def add(self, rows: Rows, expected: np.ndarray) -> None:
        within = rows.times <= self._horizon + _SAME_TIME
        if not rows.values.shape[1]:  # such as no objects, where only the layout has something to say
            self._compared += 1
        if not (sizes := differences(self.signal, rows.values[within], expected[within])).size:
            return
        with np.errstate(over="ignore"):
            self._squares += float(np.square(sizes).sum())
        self._values, self._compared = self._values + sizes.size, self._compared + 1
        if self._check.largest is None or sizes.max() > self._check.largest:
            row, index = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
            is_each = self.signal.metric == "each"
            part, column = divmod(index, len(self.signal.columns) if is_each else 1)
            self._check = replace(
                self._check,
                unit=self.signal.unit_of(column),
                largest=float(sizes.max()),
                worst_time=(rows.stamp - self._start) / SECOND,
                worst_ahead=float(rows.times[within][row]),
                worst_column=" ".join(filter(None, [rows.parts[part], self.signal.columns[column] * is_each])),
            )

    def check(self) -> Check:
        check = replace(self._check, compared=self._compared, problem=" ".join(self._problems.values()))
        if self._compared:
            return replace(check, largest=check.largest or 0.0, rms=math.sqrt(self._squares / max(self._values, 1)))
        nothing = "Nothing to compare: no output falls in the time of what is expected."
        return replace(check, problem=check.problem or nothing)

    def _note(self, kind: str, text: str, time: int) -> None:
        self._problems.setdefault(kind, f"{text}, the first at {(time - self._start) / SECOND:.2f} s.")


def expected_topic(signal: Signal, bag: Bag) -> str | None:
    """Where a bag has this output. Chunks and plans are found under another node's name too."""
    found = [name for name, topic in bag.topics.items() if topic.type == signal.type and topic.count]
    if signal.topic in found:
        return signal.topic
    alike = [name for name in found if name.rpartition("/")[2] == signal.topic.rpartition("/")[2]]
    return alike[0] if is_prediction(signal) and len(alike) == 1 else None


def is_prediction(signal: Signal) -> bool:
    """Whether a bag that has this is an earlier run's output."""
    return signal.is_main or signal.type == CANDIDATE_TRAJECTORIES


def against_outputs(
    signal: Signal, ours: list[Rows], theirs: list[Rows], tolerance: float, start: int, horizon: float
) -> Check:
    tally = Tally(signal, "outputs", tolerance, start, horizon)
    stamps = [rows.stamp for rows in ours], [rows.stamp for rows in theirs]
    tally.count(*stamps, pairs := matches(*stamps))
    for own, other in pairs:
        tally.add_outputs(ours[own], theirs[other], ours[own].stamp)
    return tally.check()


def against_motion(
    signal: Signal, ours: list[Rows], tracks: list[Track], tolerance: float, start: int, horizon: float
) -> Check:
    if not is_measured(tracks):
        mend = f"Leave it out with the tolerance {signal.setting}=inf."
        problem = f"Nothing to compare: the bag has neither {signal.topic} nor this motion. {mend}"
        return Check(signal.name, "motion", signal.unit, tolerance, problem=problem)
    tally = Tally(replace(signal, columns=signal.columns[: len(tracks)]), "motion", tolerance, start, horizon)
    for pair in with_motion(ours, tracks):
        tally.add(*pair)
    return tally.check()


def is_measured(tracks: Sequence[Track]) -> bool:
    return bool(tracks) and all(len(track.times) for track in tracks)


def with_outputs(ours: Sequence[Rows], theirs: Sequence[Rows]) -> Iterator[Pair]:
    for own, other in matches([rows.stamp for rows in ours], [rows.stamp for rows in theirs]):
        yield _at_our_times(ours[own], theirs[other])


def with_motion(ours: Sequence[Rows], tracks: Sequence[Track]) -> Iterator[Pair]:
    for rows in ours:
        times = rows.stamp + np.round(rows.times * SECOND).astype(np.int64)
        measured = np.column_stack([_measured(track, times) for track in tracks])
        known = ~np.isnan(measured).any(axis=1)
        yield Rows(rows.stamp, rows.times[known], rows.values[known, : len(tracks)]), measured[known]


def matches(ours: list[int], theirs: list[int]) -> list[tuple[int, int]]:
    """Each message with the nearest of the other run, if that is mutual and within half of the usual interval."""
    if ours == theirs:
        return [(index, index) for index in range(len(ours))]
    if not ours or not theirs:
        return []
    reach = np.median(np.abs(np.diff(ours))) / 2 if len(ours) > 1 else 0
    back = _nearest(theirs, ours)
    return [
        (own, other)
        for own, other in enumerate(_nearest(ours, theirs))
        if back[other] == own and abs(ours[own] - theirs[other]) <= reach
    ]


def differences(signal: Signal, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """[rows, parts * columns], or [rows, parts] where the columns are judged together. Not finite is far off."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        if signal.metric == "each":
            sizes = np.abs(ours - theirs)
        else:
            width = min(len(signal.columns), ours.shape[1]) or 1
            ours, theirs = (each.reshape(len(each), each.shape[1] // width, width) for each in (ours, theirs))
            sizes = _angles(ours, theirs) if signal.metric == "angle" else np.linalg.norm(ours - theirs, axis=-1)
    return np.where(np.isnan(sizes), np.inf, sizes)


def tolerances_for(given: float | Mapping[str, float] | None, signals: Sequence[Signal]) -> dict[str, float]:
    """A number alone, or the name `*`, stands for all that are not named."""
    named = dict(given) if isinstance(given, Mapping) else {} if given is None else {"*": given}
    known = {each.setting: each for each in reversed(signals)}
    for name, value in named.items():
        if name != "*" and name not in known:
            raise ConfigError(f"There is a tolerance for '{name}', which is no output. {choices(name, sorted(known))}")
        if not value >= 0:
            raise ConfigError(f"The tolerance for '{name}' must be 0 or more, not {value}.")

    def tolerance(name: str) -> float:
        signal = known[name]
        if name in named:
            return named[name]
        if signal.part_of and tolerance(signal.part_of) == math.inf:
            return math.inf
        if signal.follows:
            return tolerance(signal.follows[0]) * signal.follows[1]
        # What must be exact is not loosened along with the rest.
        return named.get("*", signal.tolerance) if signal.tolerance else 0.0

    return {name: tolerance(name) for name in known}


def _nearest(stamps: list[int], among: list[int]) -> list[int]:
    order = np.argsort(among, kind="stable")
    rising = np.array(among)[order]
    return order[np.searchsorted(rising[:-1] + np.diff(rising) // 2, stamps)].tolist()


def _shift(ours: Rows, theirs: Rows, horizon: float) -> float:
    """The most seconds between two stamps or two rows' times. Of unequal numbers of rows, the first and last count."""
    own, other = np.minimum(ours.times, horizon), np.minimum(theirs.times, horizon)
    if len(own) != len(other):
        if not (len(own) and len(other)):
            return math.inf
        own, other = own[[0, -1]], other[[0, -1]]
    return float(np.abs(own - other).max(initial=abs(ours.stamp - theirs.stamp) / SECOND))


def _shared_parts(ours: Rows, theirs: Rows) -> tuple[Rows, Rows]:
    if ours.parts == theirs.parts:
        return ours, theirs
    shared = tuple(part for part in ours.parts if part in theirs.parts)

    def only_shared(rows: Rows) -> Rows:
        width = rows.values.shape[1] // max(len(rows.parts), 1)
        columns = [rows.parts.index(part) * width + column for part in shared for column in range(width)]
        return replace(rows, values=rows.values[:, columns], parts=shared)

    return only_shared(ours), only_shared(theirs)


def _at_our_times(ours: Rows, theirs: Rows) -> Pair:
    """Only the rows that both messages cover."""
    times = theirs.times + (theirs.stamp - ours.stamp) / SECOND
    if len(ours.times) == len(times) and (len(times) == 1 or np.array_equal(ours.times, times)):
        return ours, theirs.values
    shared = (ours.times >= times.min(initial=math.inf) - _SAME_TIME) & (
        ours.times <= times.max(initial=-math.inf) + _SAME_TIME
    )
    ours = replace(ours, times=ours.times[shared], values=ours.values[shared])
    if not ours.values.size:
        return ours, ours.values
    return ours, np.column_stack([np.interp(ours.times, times, column) for column in theirs.values.T])


def _measured(track: Track, times: np.ndarray) -> np.ndarray:
    """NaN where the track does not tell."""
    before, after = np.searchsorted(track.times, times, "right") - 1, np.searchsorted(track.times, times)
    inside = (before >= 0) & (after < len(track.times))
    near = slice(max(before.min(initial=len(track.times)), 0), after.max(initial=0) + 1)
    if not inside.any():
        return np.full(len(times), np.nan)
    inside &= track.times.take(after, mode="clip") - track.times[before] <= _LONGEST_GAP
    return np.where(inside, np.interp(times - times[0], track.times[near] - times[0], track.values[near]), np.nan)


def _angles(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A quaternion's length counts too, since not every controller normalises it."""
    own, other = (np.linalg.norm(each, axis=-1, keepdims=True) for each in (ours, theirs))
    chord = np.minimum(*(np.linalg.norm(ours / own - sign * theirs / other, axis=-1) for sign in (1, -1)))
    return np.maximum(4 * np.arcsin(chord / 2), np.abs(own - other)[..., 0])
