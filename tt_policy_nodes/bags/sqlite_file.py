"""One sqlite3 file of a bag. A cut-off one is read as far as it goes."""

from __future__ import annotations

import mmap
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rosbags.rosbag2.metadata import parse_qos

from tt_policy_nodes.bags.storage import Row, Topic, offered_qos

_TABLE_LEAF = 0x0D
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # by serial type; 8 and 9 are the values 0 and 1


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        # A recorder that was killed leaves its last messages in a log beside the file, which `immutable` would miss.
        log = path.with_name(f"{path.name}-wal")
        has_log = log.exists() and log.stat().st_size > 0
        self._database = sqlite3.connect(
            f"{path.resolve().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}", uri=True
        )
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
                offered_qos(parse_qos(row.get("offered_qos_profiles") or [])),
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


def surviving_messages(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Topic id, time and data, in the order of recording, up to the first message that is not whole.

    SQL cannot reach the messages of a cut-off file once the tree above them is lost, so we read the leaves. The layout
    is that of https://www.sqlite.org/fileformat.html.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        (size,) = struct.unpack_from(">H", content, 16)
        size = 65536 if size == 1 else size
        cells = []
        for page in range(size, len(content) - size + 1, size):
            if content[page] == _TABLE_LEAF:
                (count,) = struct.unpack_from(">H", content, page + 3)
                for offset in struct.unpack_from(f">{count}H", content, page + 8):
                    length, position = _varint(content, page + offset)
                    row_id, position = _varint(content, position)
                    if _columns(content, position):
                        cells.append((row_id, position, length))
        for _, position, length in sorted(cells):
            record = _payload(content, position, length, size)
            if len(record) < length:
                return
            topic_type, time_type = _columns(record, 0)
            topic, position = _integer(record, record[0], topic_type)
            time, position = _integer(record, position, time_type)
            yield topic, time, record[position:]


def _varint(data: bytes | mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    while True:
        value = value << 7 | data[position] & 0x7F
        position += 1
        if data[position - 1] < 0x80:
            return value, position


def _columns(data: bytes | mmap.mmap, position: int) -> tuple[int, ...]:
    """The types of a message row's two integers, or nothing for a row of another table."""
    end = position + data[position]
    row_id, topic, time = data[position + 1 : position + 4].ljust(3, b"\xff")
    if row_id != 0 or topic not in _INTEGER_BYTES or time not in _INTEGER_BYTES:
        return ()
    blob, after = _varint(data, position + 4)
    return (topic, time) if after == end and blob % 2 == 0 else ()


def _integer(record: bytes, position: int, serial_type: int) -> tuple[int, int]:
    end = position + _INTEGER_BYTES[serial_type]
    return (serial_type - 8 if end == position else int.from_bytes(record[position:end], "big", signed=True)), end


def _payload(content: mmap.mmap, position: int, length: int, page_size: int) -> bytes:
    """A row, whose end may lie in a chain of overflow pages. Shorter than `length` if the chain is cut."""
    most, least = page_size - 35, (page_size - 12) * 32 // 255 - 23
    if length <= most:
        return content[position : position + length]
    local = least + (length - least) % (page_size - 4)
    local = local if local <= most else least
    record = bytearray(content[position : position + local])
    link = position + local
    while len(record) < length:
        link = (int.from_bytes(content[link : link + 4], "big") - 1) * page_size
        if not 0 < link <= len(content) - page_size:
            break
        record += content[link + 4 : link + page_size]
    return bytes(record[:length])
