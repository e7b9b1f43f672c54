"""Holding a replay's output against an earlier run's, or against the recorded motion."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.replay.result import Check
from tt_policy_nodes.replay.signals import Rows, Signal, Track

_LONGEST_GAP = SECOND // 2  # between two measurements, for a value between them to count as measured
_SAME_TIME = 1e-6  # seconds

Pair = tuple[Rows, np.ndarray]  # our rows, and the expected values at those times


def expected_topic(signal: Signal, bag: Bag) -> str | None:
    """Where a bag has this output. The main ones are found under another node's name too."""
    found = [name for name, topic in bag.topics.items() if topic.type == signal.type and topic.count]
    if signal.topic in found:
        return signal.topic
    alike = [name for name in found if name.rpartition("/")[2] == signal.topic.rpartition("/")[2]]
    return alike[0] if signal.is_main and len(alike) == 1 else None


def against_outputs(
    signal: Signal, ours: list[Rows], theirs: list[Rows], tolerance: float, start: int, horizon: float
) -> Check:
    matches = _matches([rows.stamp for rows in ours], [rows.stamp for rows in theirs])
    missing = sorted(set(range(len(theirs))) - {other for _, other in matches})
    extra = sorted(set(range(len(ours))) - {own for own, _ in matches})
    problems = [
        f"{len(indices)} of {len(among)} {what}, the first at {(among[indices[0]].stamp - start) / SECOND:.2f} s."
        for indices, among, what in (
            (missing, theirs, "expected outputs are missing"),
            (extra, ours, "outputs were not expected"),
        )
        if indices
    ]
    pairs = [_at_our_times(ours[own], theirs[other]) for own, other in matches]
    if signal.is_main and any(len(ours[own].values) != len(theirs[other].values) for own, other in matches):
        problems.append("The outputs differ in length.")
    check = _judge(signal, Check(signal.name, "outputs", signal.unit, tolerance), pairs, start, horizon)
    return replace(check, problem=" ".join(problems)) if problems else check


def against_motion(
    signal: Signal, ours: list[Rows], tracks: list[Track], tolerance: float, start: int, horizon: float
) -> Check:
    check = Check(signal.name, "motion", signal.unit, tolerance)
    if not tracks or not all(len(track.times) for track in tracks):
        mend = f"Leave it out with the tolerance {signal.setting}=inf."
        return replace(check, problem=f"Nothing to compare: the bag has neither {signal.topic} nor this motion. {mend}")
    pairs = []
    for rows in ours:
        times = rows.stamp + np.round(rows.times * SECOND).astype(np.int64)
        measured = np.column_stack([_measured(track, times) for track in tracks])
        known = ~np.isnan(measured).any(axis=1)
        pairs.append((Rows(rows.stamp, rows.times[known], rows.values[known]), measured[known]))
    return _judge(signal, check, pairs, start, horizon)


def seams(signal: Signal, messages: Sequence[Rows]) -> list[tuple[int, float]]:
    """For each message, how far its start lies from what the one before predicted for that time, or from its end."""
    jumps = []
    for earlier, later in pairwise(messages):
        time = (later.stamp - earlier.stamp) / SECOND + later.times[0]
        predicted = np.array([[np.interp(time, earlier.times, column) for column in earlier.values.T]])
        jumps.append((later.stamp, float(_differences(signal, later.values[:1], predicted).max())))
    return jumps


def _matches(ours: list[int], theirs: list[int]) -> list[tuple[int, int]]:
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


def _nearest(stamps: list[int], among: list[int]) -> list[int]:
    order = np.argsort(among, kind="stable")
    rising = np.array(among)[order]
    return order[np.searchsorted(rising[:-1] + np.diff(rising) // 2, stamps)].tolist()


def _at_our_times(ours: Rows, theirs: Rows) -> Pair:
    """Only the rows that both messages cover."""
    times = theirs.times + (theirs.stamp - ours.stamp) / SECOND
    if len(ours.times) == len(times) and (len(times) == 1 or np.array_equal(ours.times, times)):
        return ours, theirs.values
    shared = (ours.times >= times.min(initial=math.inf) - _SAME_TIME) & (
        ours.times <= times.max(initial=-math.inf) + _SAME_TIME
    )
    ours = Rows(ours.stamp, ours.times[shared], ours.values[shared])
    if not shared.any():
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


def _differences(signal: Signal, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """[rows, columns], or [rows, 1] where the columns are judged together. A value that is not finite is far off."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if signal.metric == "angle":
            ours, theirs = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (ours, theirs))
            chord = np.minimum(*(np.linalg.norm(ours - sign * theirs, axis=1, keepdims=True) for sign in (1, -1)))
            sizes = 4 * np.arcsin(chord / 2)
        elif signal.metric == "distance":
            sizes = np.linalg.norm(ours - theirs, axis=1, keepdims=True)
        else:
            sizes = np.abs(ours - theirs)
    return np.where(np.isnan(sizes), np.inf, sizes)


def _judge(signal: Signal, check: Check, pairs: Sequence[Pair], start: int, horizon: float) -> Check:
    squares, count, compared = 0.0, 0, 0
    for rows, expected in pairs:
        within = rows.times <= horizon + _SAME_TIME
        sizes = _differences(signal, rows.values[within], expected[within])
        if not sizes.size:
            continue
        squares, count, compared = squares + float(np.square(sizes).sum()), count + sizes.size, compared + 1
        if check.largest is None or sizes.max() > check.largest:
            row, column = np.unravel_index(sizes.argmax(), sizes.shape)
            check = replace(
                check,
                largest=float(sizes.max()),
                worst_time=(rows.stamp - start) / SECOND,
                worst_ahead=float(rows.times[within][row]),
                worst_column=signal.columns[column] if signal.metric == "each" else "",
            )
    if not compared:
        return replace(check, problem="Nothing to compare: no output falls in the time of what is expected.")
    return replace(check, compared=compared, rms=math.sqrt(squares / count))


def tolerances_for(given: float | Mapping[str, float] | None, signals: Sequence[Signal]) -> dict[str, float]:
    """A number alone, or the name `*`, stands for all that are not named."""
    named = dict(given) if isinstance(given, Mapping) else {} if given is None else {"*": given}
    defaults = {each.setting: each.tolerance for each in signals}
    for name, value in named.items():
        if name != "*" and name not in defaults:
            raise ConfigError(f"There is a tolerance for '{name}', which is no output. {choices(name, defaults)}")
        if not value >= 0:
            raise ConfigError(f"The tolerance for '{name}' must be 0 or more, not {value}.")
    # What must be exact is not loosened along with the rest.
    return {name: named.get(name, named.get("*", default) if default else 0.0) for name, default in defaults.items()}
