"""The files of a bag that rosbag2 compressed whole.

It leaves a file's zstd frame open if the file's size is a multiple of 128 KiB, and then writes its next file as the
rest of that frame. So an open frame is no sign of damage: the file inside shows whether it is whole.
"""

from __future__ import annotations

from pathlib import Path

from backports import zstd

MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK = 1 << 17


class ZstdFiles:
    """Give it a bag's files in the order of recording."""

    def __init__(self) -> None:
        self._open_frames: list[zstd.ZstdDecompressor] = []

    def unpack(self, path: Path, plain: Path) -> None:
        with path.open("rb") as source, plain.open("wb") as target:
            data = source.read(_BLOCK)
            # With two open frames, from two of the recorder's threads, the wrong one could give wrong bytes.
            continues = not data.startswith(MAGIC) and len(self._open_frames) == 1
            frame = self._open_frames.pop() if continues else zstd.ZstdDecompressor()
            while data:
                if frame.eof:
                    frame = zstd.ZstdDecompressor()
                target.write(frame.decompress(data, _BLOCK))
                while not (frame.eof or frame.needs_input):
                    target.write(frame.decompress(b"", _BLOCK))
                data = frame.unused_data or source.read(_BLOCK)
        if not frame.eof:
            self._open_frames.append(frame)
