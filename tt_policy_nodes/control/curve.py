"""A motion in time, as a controller will play it. Times are integer nanoseconds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

SECOND = 1_000_000_000


@dataclass(frozen=True)
class Curve:
    """Before the first knot and after the last, a curve stands still."""

    times: np.ndarray  # [knots], rising
    values: np.ndarray  # [knots, columns]
    shape: Literal["steps", "lines", "cubic"]
    slopes: np.ndarray  # [knots, columns], per second; what makes a cubic, and zero for the other shapes

    def at(self, time: int) -> tuple[np.ndarray, np.ndarray]:
        """The value and its change per second."""
        index = int(np.searchsorted(self.times, time, side="right")) - 1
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


def _secants(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.diff(values, axis=0) / (np.diff(times) / SECOND)[:, None]


def _coefficients(mean: np.ndarray, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 3 * mean - 2 * first - last, first + last - 2 * mean
