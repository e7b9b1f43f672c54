"""How well each chunk continues the one before it, as the model gave them and before the node joins them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.replay.compare import differences
from tt_policy_nodes.replay.signals import Rows, Signal

_FROZEN = 1e-9  # a row this near to one of the chunk before is a copy of it


def seams(signal: Signal, messages: Sequence[Rows]) -> list[tuple[int, float]]:
    """For each message, how far its start lies from what the one before predicted for that time, or from its end."""
    jumps = []
    for earlier, later in pairwise(messages):
        predicted = _at(earlier, (later.stamp - earlier.stamp) / SECOND + later.times[:1])
        jumps.append((later.stamp, float(differences(signal, later.values[:1], predicted).max())))
    return jumps


def kinks(signal: Signal, messages: Sequence[Rows]) -> list[tuple[int, float]]:
    """For each message, by how much a second its first step of its own differs from that step of the one before.

    Real-time chunking copies the first rows, so there is never a jump, and the kink lies where the copies end.
    """
    sizes = []
    for earlier, later in pairwise(messages):
        shift, copies = _frozen_rows(earlier, later)
        if len(times := later.times[max(copies - 1, 0) :][:2]) < 2:
            continue
        before, own = _at(earlier, shift + times), _at(later, times)
        if signal.metric == "angle":  # q and -q are one rotation
            before, own = (each * np.copysign(1, each @ own[0])[:, None] for each in (before, own))
        size = differences(signal, own[1:], own[:1] + np.diff(before, axis=0)).max() / (times[1] - times[0])
        sizes.append((later.stamp + round(times[0] * SECOND), float(size)))
    return sizes


def _frozen_rows(earlier: Rows, later: Rows) -> tuple[float, int]:
    """How many seconds into `earlier` the rows of `later` begin, and how many of them are copies."""
    shift = (later.stamp - earlier.stamp) / SECOND
    equal = np.flatnonzero(np.abs(earlier.values - later.values[0]).max(axis=1) <= _FROZEN)
    if not len(equal):
        return shift, 0
    first = equal[np.abs(earlier.times[equal] - shift).argmin()]
    rest = earlier.values[first:][: len(later.values)]
    is_copy = np.abs(rest - later.values[: len(rest)]).max(axis=1) <= _FROZEN
    return float(earlier.times[first] - later.times[0]), int(is_copy.cumprod().sum())


def _at(rows: Rows, times: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(times, rows.times, column) for column in rows.values.T])
