"""The lists of episodes and of tasks: JSON Lines in v2, and Parquet in v3.0."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError, Folder, as_pattern, read_json_lines
from tt_policy_nodes.datasets.info import Info
from tt_policy_nodes.datasets.tables import Table
from tt_policy_nodes.files import validated
from tt_policy_nodes.schema import Number, listed

T = TypeVar("T")

MOST_ENTRIES = 1_000_000  # episodes, or tasks
MOST_EPISODE_ROWS = 1_000_000

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Span(BaseModel):
    """Rows of an episode with an instruction of their own."""

    start: _Count
    end: _Count  # excluded
    text: str


@dataclass(frozen=True, slots=True)
class Clip:
    """Where an episode is in one camera's videos."""

    fields: dict[str, int]  # of the path's template
    seconds: tuple[float, float] | None = None  # its start and end, if episodes share the file


@dataclass(frozen=True, slots=True)
class Episode:
    index: int
    length: int
    tasks: tuple[str, ...]  # not always instructions alone: take those from the rows
    fields: dict[str, int] = field(repr=False)  # of the template of its rows' path
    clips: dict[str, Clip] = field(default_factory=dict, repr=False)  # in v3.0
    sub_tasks: tuple[Span, ...] = field(default=(), repr=False)


class _Listed(BaseModel):
    episode_index: _Count
    length: Annotated[int, Field(ge=0, le=MOST_EPISODE_ROWS)]
    tasks: Annotated[tuple[Any, ...], BeforeValidator(listed)] = ()
    sub_tasks: tuple[Span, ...] | None = None

    def episode(self, fields: dict[str, int], clips: dict[str, Clip]) -> Episode:
        tasks = tuple(task for task in self.tasks if isinstance(task, str))
        return Episode(self.episode_index, self.length, tasks, fields, clips, self.sub_tasks or ())


class _File(BaseModel):
    chunk_index: _Count
    file_index: _Count


class _Seconds(BaseModel):
    from_timestamp: Annotated[Number, Field(ge=0, lt=1e9)]
    to_timestamp: Annotated[Number, Field(ge=0, lt=1e9)]


class _Task(BaseModel):
    task_index: _Count
    task: str


def read_episodes(folder: Folder, info: Info) -> dict[int, Episode]:
    found = _episodes_v3(folder, info) if info.codebase_version == layout.V3_0 else _episodes_v2(folder, info)
    return _by_number("episode", ((origin, episode.index, episode) for origin, episode in found))


def read_tasks(folder: Folder, info: Info) -> dict[int, str]:
    if info.codebase_version == layout.V3_0:
        table = Table(folder.fixed(layout.TASKS_V3))
        # The text is pandas' index, which had no name in older files.
        text = "__index_level_0__" if "task" not in table.columns else "task"
        records = ((origin, row | {"task": row[text]}) for origin, row in table.records([layout.TASK_INDEX, text]))
    else:
        records = ((origin, line) for origin, line in read_json_lines(folder.fixed(layout.TASKS_V2)))
    tasks = ((origin, validated(_Task, record, origin, DatasetError)) for origin, record in records)
    return _by_number("task", ((origin, task.task_index, task.task) for origin, task in tasks))


def _episodes_v2(folder: Folder, info: Info) -> Iterator[tuple[str, Episode]]:
    for origin, line in read_json_lines(folder.fixed(layout.EPISODES_V2)):
        entry = validated(_Listed, line, origin, DatasetError)
        fields = {"episode_chunk": entry.episode_index // info.chunks_size, "episode_index": entry.episode_index}
        yield origin, entry.episode(fields, {})


def _episodes_v3(folder: Folder, info: Info) -> Iterator[tuple[str, Episode]]:
    pattern = as_pattern(layout.EPISODES_V3)
    if not (paths := sorted(folder.root.glob(pattern))):
        raise DatasetError(f"{folder.root / pattern} is missing, so the dataset lists no episodes.")
    for path in paths:
        table = Table(folder.fixed(str(path.relative_to(folder.root))))
        # A camera that has no files may have no columns either, which matters only when it is asked for.
        cameras = [name for name in info.features if f"videos/{name}/file_index" in table.columns]
        columns = [
            name for name in table.columns if name in _Listed.model_fields or name.startswith(("data/", "videos/"))
        ]
        for origin, row in table.records(columns):
            clips = {name: _clip(row, f"videos/{name}/", origin) for name in cameras}
            fields = validated(_File, _under("data/", row), f"{origin}, data", DatasetError).model_dump()
            yield origin, validated(_Listed, row, origin, DatasetError).episode(fields, clips)


def _clip(row: dict[str, Any], prefix: str, origin: str) -> Clip:
    content, origin = _under(prefix, row), f"{origin}, {prefix.rstrip('/')}"
    seconds = validated(_Seconds, content, origin, DatasetError)
    file = validated(_File, content, origin, DatasetError)
    return Clip(file.model_dump(), (seconds.from_timestamp, seconds.to_timestamp))


def _under(prefix: str, row: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix)}


def _by_number(noun: str, entries: Iterable[tuple[str, int, T]]) -> dict[int, T]:
    found: dict[int, T] = {}
    for count, (origin, number, entry) in enumerate(entries):
        if count == MOST_ENTRIES:
            raise DatasetError(f"{origin}: a dataset may list {MOST_ENTRIES:,} {noun}s.")
        if found.setdefault(number, entry) != entry:
            raise DatasetError(f"{origin} lists {noun} {number} again, and differently.")
    return dict(sorted(found.items()))
