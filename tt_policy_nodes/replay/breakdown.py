"""Where in a prediction the error lies: in which column, and how far ahead."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.replay.compare import Pair, differences
from tt_policy_nodes.replay.signals import Signal


@dataclass(frozen=True)
class Breakdown:
    columns: tuple[str, ...]  # one, where the signal's are judged together
    units: tuple[str, ...]
    ahead: np.ndarray  # [rows], seconds
    largest: np.ndarray  # [rows, columns]
    squares: np.ndarray  # [rows, columns], summed over the messages
    counts: np.ndarray  # [rows]

    @property
    def rms_by_row(self) -> np.ndarray:
        return np.sqrt(self.squares / self.counts[:, None])

    @property
    def rms_by_column(self) -> np.ndarray:
        return np.sqrt(self.squares.sum(axis=0) / self.counts.sum())


def breakdown(signal: Signal, pairs: Iterable[Pair]) -> Breakdown | None:
    """None if there is nothing to compare."""
    found = [(rows.times, differences(signal, rows.values, expected)) for rows, expected in pairs if len(rows.times)]
    if not found:
        return None
    times, sizes = map(np.concatenate, zip(*found, strict=True))
    ahead, row, counts = np.unique(times, return_inverse=True, return_counts=True)
    largest, squares = np.zeros((2, len(ahead), sizes.shape[1]))
    np.maximum.at(largest, row, sizes)
    np.add.at(squares, row, np.square(sizes))
    columns = signal.columns if signal.metric == "each" else (signal.name,)
    return Breakdown(columns, tuple(map(signal.unit_of, range(len(columns)))), ahead, largest, squares, counts)
