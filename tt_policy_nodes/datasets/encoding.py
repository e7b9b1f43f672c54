"""One camera's video of one episode, through PyAV."""

from __future__ import annotations

import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from tt_policy_nodes.errors import ConfigError, gist

# Training reads single frames at random, so every second one is a key frame, as in LeRobot's own videos.
CODECS = {
    "h264": ("libx264", {"g": "2", "bf": "0", "crf": "18", "preset": "ultrafast"}),
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
}
_SAMPLED_SIDE = 150  # pixels that the statistics take along a frame's longer side

os.environ.setdefault("SVT_LOG", "1")  # else the AV1 encoder prints a page for each file


class VideoEncoder:
    def __init__(self, path: Path, codec: str, size: tuple[int, int], fps: float) -> None:
        self._container = av.open(str(path), "w", format="mp4")
        name, options = CODECS[codec]
        self._stream: Any = self._container.add_stream(name, _rate(fps), options=dict(options))
        context: Any = self._stream.codec_context
        context.width, context.height, context.pix_fmt = *size, _pixel_format(size)
        self._shape, self._stride = (size[1], size[0], 3), max(max(size) // _SAMPLED_SIDE, 1)
        self.levels = np.zeros((3, 256), np.int64)  # how often each channel had each value

    def add(self, rgb: np.ndarray) -> None:
        if rgb.shape != self._shape:  # PyAV would resize it
            raise ValueError(f"a frame has the shape {rgb.shape}, not {self._shape}")
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
        self._container.mux(self._stream.encode(frame))
        for channel, levels in enumerate(self.levels):
            levels += np.bincount(rgb[:: self._stride, :: self._stride, channel].ravel(), minlength=256)

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()

    def abandon(self) -> None:
        with suppress(av.FFmpegError, OSError):
            self._container.close()


def video_info(codec: str, size: tuple[int, int], fps: float) -> dict[str, Any]:
    """As `meta/info.json` has it. Raises ConfigError unless the encoder takes such frames."""
    try:
        context: Any = av.CodecContext.create(CODECS[codec][0], "w")
        context.width, context.height, context.pix_fmt = *size, _pixel_format(size)
        context.time_base, context.options = 1 / _rate(fps), dict(CODECS[codec][1])
        context.open()
        context.encode(av.VideoFrame(*size, _pixel_format(size)))
        context.encode(None)
    except (av.FFmpegError, ValueError) as error:
        raise ConfigError(f"Frames of {size[0]}x{size[1]} cannot be encoded as {codec}: {gist(error)}") from error
    return {
        "video.height": size[1],
        "video.width": size[0],
        "video.codec": codec,
        "video.pix_fmt": _pixel_format(size),
        "video.fps": fps,
        "video.channels": 3,
        "has_audio": False,
        "is_depth_map": False,
    }


def _rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(10_000)


def _pixel_format(size: tuple[int, int]) -> str:
    return "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
