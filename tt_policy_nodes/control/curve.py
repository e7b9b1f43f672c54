"""A motion in time, as a controller will play it. Times are integer nanoseconds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

SECOND = 1_000_000_000
SMOOTHSTEP_PEAK = 1.5  # the top speed of a cubic from rest to rest, over its mean speed


@dataclass(frozen=True)
class Curve:
    """Before the first knot and after the last, a curve stands still."""

    times: np.ndarray  # [knots], rising
    values: np.ndarray  # [knots, columns]
    shape: Literal["steps", "lines", "cubic"]
    slopes: np.ndarray  # [knots, columns], per second; what makes a cubic, and zero for the other shapes

    def at(self, time: int) -> tuple[np.ndarray, np.ndarray]:
        """The value and its change per second."""
        index = int(self.times.searchsorted(time, "right")) - 1
        if index < 0 or index == len(self.times) - 1 or self.shape == "steps":
            return self.values[max(index, 0)], np.zeros(self.values.shape[1])
        length = int(self.times[index + 1] - self.times[index])
        part, seconds = (time - int(self.times[index])) / length, length / SECOND
        start, end = self.values[index], self.values[index + 1]
        mean = (end - start) / seconds
        if self.shape == "lines":
            return start + part * (end - start), mean
        first, last = self.slopes[index], self.slopes[index + 1]
        square, cube = _coefficients(mean, first, last)
        value = start + seconds * part * (first + part * (square + part * cube))
        return value, first + part * (2 * square + 3 * part * cube)

    def sample(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`at` for many times, of lines or a cubic."""
        if len(self.times) == 1:
            return np.repeat(self.values, len(times), axis=0), np.zeros((len(times), self.values.shape[1]))
        index = np.searchsorted(self.times[1:-1], times, side="right")
        length = self.times[index + 1] - self.times[index]
        part, seconds = np.clip((times - self.times[index]) / length, 0, 1)[:, None], (length / SECOND)[:, None]
        start = self.values[index]
        mean = (self.values[index + 1] - start) / seconds
        first, last = (self.slopes[index], self.slopes[index + 1]) if self.shape == "cubic" else (mean, mean)
        square, cube = _coefficients(mean, first, last)
        inside = ((times >= self.times[0]) & (times < self.times[-1]))[:, None]
        values = start + seconds * part * (first + part * (square + part * cube))
        return values, (first + part * (2 * square + 3 * part * cube)) * inside

    def acceleration(self, time: int) -> np.ndarray:
        index = int(np.searchsorted(self.times, time, side="right")) - 1
        if index < 0 or index == len(self.times) - 1 or self.shape != "cubic":
            return np.zeros(self.values.shape[1])
        length = int(self.times[index + 1] - self.times[index])
        part, seconds = (time - int(self.times[index])) / length, length / SECOND
        mean = (self.values[index + 1] - self.values[index]) / seconds
        square, cube = _coefficients(mean, self.slopes[index], self.slopes[index + 1])
        return (2 * square + 6 * part * cube) / seconds

    def between(self, start: int, end: int) -> Curve:
        """The same cubic, cut to these times."""
        times = np.concatenate([[start], self.times[(self.times > start) & (self.times < end)], [end]])
        values, slopes = self.sample(times)
        return Curve(times, values, "cubic", slopes)

    def retimed(self, old: int, new: int, rate: float) -> Curve:
        """Played `rate` times as fast, and at the time `new` where it was at `old`."""
        times = new + np.round((self.times - old) / rate).astype(np.int64)
        distinct = np.append(True, np.diff(times) > 0)
        return Curve(times[distinct], self.values[distinct], self.shape, self.slopes[distinct] * rate)

    def columns(self, which: slice) -> Curve:
        return Curve(self.times, self.values[:, which], self.shape, self.slopes[:, which])

    def mean_speeds(self) -> np.ndarray:
        """The fastest that each column moves from one knot to the next."""
        return np.abs(_secants(self.times, self.values)).max(axis=0, initial=0)

    def peak_speeds(self) -> np.ndarray:
        """The fastest that each column of a cubic moves, between the knots too."""
        first, last = self.slopes[:-1], self.slopes[1:]
        square, cube = _coefficients(_secants(self.times, self.values), first, last)
        part = np.clip(np.divide(-square, 3 * cube, out=np.zeros_like(cube), where=np.abs(cube) > 1e-12), 0, 1)
        inside = first + part * (2 * square + 3 * part * cube)
        return np.abs(np.concatenate([inside, self.slopes])).max(axis=0)


def cubic(times: np.ndarray, values: np.ndarray, start_slope: np.ndarray) -> Curve:
    """A cubic that ends at rest and never overshoots a knot, so that it keeps the limits that its knots keep."""
    secants = _secants(times, values)
    before, after = secants[:-1], secants[1:]
    slopes = np.zeros_like(values)
    np.divide(2 * before * after, before + after, out=slopes[1:-1], where=before * after > 0)
    slopes[0] = np.clip(start_slope, np.minimum(2 * secants[0], 0), np.maximum(2 * secants[0], 0))
    return Curve(times, values, "cubic", slopes)


def still(time: int, value: np.ndarray) -> Curve:
    return Curve(np.array([time]), value[None], "cubic", np.zeros((1, len(value))))


def chained(first: Curve, second: Curve) -> Curve:
    """The knots of `first` that lie before `second`, and then that."""
    kept = first.times < second.times[0]
    times = np.append(first.times[kept], second.times)
    values, slopes = np.vstack([first.values[kept], second.values]), np.vstack([first.slopes[kept], second.slopes])
    return Curve(times, values, "cubic", slopes)


def side_by_side(curves: Sequence[Curve]) -> Curve:
    """One cubic with the columns of all."""
    times = np.unique(np.concatenate([curve.times for curve in curves]))
    parts = [(it.values, it.slopes) if len(it.times) == len(times) else it.sample(times) for it in curves]
    return Curve(times, np.hstack([part[0] for part in parts]), "cubic", np.hstack([part[1] for part in parts]))


def _secants(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.diff(values, axis=0) / (np.diff(times) / SECOND)[:, None]


def _coefficients(mean: np.ndarray, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 3 * mean - 2 * first - last, first + last - 2 * mean
