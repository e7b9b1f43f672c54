"""What differs between writing v2.1 and v3.0: where an episode's files go, and how episodes and tasks are listed."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import pyarrow
from pyarrow import parquet

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import as_pattern
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.datasets.staging import Staging

# LeRobot reads the tasks with pandas, and takes their texts from its index.
_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy_type, "metadata": None}
        for name, kind, numpy_type in ((layout.TASK_INDEX, "int64", "int64"), ("task", "unicode", "object"))
    ],
}


@dataclass(frozen=True)
class Entry:
    """The episode that is being added."""

    index: int
    rows: range  # counted through the dataset
    seconds: float
    tasks: list[str]
    statistics: Mapping[str, Mapping[str, list]]


class Catalog(ABC):
    """Of one dataset. The names are those of its next episode."""

    DATA: ClassVar[str]
    VIDEO: ClassVar[str]

    def __init__(self, root: Path, dataset: Dataset | None, cameras: Sequence[str], chunks_size: int) -> None:
        """`cameras` are features, and `dataset` is None while it has no episode."""
        self._root, self._cameras, self._chunks_size = root, cameras, chunks_size
        self.episodes = len(dataset.episodes) if dataset else 0

    def advance(self) -> None:
        """The episode has been added."""
        self.episodes += 1

    @abstractmethod
    def data_name(self) -> str: ...

    @abstractmethod
    def video_name(self, camera: str) -> str: ...

    @abstractmethod
    def write_lists(self, staging: Staging, entry: Entry, tasks: Sequence[str]) -> dict[str, int]:
        """`tasks` are the whole dataset's. Gives the totals that only this version has in `meta/info.json`."""


class CatalogV2(Catalog):
    DATA, VIDEO = layout.DATA_V2, layout.VIDEO_V2

    def data_name(self) -> str:
        return self.DATA.format(**self._fields())

    def video_name(self, camera: str) -> str:
        return self.VIDEO.format(video_key=camera, **self._fields())

    def write_lists(self, staging: Staging, entry: Entry, tasks: Sequence[str]) -> dict[str, int]:
        lines = (json.dumps({layout.TASK_INDEX: number, "task": task}) + "\n" for number, task in enumerate(tasks))
        staging.path(layout.TASKS_V2).write_text("".join(lines))
        additions: dict[str, dict[str, Any]] = {
            layout.EPISODES_V2: {"tasks": entry.tasks, "length": len(entry.rows)},
            layout.EPISODE_STATS_V2: {"stats": entry.statistics},
        }
        for name, line in additions.items():
            earlier = (self._root / name).read_bytes().rstrip() + b"\n" if self.episodes else b""
            added = json.dumps({layout.EPISODE_INDEX: entry.index, **line}) + "\n"
            staging.path(name).write_bytes(earlier + added.encode())
        chunks = entry.index // self._chunks_size + 1
        return {"total_videos": (entry.index + 1) * len(self._cameras), "total_chunks": chunks}

    def _fields(self) -> dict[str, int]:
        return {"episode_chunk": self.episodes // self._chunks_size, "episode_index": self.episodes}


class CatalogV3(Catalog):
    """The version lets episodes share files. Each gets its own here, so that no finished file is written again."""

    DATA, VIDEO = layout.DATA_V3, layout.VIDEO_V3

    def __init__(self, root: Path, dataset: Dataset | None, cameras: Sequence[str], chunks_size: int) -> None:
        super().__init__(root, dataset, cameras, chunks_size)
        episodes = dataset.episodes.values() if dataset else ()
        self._data_file = self._next_file(episode.fields for episode in episodes)
        self._video_files = {
            camera: self._next_file(it.clips[camera].fields for it in episodes if camera in it.clips)
            for camera in cameras
        }

    def advance(self) -> None:
        super().advance()
        self._data_file = self._next_file([self._data_file])
        self._video_files = {camera: self._next_file([file]) for camera, file in self._video_files.items()}

    def data_name(self) -> str:
        return self.DATA.format(**self._data_file)

    def video_name(self, camera: str) -> str:
        return self.VIDEO.format(video_key=camera, **self._video_files[camera])

    def write_lists(self, staging: Staging, entry: Entry, tasks: Sequence[str]) -> dict[str, int]:
        table = pyarrow.table({layout.TASK_INDEX: range(len(tasks)), "task": tasks})
        parquet.write_table(
            table.replace_schema_metadata({"pandas": json.dumps(_PANDAS)}), staging.path(layout.TASKS_V3)
        )

        lists = sorted(self._root.glob(as_pattern(layout.EPISODES_V3)))
        own_file = self._next_file(_numbers_of(path) for path in lists)
        row: dict[str, Any] = {layout.EPISODE_INDEX: entry.index, "tasks": entry.tasks, "length": len(entry.rows)}
        row |= _under("data", self._data_file)
        row |= {"dataset_from_index": entry.rows.start, "dataset_to_index": entry.rows.stop}
        for camera in self._cameras:
            seconds = {"from_timestamp": 0.0, "to_timestamp": entry.seconds}
            row |= _under(f"videos/{camera}", {**self._video_files[camera], **seconds})
        for feature, statistics in entry.statistics.items():
            row |= _under(f"stats/{feature}", statistics)
        row |= _under("meta/episodes", own_file)
        # LeRobot reads all these files as one table, so they must have the columns of the first.
        table = pyarrow.Table.from_pylist([row], parquet.read_schema(lists[0]) if lists else None)
        parquet.write_table(table, staging.path(layout.EPISODES_V3.format(**own_file)))
        return {}

    def _next_file(self, used: Iterable[Mapping[str, int]]) -> dict[str, int]:
        chunk, file = max(((it["chunk_index"], it["file_index"]) for it in used), default=(0, -1))
        chunk, file = (chunk, file + 1) if file + 1 < self._chunks_size else (chunk + 1, 0)
        return {"chunk_index": chunk, "file_index": file}


CATALOGS: dict[str, type[Catalog]] = {layout.V3_0: CatalogV3, layout.V2_1: CatalogV2}


def _numbers_of(path: Path) -> dict[str, int]:
    return {"chunk_index": int(path.parent.name.removeprefix("chunk-")), "file_index": int(path.stem[len("file-") :])}


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
