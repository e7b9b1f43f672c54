"""Parquet files, read a column and a batch at a time, since one file may hold hours of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tt_policy_nodes.datasets.folder import DatasetError, reading
from tt_policy_nodes.errors import require_extra

if TYPE_CHECKING:
    from pyarrow import Array
    from pyarrow.parquet import ParquetFile

MOST_FILE_ROWS = 50_000_000
_BUFFER_BYTES = 1 << 20


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.columns: list[str] = file.schema_arrow.names
            self._groups = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        if len(self) > MOST_FILE_ROWS:
            raise DatasetError(f"{path} has {len(self):,} rows. A file may have {MOST_FILE_ROWS:,}.")

    def __len__(self) -> int:
        return sum(self._groups)

    def batches(self, column: str, rows: range, size: int = 1 << 16) -> Iterator[Array]:
        """These rows of a column. Only the row groups that hold them are read."""
        self._require([column])
        ends = np.cumsum(self._groups)
        starts = ends - self._groups
        groups = np.flatnonzero((ends > rows.start) & (starts < rows.stop)).tolist()
        if not groups:
            return
        position = int(starts[groups[0]])
        with self._opened() as file:
            for batch in file.iter_batches(size, groups, [column], use_threads=False):
                first, stop = max(rows.start - position, 0), min(rows.stop - position, len(batch))
                if first < stop:
                    yield batch.column(column)[first:stop]
                position += len(batch)
                if position >= rows.stop:
                    return

    def numbers(self, column: str, rows: range, width: int) -> np.ndarray:
        """`[rows, width]` of a column of scalars, or of lists of any kind. An empty cell is NaN."""
        import pyarrow

        parts = [np.empty(0)]
        for values in self.batches(column, rows):
            count = len(values)
            while hasattr(values, "value_lengths"):
                if values.null_count or len(values.value_lengths().unique()) > 1:
                    raise DatasetError(f"{self.path}: the rows of {column} are not all of one length.")
                values = values.flatten()
            kinds = pyarrow.types.is_floating, pyarrow.types.is_integer, pyarrow.types.is_boolean
            if not any(is_kind(values.type) for is_kind in kinds):
                raise DatasetError(f"{self.path}: {column} holds {values.type}, not numbers.")
            if len(values) != count * width:
                raise DatasetError(f"{self.path}: {column} has {len(values) // count} values in a row, not {width}.")
            parts.append(values.to_numpy(zero_copy_only=False).astype(float))
        return np.concatenate(parts).reshape(len(rows), width)

    def records(self, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each row, after what to call it in an error."""
        self._require(columns)
        with self._opened() as file:
            batches = file.iter_batches(1024, columns=list(columns), use_threads=False)
            for number, record in enumerate(record for batch in batches for record in batch.to_pylist()):
                yield f"{self.path}, row {number}", record

    def _require(self, columns: Sequence[str]) -> None:
        for column in columns:
            if (count := self.columns.count(column)) != 1:
                raise DatasetError(f"{self.path} {'repeats' if count else 'lacks'} the column {column}.")

    @contextmanager
    def _opened(self) -> Iterator[ParquetFile]:
        require_extra("datasets", f"Reading {self.path}", "pyarrow")
        from pyarrow import ArrowException, parquet

        with (
            reading(self.path, "Parquet", ArrowException),
            self.path.open("rb") as source,
            parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            yield file
