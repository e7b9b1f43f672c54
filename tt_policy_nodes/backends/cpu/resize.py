"""OpenCV's area resize, with a kernel of our own for shrinking: OpenCV's loop would be most of the host's time."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from ctypes import addressof
from functools import lru_cache, partial

import cv2
import numpy as np

from tt_policy_nodes.backends.cpu.library import AxisStruct, load_kernels
from tt_policy_nodes.errors import DeviceError

_SLIVER = 1e-3  # of a pixel; OpenCV leaves out a smaller share

log = logging.getLogger(__name__)


def resize_by_area(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """RGB uint8 in and out, equal to `cv2.resize` with `INTER_AREA`."""
    return _resizer(frame.shape, height, width)(frame)


@lru_cache(maxsize=32)
def _resizer(shape: tuple[int, ...], height: int, width: int) -> Callable[[np.ndarray], np.ndarray]:
    opencv = partial(cv2.resize, dsize=(width, height), interpolation=cv2.INTER_AREA)
    by_whole_factors = shape[0] % height == 0 and shape[1] % width == 0  # for which OpenCV has a quick loop
    if shape[2:] != (3,) or height > shape[0] or width > shape[1] or by_whole_factors:
        return opencv
    try:
        ours = _Shrink(shape, height, width)
    except DeviceError as error:
        log.info("Frames are resized by OpenCV, which is slower, as our kernel cannot be built (%s).", error)
        return opencv
    # Another build of OpenCV may round in another way, and one level of difference already moves the actions.
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    if np.array_equal(ours(noise), opencv(noise)):
        return ours
    log.info("Frames are resized by OpenCV, which is slower, as our kernel's pixels differ from this build's.")
    return opencv


class _Shrink:
    def __init__(self, shape: tuple[int, ...], height: int, width: int) -> None:
        self._kernels, self._shape = load_kernels(), (height, width, 3)
        self._tables = _taps(shape[0], height), _taps(shape[1], width)  # kept, since the structs point into them
        self._axes = [
            AxisStruct(starts.ctypes.data, weights.ctypes.data, inputs, *weights.shape)
            for (starts, weights), inputs in zip(self._tables, shape[:2], strict=True)
        ]

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        frame, out = np.ascontiguousarray(frame, np.uint8), np.empty(self._shape, np.uint8)
        self._kernels.shrink(*map(addressof, self._axes), frame.ctypes.data, out.ctypes.data)
        return out


def _taps(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """For each output, its first input and the share of it that each input from there on covers."""
    scale = 1 / (outputs / inputs)
    left = np.arange(outputs)[:, None] * scale
    starts = np.floor(left + _SLIVER)
    edges = starts + np.arange(math.ceil(scale) + 1)
    covered = np.minimum(np.minimum(edges + 1, left + scale), inputs) - np.maximum(edges, left)
    weights = np.where(covered > _SLIVER, covered / np.minimum(scale, inputs - left), 0)
    return starts[:, 0].astype(np.int32), weights.astype(np.float32)
