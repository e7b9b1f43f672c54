"""Where a recording's rows go: their frames are decoded, and a writer gets them. A live node does it on a thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Protocol

import numpy as np

from tt_policy_nodes.datasets.contents import Contents, Row
from tt_policy_nodes.errors import InputError, gist
from tt_policy_nodes.messages.images import to_rgb
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.policy.recording_rows import Sample

_MOST_REPEATS = 3  # rows in which the last good frames may stand in for damaged ones
_MOST_BYTES, _MOST_SECONDS = 512 << 20, 10.0  # of frames that wait for the writer
_LAST_WAIT = 8.0  # seconds that the writer gets at exit. It then still saves the rows that it has


class Writer(Protocol):
    def add(self, row: Row) -> None: ...
    def save(self) -> int | None: ...
    def close(self) -> None: ...


class Sink:
    """Nothing is raised: whatever happens is told in `news`."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.news: deque[tuple[Level, str]] = deque()
        self.episodes = self.rows = self.lost = 0  # saved, of those, and episodes that could not be saved
        self._open_rows = self._interventions = self._repeats = 0
        self._frames: dict[str, np.ndarray] = {}
        self._has_failed = False  # the rest of the open episode is skipped

    @property
    def fullness(self) -> float:
        """The share of the queue that is in use."""
        return 0.0

    def add(self, sample: Sample, task: str) -> None:
        self._do(partial(self._add, sample, task))

    def end(self) -> None:
        self._do(self._end)

    def close(self) -> None:
        self._do(self._writer.close)

    def _do(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # no fault of a recording may stop the robot's node
            self.news.append((Level.ERROR, f"An episode is lost. {gist(error)}"))
            self.lost += 1
            self._has_failed, self._open_rows, self._interventions, self._frames = work != self._end, 0, 0, {}

    def _add(self, sample: Sample, task: str) -> None:
        if self._has_failed:
            return
        damage = None
        for key, frame in sample.frames.items():
            try:
                self._frames[key] = to_rgb(frame.message, frame.camera.encoding)
            except InputError as error:
                damage = f"{frame.camera.name}: {error}"
        self._repeats = self._repeats + 1 if damage else 0
        if self._repeats > _MOST_REPEATS or len(self._frames) < len(sample.frames):
            if self._open_rows:
                self.news.append((Level.WARN, f"The episode ends early. {damage}"))
                self._save()
            return
        self._writer.add(Row(sample.state, sample.action, dict(self._frames), task, sample.intervention))
        self._open_rows += 1
        self._interventions += sample.intervention

    def _end(self) -> None:
        self._has_failed = False
        self._save()

    def _save(self) -> None:
        if (index := self._writer.save()) is not None:
            marked = f", {self._interventions} of them a person's" if self._interventions else ""
            self.news.append((Level.OK, f"Saved episode {index}, with {self._open_rows} rows{marked}."))
            self.episodes, self.rows = self.episodes + 1, self.rows + self._open_rows
        self._open_rows, self._interventions, self._frames = 0, 0, {}


class ThreadedSink(Sink):
    """Its methods only queue their work."""

    def __init__(self, writer: Writer, contents: Contents) -> None:
        super().__init__(writer)
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        row_bytes = sum(3 * width * height for width, height in contents.cameras.values())
        self._capacity = min(_MOST_BYTES / row_bytes, _MOST_SECONDS * contents.fps)
        self._thread = threading.Thread(target=self._serve, name="recording", daemon=True)
        self._thread.start()

    @property
    def fullness(self) -> float:
        return self._queue.qsize() / self._capacity

    def close(self) -> None:
        super().close()
        self._queue.put(None)
        self._thread.join(_LAST_WAIT)

    def _do(self, work: Callable[[], None]) -> None:
        self._queue.put(work)

    def _serve(self) -> None:
        for work in iter(self._queue.get, None):
            super()._do(work)
