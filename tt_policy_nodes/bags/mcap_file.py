"""One MCAP file of a bag. rosbags reads whole files; here a cut-off one is read as far as it goes."""

from __future__ import annotations

import io
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import lz4.frame
from backports import zstd
from rosbags.rosbag2 import ReaderError
from rosbags.rosbag2.storage_mcap import McapReader

from tt_policy_nodes.bags.storage import Row, Topic, offered_qos

_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # opcode, length
_FOOTER, _CHUNK, _METADATA, _DATA_END = 0x02, 0x06, 0x0C, 0x0F
_BAG_METADATA = b"serialized_metadata"  # the key under which rosbag2 keeps a copy of metadata.yaml


class McapFile:
    def __init__(self, path: Path) -> None:
        self._path, self.is_cut = path, False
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
            self.topics[each.topic] = Topic(each.msgtype, offered_qos(offered), count, each.msgdef.data)

    def rows(self, topics: Collection[str], start: int, stop: int) -> Iterator[Row]:
        read = self._reader.messages if self._reader.chunks else self._reader.messages_scan
        for connection, time, data in read(
            [each for each in self._reader.connections if each.topic in topics], start, stop
        ):
            yield connection.topic, time, data

    def metadata(self) -> bytes:
        """The file's own last copy of what metadata.yaml holds, or nothing."""
        text = b""
        with self._path.open("rb") as file:
            for opcode, start, end in _whole_records(file, len(_MAGIC), self._path.stat().st_size):
                if opcode == _METADATA:
                    entry = file.read(end - start).partition(_BAG_METADATA)[2]
                    text = entry[4 : 4 + int.from_bytes(entry[:4], "little")] or text
        return text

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


def _whole_records(file: BinaryIO, position: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Each one's opcode, and the start and end of its content. The file stands at that start."""
    while position + _RECORD.size <= size:
        file.seek(position)
        opcode, length = _RECORD.unpack(file.read(_RECORD.size))
        start, position = position + _RECORD.size, position + _RECORD.size + length
        if opcode in (0, _FOOTER, _DATA_END) or position > size:
            break
        yield opcode, start, position


def _end_of_whole_records(file: BinaryIO, position: int, size: int) -> int:
    return max((end for _, _, end in _whole_records(file, position, size)), default=position)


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
