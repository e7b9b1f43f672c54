"""OpenCV's area resize and torch's antialiased ones, pixel for pixel, in a C kernel that is quicker and needs no torch.

Each function takes and gives RGB uint8 `[height, width, 3]`.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from ctypes import byref
from functools import lru_cache, partial
from typing import Literal, TypeAlias

import cv2
import numpy as np

from tt_policy_nodes.backends.cpu.library import AxisStruct, load_library
from tt_policy_nodes.errors import DeviceError, InputError

Filter: TypeAlias = Literal["bilinear", "bicubic"]
Resize: TypeAlias = Callable[[np.ndarray], np.ndarray]
_SLIVER = 1e-3  # of a pixel; OpenCV leaves out a smaller share

log = logging.getLogger(__name__)


def resize_by_area(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Equal to `cv2.resize` with `INTER_AREA`."""
    return _area_resizer(frame.shape, height, width)(frame)


def resize_antialiased(frame: np.ndarray, size: tuple[int, int], mode: Filter, in_float: bool = False) -> np.ndarray:
    """Equal to torch's `interpolate` with `antialias`: of the bytes, or of bytes / 255, truncated back to bytes."""
    if frame.shape[:2] == size and not in_float:
        return frame
    return _antialiasing_resizer(frame.shape, size, mode, in_float)(frame)


@lru_cache(maxsize=32)
def _area_resizer(shape: tuple[int, ...], height: int, width: int) -> Resize:
    opencv = partial(cv2.resize, dsize=(width, height), interpolation=cv2.INTER_AREA)
    by_whole_factors = shape[0] % height == 0 and shape[1] % width == 0  # for which OpenCV has a quick loop
    if shape[2:] != (3,) or height > shape[0] or width > shape[1] or by_whole_factors:
        return opencv
    try:
        ours = _Kernel("AREA", _area_axis(shape[0], height), _area_axis(shape[1], width))
    except DeviceError as error:
        log.info("Frames are resized by OpenCV, which is slower, as our kernel cannot be built (%s).", error)
        return opencv
    # Another build of OpenCV may round in another way, and one level of difference already moves the actions.
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    if np.array_equal(ours(noise), opencv(noise)):
        return ours
    log.info("Frames are resized by OpenCV, which is slower, as our kernel's pixels differ from this build's.")
    return opencv


@lru_cache(maxsize=32)
def _antialiasing_resizer(shape: tuple[int, ...], size: tuple[int, int], mode: Filter, in_float: bool) -> Resize:
    if shape[2:] != (3,):
        raise InputError(f"A frame must be [height, width, 3], not {list(shape)}.")
    down, across = (_antialiasing_axis(shape[axis], size[axis], mode, in_float) for axis in (0, 1))
    try:
        return _Kernel("FLOAT" if in_float else "FIXED_POINT", down, across)
    except DeviceError as error:
        log.info("Frames are resized by torch, which takes more memory, as our kernel cannot be built (%s).", error)
        return partial(_with_torch, size=size, mode=mode, in_float=in_float)


def _with_torch(frame: np.ndarray, size: tuple[int, int], mode: Filter, in_float: bool) -> np.ndarray:
    import torch

    image = torch.from_numpy(frame.copy()).permute(2, 0, 1)[None]
    image = torch.nn.functional.interpolate(image / 255 if in_float else image, size, mode=mode, antialias=True)
    return (image * 255 if in_float else image).byte()[0].permute(1, 2, 0).numpy()


class _Kernel:
    def __init__(self, arithmetic: str, down: AxisStruct, across: AxisStruct) -> None:
        # The compiler may fuse no multiplication and addition by itself, as that rounds differently.
        flags = ["-O3", "-march=native", "-ffp-contract=off", f"-DARITHMETIC={arithmetic}"]
        self._resize, self._down, self._across = load_library("resize.c", flags).resize, down, across

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        down, across, frame = self._down, self._across, np.ascontiguousarray(frame, np.uint8)
        ring = np.empty((down.taps, 3 * across.outputs + 16), np.int32)
        out = np.empty((down.outputs, across.outputs, 3), np.uint8)
        self._resize(byref(down), byref(across), frame.ctypes, ring.ctypes, out.ctypes)
        return out


def _axis(inputs: int, starts: np.ndarray, counts: np.ndarray, weights: np.ndarray, bits: int = 0) -> AxisStruct:
    tables = starts.astype(np.int32), weights, counts.astype(np.int32)
    axis = AxisStruct(tables[0].ctypes.data, weights.ctypes.data, inputs, *weights.shape, tables[2].ctypes.data, bits)
    axis.tables = tables  # kept, since the struct points into them
    return axis


def _area_axis(inputs: int, outputs: int) -> AxisStruct:
    """An input's weight is the share of the output that it covers."""
    scale = 1 / (outputs / inputs)
    left = np.arange(outputs)[:, None] * scale
    starts = np.floor(left + _SLIVER)
    edges = starts + np.arange(math.ceil(scale) + 1)
    covered = np.minimum(np.minimum(edges + 1, left + scale), inputs) - np.maximum(edges, left)
    weights = np.where(covered > _SLIVER, covered / np.minimum(scale, inputs - left), 0)
    return _axis(inputs, starts, np.count_nonzero(weights, axis=1), weights.astype(np.float32))


def _antialiasing_axis(inputs: int, outputs: int, mode: Filter, in_float: bool) -> AxisStruct:
    """The filter is stretched when shrinking. Each step rounds to the type that it has in torch."""
    real, step = (np.float32, 1) if in_float else (np.float64, 4)  # the kernel takes four integer taps at a time
    scale = real(inputs) / real(outputs)
    stretch = max(scale, real(1))
    radius = real(0.5 if inputs == outputs else 1 if mode == "bilinear" else 2) * stretch
    centres: np.ndarray = (float(scale) * (np.arange(outputs)[:, None] + 0.5)).astype(real)
    starts, ends = (((centres + side).astype(float) + 0.5).astype(int).clip(0, inputs) for side in (-radius, radius))
    taps = starts + np.arange(math.ceil((ends - starts).max() / step) * step)
    x = abs(((taps.astype(real) - centres).astype(float) + 0.5) * float(real(1) / stretch)).astype(real)
    cubic = np.where(
        x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
    )  # Keys', a = -0.5
    weights = np.where(taps < ends, np.maximum(1 - x, 0) if mode == "bilinear" else cubic, 0)
    weights /= weights.cumsum(axis=1)[:, -1:]  # `sum` would add in another order
    if in_float:
        return _axis(inputs, starts, ends - starts, weights)
    bits = max(bits for bits in range(23) if int(weights.max() * 2**bits + 0.5) < 2**15)  # the most that int16 holds
    return _axis(inputs, starts, ends - starts, (weights * 2**bits + np.copysign(0.5, weights)).astype(np.int16), bits)
