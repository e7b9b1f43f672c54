"""The statistics that a writer records, in LeRobot's shapes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

Statistics = dict[str, np.ndarray]

_QUANTILES = {f"q{percent:02d}": percent / 100 for percent in (1, 10, 50, 90, 99)}


def of_column(values: np.ndarray) -> Statistics:
    """`values` is `[rows, width]`."""
    values = values.astype(float)
    quantiles = dict(zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values()), axis=0), strict=True))
    moments = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    return {**moments, "count": np.array([len(values)]), **quantiles}


def of_camera(levels: np.ndarray, frames: int) -> Statistics:
    """`levels` counts the pixels of each value, `[3, 256]`."""
    scale, shares = np.arange(256) / 255, levels / levels.sum(axis=1, keepdims=True)
    mean = shares @ scale
    found = {
        "min": np.where(levels, scale, 1).min(axis=1),
        "max": np.where(levels, scale, 0).max(axis=1),
        "mean": mean,
        "std": np.sqrt((shares * (scale - mean[:, None]) ** 2).sum(axis=1)),
        **{name: scale[(shares.cumsum(axis=1) >= share).argmax(axis=1)] for name, share in _QUANTILES.items()},
    }
    return {**{name: values.reshape(3, 1, 1) for name, values in found.items()}, "count": np.array([frames])}


def pooled(old: Statistics, old_rows: int, new: Statistics) -> Statistics:
    """Of a camera, over its old frames and an episode's. Quantiles are averaged, as LeRobot does it."""
    if not old:
        return new
    share = new["count"][0] / (old_rows + new["count"][0])
    old = {name: np.resize(old.get(name, new[name]), new[name].shape) for name in new}
    mixed = {name: (1 - share) * old[name] + share * new[name] for name in new}
    old_spread, new_spread = (part["std"] ** 2 + (part["mean"] - mixed["mean"]) ** 2 for part in (old, new))
    return mixed | {
        "min": np.minimum(old["min"], new["min"]),
        "max": np.maximum(old["max"], new["max"]),
        "std": np.sqrt((1 - share) * old_spread + share * new_spread),
        "count": old_rows + new["count"],
    }


def as_lists(features: Mapping[str, Statistics]) -> dict[str, dict[str, list]]:
    return {feature: {name: it.tolist() for name, it in found.items()} for feature, found in features.items()}
