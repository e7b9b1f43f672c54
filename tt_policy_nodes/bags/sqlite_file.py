"""One sqlite3 file of a bag. A cut-off one is read as far as it goes."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rosbags.rosbag2.metadata import parse_qos

from tt_policy_nodes.bags.sqlite_pages import surviving_messages
from tt_policy_nodes.bags.storage import Row, Topic, offered_qos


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
