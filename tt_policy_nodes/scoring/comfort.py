"""The extremes of a motion that a passenger would feel."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.scoring.measures import Reading


def largest(values: np.ndarray, otherwise: str = "There are too few points.") -> Reading:
    """Of values [paths, steps] that may be NaN. It is at least 0."""
    if np.isnan(values).all():
        return Reading(None, detail=otherwise)
    path, step = np.unravel_index(np.nanargmax(values), values.shape)
    return Reading(float(values[path, step]), int(path), int(step)) if values[path, step] > 0 else Reading(0.0)


def comfort(yaws: np.ndarray, speeds: np.ndarray, period: float) -> dict[str, Reading]:
    """From the differences between the steps of paths [paths, steps]. The yaws must not wrap."""
    accelerations, yaw_rates = np.diff(speeds) / period, np.abs(np.diff(yaws)) / period
    return {
        "acceleration": largest(accelerations),
        "deceleration": largest(-accelerations),
        "jerk": largest(np.abs(np.diff(accelerations)) / period),
        "lateral_acceleration": largest(np.abs(speeds[:, 1:] + speeds[:, :-1]) / 2 * yaw_rates),
        "yaw_rate": largest(yaw_rates),
    }
