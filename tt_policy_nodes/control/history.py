"""Recent samples of one input, found by stamp. Times are integer nanoseconds."""

from __future__ import annotations

from bisect import bisect_left
from typing import Generic, TypeVar

T = TypeVar("T")


class History(Generic[T]):
    def __init__(self, span: int, spacing: int, max_gap: int) -> None:
        """Keeps `span` before the newest sample. Samples closer than `spacing` are thinned, which bounds the memory.
        After a silence longer than `max_gap` the history starts anew."""
        self._span, self._spacing, self._max_gap = span, spacing, max_gap
        self._stamps: list[int] = []
        self._samples: list[T] = []
        self.updated: int | None = None  # the newest stamp, capped at its time of arrival; ages count from it

    @property
    def newest(self) -> int | None:
        return self._stamps[-1] if self._stamps else None

    def add(self, stamp: int, sample: T, now: int) -> None:
        if self._stamps and stamp - self._stamps[-1] > self._max_gap:
            self.clear()
        known = min(stamp, now)
        self.updated = known if self.updated is None else max(self.updated, known)
        stamps, samples = self._stamps, self._samples
        index = bisect_left(stamps, stamp)
        if index < len(stamps):
            if stamps[index] == stamp:
                samples[index] = sample
                return
        elif index > 1 and stamps[-1] - stamps[-2] < self._spacing:
            del stamps[-1], samples[-1]
        stamps.insert(index, stamp)
        samples.insert(index, sample)
        old = bisect_left(stamps, stamps[-1] - self._span) - 1  # one older sample stays, so that the span is covered
        if old > 0:
            del stamps[:old], samples[:old]

    def nearest(self, time: int, tolerance: int) -> tuple[int, T] | None:
        """The stamp and the sample nearest to `time`, unless it is further away than `tolerance`.

        The newest sample is given for any later time: the caller checks its age by `updated`.
        """
        if self._stamps and time >= self._stamps[-1]:
            return self._stamps[-1], self._samples[-1]
        after = bisect_left(self._stamps, time)
        around = range(max(after - 1, 0), min(after + 1, len(self._stamps)))
        index = min(around, key=lambda index: abs(self._stamps[index] - time), default=None)
        if index is None or abs(self._stamps[index] - time) > tolerance:
            return None
        return self._stamps[index], self._samples[index]

    def reaches(self, time: int) -> bool:
        """Whether the oldest sample is no later than `time`."""
        return bool(self._stamps) and self._stamps[0] <= time

    def discard(self, stamp: int) -> None:
        if stamp in self._stamps:
            index = self._stamps.index(stamp)
            del self._stamps[index], self._samples[index]
            self.updated = min(self.updated or 0, self._stamps[-1]) if self._stamps else None

    def clear(self) -> None:
        self.updated = None
        self._stamps.clear()
        self._samples.clear()
