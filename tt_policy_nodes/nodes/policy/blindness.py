"""Noticing a camera whose messages are fresh, and whose picture is not."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tt_policy_nodes.messages.codec import SECOND

_FROZEN_AFTER = SECOND
_MOVED = 0.05  # a simulator's camera repeats its frame too, but only while nothing moves
_DARK = 12  # of 255: a covered lens shows noise


class Blindness:
    def __init__(self, pose: Callable[[int], np.ndarray]) -> None:
        """`pose` gives the robot's measured positions at a time."""
        self._pose = pose
        self._data = np.zeros(0, np.uint8)
        self._repeated: tuple[int, np.ndarray] | None = None  # since when, and the pose then
        self._is_frozen = self._is_black = False

    @property
    def problem(self) -> str | None:
        if self._is_black:
            return "is black"
        return "repeats one frame with fresh stamps, while the robot moves" if self._is_frozen else None

    def take(self, data: np.ndarray, now: int) -> None:
        """A message's bytes. A sample of them settles it for a real camera, whose noise changes every frame."""
        last, self._data = self._data, data
        if not (np.array_equal(data[::1009], last[::1009]) and np.array_equal(data, last)):
            self._repeated, self._is_frozen = None, False
        elif self._repeated is None or now < self._repeated[0]:
            self._repeated = now, self._pose(now)
        elif not self._is_frozen and now - self._repeated[0] >= _FROZEN_AFTER:
            before, pose = self._repeated[1], self._pose(now)
            if before.shape != pose.shape:
                self._repeated = now, pose
            else:
                self._is_frozen = bool((np.abs(pose - before) > _MOVED).any())

    def look_at(self, rgb: np.ndarray) -> None:
        """A decoded frame. The inference thread calls this."""
        self._is_black = bool(rgb[::8, ::8].max() < _DARK and rgb.max() < 4 * _DARK)
