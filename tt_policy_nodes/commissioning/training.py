"""The names and sizes that a checkpoint's keys had in training, from its dataset or else the calibration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Literal

import numpy as np

from tt_policy_nodes.commissioning.calibration import ARM, GRIPPER, Calibration, role
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.names import is_gripper, is_numbered, sides
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.keys import match_cameras, match_columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.policy.embodiment import Embodiment, StateKey

Names = tuple[str, ...]


def column_names(
    embodiment: Embodiment, kind: Literal["state", "action"], dataset: Dataset | None, calibration: Calibration
) -> dict[str, Found[Names]]:
    """Raises DatasetError for a dataset that does not fit the checkpoint."""
    keys: Mapping[str, StateKey] = embodiment.state if kind == "state" else embodiment.actions
    found: dict[str, Found[Names]] = dict.fromkeys(keys, Found(None, "--dataset would name them"))
    if dataset:
        columns, guesses = match_columns(dataset, embodiment, kind)
        named = {key: dataset.names(columns[key]) or () for key in keys}
        doubt = "" if not guesses or _is_so_arm(named, embodiment) else " ".join(guesses)
        for key, names in named.items():
            if doubt or len(set(names)) != keys[key].width:
                found[key] = Found(None, doubt or "the dataset does not name them")
            else:
                found[key] = Found(names, "the dataset")
    says_nothing = all(all(map(is_numbered, each.value or ())) for each in found.values())
    if says_nothing and len(calibration) == sum(key.width for key in keys.values()):
        motors, stops = [f"{name}.pos" for name in calibration], accumulate(key.width for key in keys.values())
        named = {name: tuple(motors[stop - keys[name].width : stop]) for name, stop in zip(keys, stops, strict=True)}
        if _is_so_arm(named, embodiment):
            return {key: Found(names, "the calibration") for key, names in named.items()}
    return found


def _is_so_arm(named: Mapping[str, Sequence[str]], embodiment: Embodiment) -> bool:
    """Whether keys that were laid end to end have fallen on the arm and the gripper that their names speak of."""

    def fits(key: str, names: Sequence[str]) -> bool:
        roles = tuple(map(role, names))
        shapes: list[Names] = [(GRIPPER,)] if is_gripper(key) else [ARM, (*ARM, GRIPPER)]
        if embodiment.is_flat:
            shapes.append((*ARM, GRIPPER) * 2)
        is_told_apart = embodiment.is_vector or all(sides(key) == sides(name) for name in names)
        return roles in shapes and is_told_apart

    return all(fits(key, names) for key, names in named.items())


def has_other_ranges(embodiment: Embodiment, dataset: Dataset) -> bool:
    """A checkpoint keeps the least and the most of its training set, and little else tells two datasets apart."""
    for name, columns in match_columns(dataset, embodiment, "state")[0].items():
        key, statistics = embodiment.state[name], dataset.statistics(columns.feature)
        if statistics and key.has_range and np.shape(key.low) == (key.width,):
            ends = [statistics[end].ravel()[columns.start : columns.end] for end in ("min", "max")]
            if not np.allclose(ends, [key.low, key.high], rtol=1e-3, atol=1e-3):
                return True
    return False


def camera_features(embodiment: Embodiment, dataset: Dataset) -> Found[dict[str, str]]:
    """The dataset's feature for each camera, unless that takes a guess."""
    try:
        features, guesses = match_cameras(dataset, embodiment)
    except DatasetError as error:
        return Found(None, str(error))
    return Found(None, " ".join(guesses)) if guesses else Found(features, "the dataset")


def camera_sizes(embodiment: Embodiment, dataset: Dataset | None) -> dict[str, Found[tuple[int, int]]]:
    """Width and height, of those cameras for which they are recorded."""
    sizes = {}
    if dataset:
        for key, feature in (camera_features(embodiment, dataset).value or {}).items():
            height, width = dataset.cameras[feature].size
            sizes[key] = Found((width, height), "the dataset")
    return sizes | {key: Found((size[0], size[1]), "the checkpoint") for key, size in embodiment.camera_sizes.items()}
