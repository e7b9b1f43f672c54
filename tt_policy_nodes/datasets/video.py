"""Frames of a video, through PyAV. OpenCV's wheels open LeRobot's AV1 files and then give no frame."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.datasets.folder import DatasetError, reading
from tt_policy_nodes.errors import require_extra


class Video:
    """One episode's part of a file. Its packets are listed first, so that only the frames needed are decoded."""

    def __init__(self, path: Path, container: Any, seconds: tuple[float, float] | None) -> None:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise DatasetError(f"{path} holds no video that can be decoded.")
        self.path, self._container, self._stream = path, container, container.streams.video[0]
        codec = self._stream.codec_context
        codec.thread_count = 1  # more would decode ahead, and those frames are lost at each seek
        self.size = codec.height, codec.width
        self.rate = float(self._stream.average_rate or 0)
        self._tick = float(self._stream.time_base)
        self._times: list[int] = []  # when each frame is shown, in ticks
        self._keys: list[tuple[int, int]] = []  # when each key frame is shown, and when it is decoded
        for packet in self._packets(*seconds or (0, math.inf)):
            if packet.is_keyframe or not self._keys:
                self._keys.append((packet.pts, packet.dts))
            if not packet.is_discard:
                self._times.append(packet.pts)
        self._times.sort()
        self._decoder: Iterator[Any] = iter(())
        self._shown: Any = None

    def __len__(self) -> int:
        return len(self._times)

    def number_at(self, seconds: float, tolerance: float) -> int:
        """Of the frame that is shown at this time of the file."""
        number = bisect_left(self._times, (seconds - tolerance) / self._tick)
        if number == len(self) or self._times[number] * self._tick > seconds + tolerance:
            raise DatasetError(f"{self.path} has no frame at {seconds:.3f} s.")
        return number

    def frame(self, number: int) -> np.ndarray:
        time = self._times[number]
        key_time, stored_at = self._keys[max(bisect_right(self._keys, (time, math.inf)) - 1, 0)]
        if self._shown is None or not key_time <= self._shown.pts <= time:
            self._container.seek(stored_at, stream=self._stream)
            self._decoder, self._shown = self._container.decode(self._stream), None
        if self._shown is None or self._shown.pts != time:
            self._shown = next((frame for frame in self._decoder if frame.pts is not None and frame.pts >= time), None)
        if self._shown is None or self._shown.pts != time or self._shown.is_corrupt:
            raise DatasetError(f"{self.path} is damaged: the frame at {time * self._tick:.3f} s cannot be decoded.")
        return self._shown.to_ndarray(format="rgb24")

    def _packets(self, start: float, end: float) -> Iterator[Any]:
        """From the last key frame that is shown by `start`, in seconds, to all that are shown by `end`."""
        packets, target = self._demuxed(), int(start / self._tick)
        while start:
            self._container.seek(target, stream=self._stream)
            first = next(packets := self._demuxed(), None)
            # Frames may be stored after a key frame and shown before it. Those need the key frame before that one.
            if first is None or first.pts * self._tick <= start or first.dts > target:
                packets = chain([] if first is None else [first], packets)
                break
            target = first.dts - 1
        return takewhile(lambda packet: packet.dts * self._tick <= end, packets)

    def _demuxed(self) -> Iterator[Any]:
        return (packet for packet in self._container.demux(self._stream) if None not in (packet.pts, packet.dts))


@contextmanager
def open_video(path: Path, seconds: tuple[float, float] | None = None) -> Iterator[Video]:
    require_extra("datasets", f"Reading {path}", "av")
    import av

    # With the format left open, a playlist under this name would make FFmpeg read other files.
    with reading(path, "MP4 video", av.FFmpegError), av.open(str(path), format="mp4") as container:
        yield Video(path, container, seconds)
