"""MSE and MAE as NVIDIA defines them: over an episode's rows and columns, and then the plain mean over episodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.evaluation.plan import Plan
from tt_policy_nodes.evaluation.predictions import AGAINST, MODEL, TRUTH, Predictions

DIFFERENCE = "difference"  # of the second back end from the first, in place of an error


@dataclass(frozen=True)
class Error:
    """In the dataset's units."""

    mse: float
    mae: float
    largest: float


@dataclass(frozen=True)
class RowError(Error):
    frame: int  # at which this row of a chunk is due, from the call


@dataclass(frozen=True)
class KeyErrors(Error):
    joints: dict[str, Error]
    rows: list[RowError]


@dataclass(frozen=True)
class Errors(Error):
    keys: dict[str, KeyErrors]
    rows: list[RowError]


def due_rows(plan: Plan, episode: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of each chunk: the episode's row at which it is due, and whether the episode has that one."""
    due = np.add.outer(plan.call_rows(episode), plan.frames)
    return due, (due >= 0) & (due < plan.length(episode))


def deviations(plan: Plan, episode: int, predictions: Predictions) -> dict[str, np.ndarray]:
    """Each source's chunks less the truth. Only the rows of `due_rows` mean anything."""
    truth = np.take(predictions[TRUTH], due_rows(plan, episode)[0], axis=0, mode="clip")
    found = {source: chunks - truth for source, chunks in predictions.items() if source != TRUTH}
    if AGAINST in predictions:
        found[DIFFERENCE] = predictions[AGAINST].astype(float) - predictions[MODEL]
    return found


class Tally:
    """One source's errors so far. Its size does not grow with the episodes."""

    def __init__(self, plan: Plan) -> None:
        self._plan, width = plan, sum(key.width for key in plan.actions.values())
        self._played, self._by_row = _Sums(width), [_Sums(width) for _ in plan.frames]

    def add(self, episode: int, deviation: np.ndarray) -> Error:
        """Gives the episode's own error."""
        exists = due_rows(self._plan, episode)[1]
        for row, sums in enumerate(self._by_row):
            sums.add(deviation[exists[:, row], row])
        played = deviation[exists & self._plan.is_played]
        self._played.add(played)
        return Error(float(np.square(played).mean()), float(np.abs(played).mean()), float(np.abs(played).max()))

    def errors(self) -> Errors:
        def rows(columns: slice) -> list[RowError]:
            each = zip(self._plan.frames.tolist(), self._by_row, strict=True)
            return [RowError(*sums.over(columns), frame) for frame, sums in each if sums.episodes]

        def of_key(key: str, columns: slice) -> KeyErrors:
            names = enumerate(self._plan.joints[key], columns.start)
            joints = {name: Error(*self._played.over(column)) for column, name in names}
            return KeyErrors(*self._played.over(columns), joints, rows(columns))

        keys = {key: of_key(key, columns) for key, columns in self._plan.columns.items()}
        return Errors(*self._played.over(slice(None)), keys, rows(slice(None)))


class _Sums:
    """Of the episodes' means, for each column."""

    def __init__(self, width: int) -> None:
        self.episodes = 0
        self._squares, self._sizes, self._largest = np.zeros((3, width))

    def add(self, deviation: np.ndarray) -> None:
        if len(deviation):
            self.episodes += 1
            self._squares += np.square(deviation).mean(axis=0)
            self._sizes += np.abs(deviation).mean(axis=0)
            self._largest = np.maximum(self._largest, np.abs(deviation).max(axis=0))

    def over(self, columns: int | slice) -> tuple[float, float, float]:
        mse, mae = (float(sums[columns].mean()) / self.episodes for sums in (self._squares, self._sizes))
        return mse, mae, float(self._largest[columns].max())
