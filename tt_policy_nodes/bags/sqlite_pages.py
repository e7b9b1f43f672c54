"""The messages in a cut-off sqlite3 bag. SQL cannot reach them once the tree above them is lost, so we read the leaves.

The layout is that of https://www.sqlite.org/fileformat.html.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

_TABLE_LEAF = 0x0D
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # by serial type; 8 and 9 are the values 0 and 1


def surviving_messages(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Topic id, time and data, in the order of recording, up to the first message that is not whole."""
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
