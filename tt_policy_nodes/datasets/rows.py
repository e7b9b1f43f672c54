"""The rows of one episode. A column is read when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.episodes import Episode
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.info import Feature
from tt_policy_nodes.datasets.modality import Columns
from tt_policy_nodes.datasets.tables import Table

SUB_TASK = "sub_task"  # stands for a column, where the instructions are spans in the list of episodes
MOST_VALUES = 100_000_000  # in one feature of one episode
_IMAGES_AT_ONCE = 8


class Rows:
    def __init__(
        self,
        table: Table,
        episode: Episode,
        features: Mapping[str, Feature],
        task: Callable[[float, Path], str],
        shares_file: bool,
    ) -> None:
        self.path, self._table, self._episode, self._features, self._task = table.path, table, episode, features, task
        self._range = self._find_in_file() if shares_file else range(len(table))
        self._vectors: dict[str, np.ndarray] = {}
        if len(self) != episode.length:
            raise DatasetError(
                f"{self.path} has {len(self)} rows of episode {episode.index}, "
                f"and the list of episodes gives it {episode.length}."
            )
        if layout.FRAME_INDEX in self and not (np.diff(self.vector(layout.FRAME_INDEX), axis=0) > 0).all():
            raise DatasetError(f"{self.path}: the rows of episode {episode.index} are not in the order of frame_index.")

    def __len__(self) -> int:
        return len(self._range)

    def __contains__(self, feature: str) -> bool:
        return feature in self._table.columns

    def vector(self, feature: str) -> np.ndarray:
        """float64 `[rows, width]`, read-only. Scalars are one wide, and flags are 0 or 1."""
        if feature not in self._vectors:
            width = self._features[feature].width if feature in self._features else 1
            if len(self) * width > MOST_VALUES:
                raise DatasetError(f"{self.path}: {feature} has more than {MOST_VALUES:,} values in one episode.")
            self._vectors[feature] = self._table.numbers(feature, self._range, width)
            self._vectors[feature].setflags(write=False)
        return self._vectors[feature]

    def cut(self, columns: Columns) -> np.ndarray:
        """One key of a state or an action. Unlike a whole vector, it must be finite."""
        values = self.vector(columns.feature)[:, columns.start : columns.end]
        if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            raise DatasetError(
                f"{self.path}: {columns} is not finite in row {bad[0]} of episode {self._episode.index}."
            )
        return values

    def instructions(self, column: str = layout.TASK_INDEX) -> list[str]:
        """Each row's text, by a column of task numbers or of texts."""
        if column == SUB_TASK and column not in self:
            spans = self._episode.sub_tasks
            return [next((span.text for span in spans if span.start <= row < span.end), "") for row in range(len(self))]
        if column in self._features and self._features[column].dtype == "string":
            return [str(text or "") for batch in self._table.batches(column, self._range) for text in batch.to_pylist()]
        return [self._task(number, self.path) for number in self.vector(column)[:, 0].tolist()]

    def cells(self, column: str, rows: Iterable[int]) -> Iterator[Any]:
        """Of a column that is too large to hold, such as images. `rows` ascend."""
        batches = self._table.batches(column, self._range, _IMAGES_AT_ONCE)
        batch: Any = ()
        start = 0
        for row in rows:
            while row >= start + len(batch):
                start += len(batch)
                batch = next(batches)
            yield batch[row - start].as_py()

    def _find_in_file(self) -> range:
        """By `episode_index`: the ranges in the list of episodes count through the dataset, not through the file."""
        numbers = self._table.numbers(layout.EPISODE_INDEX, range(len(self._table)), 1)
        found = np.flatnonzero(numbers == self._episode.index)
        if len(found) and found[-1] - found[0] + 1 != len(found):
            raise DatasetError(f"{self.path}: the rows of episode {self._episode.index} are mixed with others.")
        return range(found[0], found[-1] + 1) if len(found) else range(0)
