"""Resizing the frames of one call side by side, and none of them twice."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import xxhash

from tt_policy_nodes.device.threads import without_workers


class Resizer:
    """Keeps the last `capacity` results by their frames' content, since a caller may reuse an array for a new frame."""

    def __init__(self, pipeline: Callable[[np.ndarray], np.ndarray], capacity: int) -> None:
        self._pipeline, self._capacity = pipeline, capacity
        self._kept: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()
        # Our kernel, OpenCV and Pillow all resize without the interpreter's lock. The threads end with this object.
        self._workers = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="resize")

    def __call__(self, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Contiguous frames in, oldest first. The results are the caller's to change."""
        keys = [(frame.shape, xxhash.xxh3_128_digest(frame.data)) for frame in frames]
        with self._lock:
            new = [(key, frame) for key, frame in dict(zip(keys, frames, strict=True)).items() if key not in self._kept]
            others = [(key, self._start(frame)) for key, frame in new[1:]]
            self._kept.update((key, self._resize(frame)) for key, frame in new[:1])
            self._kept.update((key, finish()) for key, finish in others)
            images = [self._kept[key].copy() for key in keys]
            for key in keys:
                self._kept.move_to_end(key)
            while len(self._kept) > self._capacity:
                self._kept.popitem(last=False)
            return images

    def _start(self, frame: np.ndarray) -> Callable[[], np.ndarray]:
        try:
            return self._workers.submit(self._resize, frame).result
        except RuntimeError:  # executors take no work once the main thread has ended, though others may go on
            return partial(self._resize, frame)

    @without_workers()
    def _resize(self, frame: np.ndarray) -> np.ndarray:
        image = self._pipeline(frame)
        return image.copy() if np.may_share_memory(image, frame) else image
