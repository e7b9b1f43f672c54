"""The world of a replay: what the nodes publish goes into a new bag."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import StoragePlugin, Writer, WriterError

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND, decode
from tt_policy_nodes.messages.definitions import typestore
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.host import Publisher, Subscription
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost

_MOST_WARNINGS = 50


def require_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{path} exists, and a replay never overwrites. Name another output, or remove it.")


class BagWriter:
    """A new bag, which is whole once it is closed."""

    def __init__(self, path: Path) -> None:
        self.counts: dict[str, int] = {}  # by topic
        self._path = path
        self._failure: ConfigError | None = None
        self._connections: dict[str, Any] = {}
        try:
            self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)  # 9 is new in Jazzy
            self._writer.open()
        except (WriterError, OSError) as error:
            raise ConfigError(f"The bag {path} cannot be made: {error}") from error

    def write(self, source: Publisher | Subscription, time: int, data: bytes) -> None:
        topic = source.topic
        with self._writing():
            if topic not in self._connections:
                self._connections[topic] = self._writer.add_connection(
                    topic, source.type, typestore=typestore(source.type)
                )
            self._writer.write(self._connections[topic], max(time, 0), data)
        self.counts[topic] = self.counts.get(topic, 0) + 1

    def close(self) -> None:
        if not self._failure:
            with self._writing():
                self._writer.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failed write the bag gets no end and no metadata, which would make it look whole."""
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._writer.abort()
            self._failure = ConfigError(f"The bag {self._path} cannot be written, and is cut off: {error.strerror}.")
            raise self._failure from error


class Recorder(Lockstep):
    def __init__(self, writer: BagWriter, start: int, latency: float = 0.0) -> None:
        super().__init__(start, latency)
        self.start = start
        self.warnings: list[str] = []
        self._writer = writer
        self._diagnostics: dict[str, bytes] = {}

    def last_status(self, host: LockstepHost) -> str:
        if host.name not in self._diagnostics:
            return "none"
        (status,) = decode(self._diagnostics[host.name], DIAGNOSTICS_TYPE).status
        return ". ".join([status.message, *(pair.value for pair in status.values if pair.key == "cause")])

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        self._writer.write(publisher, self.time, data)
        if publisher.type == DIAGNOSTICS_TYPE:
            self._diagnostics[host.name] = data

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        line = f"{(self.time - self.start) / SECOND:.2f} s, {host.name}: {text}"
        super().logged(host, level, line)
        if level >= logging.WARNING and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(line)
