"""A feature's statistics over the whole dataset. v2.1 keeps them for each episode, and they are merged here."""

from __future__ import annotations

from typing import Any

import numpy as np

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError, Folder, read_json, read_json_lines
from tt_policy_nodes.datasets.info import Feature

_ALWAYS = ("min", "max", "mean", "std")


def read_statistics(folder: Folder, name: str, feature: Feature) -> dict[str, np.ndarray]:
    """Empty if the dataset has none for this feature."""
    if (folder.root / layout.STATS).exists():
        path = folder.fixed(layout.STATS)
        if found := _of_feature(read_json(path), name, feature, path):
            return found
    merged: dict[str, np.ndarray] = {}
    if (folder.root / layout.EPISODE_STATS_V2).exists():
        for origin, line in read_json_lines(folder.fixed(layout.EPISODE_STATS_V2)):
            if found := _of_feature(line.get("stats") if isinstance(line, dict) else None, name, feature, origin):
                if not found.get("count", np.zeros(1)).sum() > 0:
                    raise DatasetError(f"{origin} lacks a count of {name}.")
                merged = _merged(merged, found) if merged else found
    return merged


def _of_feature(content: Any, name: str, feature: Feature, origin: object) -> dict[str, np.ndarray]:
    if not isinstance(content, dict) or not isinstance(written := content.get(name, {}), dict):
        raise DatasetError(f"{origin} must map each feature to its statistics.")
    if written and (missing := [statistic for statistic in _ALWAYS if statistic not in written]):
        raise DatasetError(f"{origin} lacks {name}.{missing[0]}.")
    found = {}
    for statistic, values in written.items():
        try:
            found[statistic] = np.atleast_1d(np.array(values, float))
        except (TypeError, ValueError, OverflowError):
            raise DatasetError(f"{origin}: {name}.{statistic} is not a list of numbers.") from None
        wanted = 1 if statistic == "count" else feature.width
        if not feature.is_camera and (size := found[statistic].size) != wanted:
            raise DatasetError(f"{origin}: {name}.{statistic} has {size} values, not {wanted}.")
    return found


def _merged(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Quantiles cannot be merged, and are left out."""
    count = first["count"] + second["count"]
    mean = sum(part["mean"] * part["count"] for part in (first, second)) / count
    variance = sum((part["std"] ** 2 + (part["mean"] - mean) ** 2) * part["count"] for part in (first, second)) / count
    ends = {"min": np.minimum(first["min"], second["min"]), "max": np.maximum(first["max"], second["max"])}
    return {**ends, "mean": mean, "std": np.sqrt(variance), "count": count}
