"""One file of a bag, MCAP or sqlite3. rosbags reads whole files; here a cut-off one is read as far as it goes."""

from __future__ import annotations

import io
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import lz4.frame
from backports import zstd
from rosbags.interfaces import QosDurability, QosReliability
from rosbags.rosbag2 import ReaderError
from rosbags.rosbag2.metadata import parse_qos
from rosbags.rosbag2.storage_mcap import McapReader

from tt_policy_nodes.nodes.host import Qos
from tt_policy_nodes.replay.sqlite_pages import surviving_messages

Row = tuple[str, int, bytes]  # topic, time, data

_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # opcode, length
_FOOTER, _CHUNK, _DATA_END = 0x02, 0x06, 0x0F


@dataclass(frozen=True)
class Topic:
    type: str
    qos: Qos
    count: int
    definition: str  # as the recorder stored it; may be empty


def _qos(offered: list[Any]) -> Qos:
    return Qos(
        "best_effort" if any(each.reliability == QosReliability.BEST_EFFORT for each in offered) else "reliable",
        transient_local=any(each.durability == QosDurability.TRANSIENT_LOCAL for each in offered),
    )


class McapFile:
    def __init__(self, path: Path) -> None:
        self.is_cut = False
        self._reader = McapReader(path)
        try:
            self._reader.open()
        except (ReaderError, OSError):
            self.is_cut = True
            self._reader = McapReader(_MendedMcap(path))  # type: ignore[arg-type]
            self._reader.open()
        self.start, self.end = self._reader.metadata.start_time, self._reader.metadata.end_time - 1
        self.topics: dict[str, Topic] = {}
        for each in self._reader.connections:
            count = each.msgcount + (self.topics[each.topic].count if each.topic in self.topics else 0)
            offered = getattr(each.ext, "offered_qos_profiles", [])
            self.topics[each.topic] = Topic(each.msgtype, _qos(offered), count, each.msgdef.data)

    def rows(self, topics: Collection[str], start: int, stop: int) -> Iterator[Row]:
        read = self._reader.messages if self._reader.chunks else self._reader.messages_scan
        for connection, time, data in read(
            [each for each in self._reader.connections if each.topic in topics], start, stop
        ):
            yield connection.topic, time, data

    def close(self) -> None:
        self._reader.close()


class _MendedMcap(io.RawIOBase):
    """A cut-off file as a valid one: its whole records, those of its last part of a chunk, and a footer."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._position = 0
        if self._file.read(len(_MAGIC)) != _MAGIC:
            self._file.close()
            raise ReaderError("it is not an MCAP file")
        self._whole = _end_of_whole_records(self._file, len(_MAGIC), path.stat().st_size)
        self._file.seek(self._whole)
        rest = self._file.read() if self._file.read(_RECORD.size)[:1] == bytes([_CHUNK]) else b""
        self._tail = _salvage_chunk(rest) + _RECORD.pack(_FOOTER, 20) + bytes(20) + _MAGIC

    def open(self, _mode: str) -> BinaryIO:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._whole + len(self._tail))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position < self._whole:
            self._file.seek(self._position)
            data = self._file.read(min(len(buffer), self._whole - self._position))
        else:
            data = self._tail[self._position - self._whole :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def _end_of_whole_records(file: BinaryIO, position: int, size: int) -> int:
    while position + _RECORD.size <= size:
        file.seek(position)
        opcode, length = _RECORD.unpack(file.read(_RECORD.size))
        if opcode in (0, _FOOTER, _DATA_END) or position + _RECORD.size + length > size:
            break
        position += _RECORD.size + length
    return position


def _salvage_chunk(chunk: bytes) -> bytes:
    """The whole records in the start of a chunk."""
    try:
        (length,) = struct.unpack_from("<I", chunk, 28)
        compression, records = chunk[32 : 32 + length], chunk[40 + length :]
        if compression:
            decompressor = zstd.ZstdDecompressor() if compression == b"zstd" else lz4.frame.LZ4FrameDecompressor()
            records = decompressor.decompress(records)
    except (struct.error, zstd.ZstdError, RuntimeError):
        return b""
    return records[: _end_of_whole_records(io.BytesIO(records), 0, len(records))]


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        # A recorder that was killed leaves its last messages in a log beside the file, which `immutable` would miss.
        log = path.with_name(f"{path.name}-wal")
        has_log = log.exists() and log.stat().st_size > 0
        self._database = sqlite3.connect(
            f"{path.resolve().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}", uri=True
        )
        self._by_pages = False
        try:
            spans = self._database.execute(
                "SELECT topic_id, count(*), min(timestamp), max(timestamp) FROM messages GROUP BY topic_id"
            ).fetchall()
            (pages,), (page_size,) = (
                self._database.execute(f"PRAGMA {n}").fetchone() for n in ("page_count", "page_size")
            )
            self._by_pages = not has_log and path.stat().st_size < pages * page_size
        except sqlite3.DatabaseError:
            self._by_pages = True
        if self._by_pages:
            self._database.execute("PRAGMA writable_schema = ON")  # lets sqlite read the early pages of a short file
            spans = [(topic, 1, time, time) for topic, time, _ in surviving_messages(path)]
        self.is_cut = self._by_pages or has_log
        self.start = min((span[2] for span in spans), default=0)
        self.end = max((span[3] for span in spans), default=0)
        self._names: dict[int, str] = {}
        self.topics = self._read_topics(spans)

    def _read_topics(self, spans: list[tuple[int, int, int, int]]) -> dict[str, Topic]:
        definitions: dict[str, str] = {}
        with suppress(sqlite3.DatabaseError):  # Humble stores none
            definitions.update(
                self._database.execute("SELECT topic_type, encoded_message_definition FROM message_definitions")
            )
        cursor = self._database.execute("SELECT * FROM topics")
        rows = [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]
        self._names = {row["id"]: row["name"] for row in rows}
        return {
            row["name"]: Topic(
                row["type"],
                _qos(parse_qos(row.get("offered_qos_profiles") or [])),
                sum(span[1] for span in spans if self._names.get(span[0]) == row["name"]),
                definitions.get(row["type"], ""),
            )
            for row in rows
        }

    def rows(self, topics: Collection[str], start: int, stop: int) -> Iterator[Row]:
        ids = [number for number, name in self._names.items() if name in topics]
        if self._by_pages:
            found = (row for row in surviving_messages(self._path) if row[0] in ids and start <= row[1] < stop)
        else:
            found = self._database.execute(  # type: ignore[assignment]
                f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(ids))}) "
                "AND timestamp >= ? AND timestamp < ? ORDER BY timestamp, id",
                (*ids, start, stop),
            )
        for topic, time, data in found:
            yield self._names[topic], time, data

    def close(self) -> None:
        self._database.close()
