"""Where a checkpoint's keys are in a dataset: by `modality.json`, and else by names and statistics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.modality import Columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.datasets.rows import SUB_TASK
from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.policy.embodiment import Embodiment, StateKey

_NO_INSTRUCTION = "human.validity"  # an annotation of NVIDIA's whose text is "valid"


@dataclass(frozen=True)
class Keys:
    state: dict[str, Columns]
    actions: dict[str, Columns]
    cameras: dict[str, str]  # each one's feature
    instruction: str  # the column, as `Rows.instructions` takes it
    notes: list[str]  # each is a guess that could not be verified


def match_keys(dataset: Dataset, embodiment: Embodiment, cameras: Mapping[str, str] | None = None) -> Keys:
    """`cameras` gives the dataset's name for any of the checkpoint's, where the user has chosen one."""
    state, state_notes = match_columns(dataset, embodiment, "state")
    actions, action_notes = match_columns(dataset, embodiment, "action")
    features, camera_notes = match_cameras(dataset, embodiment, cameras)
    instruction, text_notes = _match_instruction(dataset, embodiment.language_key)
    return Keys(state, actions, features, instruction, [*state_notes, *action_notes, *camera_notes, *text_notes])


def match_columns(
    dataset: Dataset, embodiment: Embodiment, section: Literal["state", "action"]
) -> tuple[dict[str, Columns], list[str]]:
    keys: Mapping[str, StateKey] = embodiment.state if section == "state" else embodiment.actions
    listed: dict[str, Columns] = {} if embodiment.is_vector else getattr(dataset.modality, section, {})
    modality_path = dataset.root / layout.MODALITY
    if all(name in listed for name in keys):
        for name, key in keys.items():
            dataset.feature(listed[name].feature)
            if listed[name].width != key.width:
                raise DatasetError(
                    f"{modality_path}: {section}.{name} is {listed[name].width} wide, and the checkpoint's {key.width}."
                )
        return {name: listed[name] for name in keys}, []

    vector = layout.STATE if section == "state" else layout.ACTION
    ends = dict(zip(keys, accumulate(key.width for key in keys.values()), strict=True))
    in_order = {name: Columns(vector, end - keys[name].width, end) for name, end in ends.items()}
    width = dataset.feature(vector).width
    fills_vector = max(ends.values()) == width
    if fills_vector and (embodiment.is_vector or len(keys) == 1):
        return in_order, []
    statistics = {} if embodiment.is_vector else dataset.statistics(vector)
    places = {name: _places_with_range(key, vector, statistics) for name, key in keys.items()}
    notes = []
    if all(in_order[name] in places[name] for name in keys):
        found = in_order
    elif all(len(candidates) == 1 for candidates in places.values()):
        found = {name: candidates[0] for name, candidates in places.items()}
    else:
        found = in_order if fills_vector else {}
        order = ", ".join(f"{name} ({key.width})" for name, key in keys.items())
        notes = [
            f"{vector} is taken to be {order}, in that order. The dataset's statistics are not the checkpoint's, "
            f"so they cannot confirm it. List the keys in {layout.MODALITY} to be sure."
        ]
    if found and all(listed.get(name, cut) == cut for name, cut in found.items()):
        return found, notes
    if listed:
        missing = next(name for name in keys if name not in listed)
        raise DatasetError(
            f"{modality_path} lacks the checkpoint's {section} key '{missing}'. {choices(missing, listed)}"
        )
    advice = "" if embodiment.is_vector else f" If it is the same robot, give each key's columns in {layout.MODALITY}."
    raise DatasetError(
        f"{dataset.info_path}: {vector} is {width} wide, and the checkpoint's keys ({', '.join(keys)}) are "
        f"{max(ends.values())} together.{advice}"
    )


def match_cameras(
    dataset: Dataset, embodiment: Embodiment, chosen: Mapping[str, str] | None = None
) -> tuple[dict[str, str], list[str]]:
    short = {name.removeprefix(layout.CAMERA_PREFIX).removeprefix("observation."): name for name in dataset.cameras}
    listed = dataset.modality.video if not embodiment.is_vector and dataset.modality else {}
    known = {**{name: name for name in dataset.cameras}, **short, **listed}
    found = {key: known[key] for key in embodiment.cameras if key in known}
    for key, name in (chosen or {}).items():
        if key not in embodiment.cameras:
            raise ConfigError(f"The checkpoint has no camera '{key}'. {choices(key, embodiment.cameras)}")
        if name not in known:
            raise ConfigError(f"{dataset.root} has no camera '{name}'. {choices(name, short | listed)}")
        found[key] = known[name]
    missing = [key for key in embodiment.cameras if key not in found]
    spare = [feature for feature in (listed or short).values() if feature not in found.values()]
    if missing and len(missing) != len(spare):
        origin = dataset.root / layout.MODALITY if listed else dataset.info_path
        raise DatasetError(
            f"{origin} lacks the checkpoint's camera '{missing[0]}'. {choices(missing[0], listed or short)}"
        )
    found |= dict(zip(missing, spare, strict=False))
    for feature in found.values():
        if not (entry := dataset.feature(feature)).is_camera:
            raise DatasetError(
                f"{dataset.info_path}: {feature} is no colour camera. Its dtype is {entry.dtype!r}, "
                f"and its shape {list(entry.shape)}."
            )
    notes = [f"The dataset has no camera '{key}', so {found[key]} is taken for it, by position." for key in missing]
    for feature in dict.fromkeys(found.values()):
        if len(keys := [key for key in embodiment.cameras if found[key] == feature]) > 1:
            notes.append(f"{feature} is taken for several of the checkpoint's cameras: {', '.join(keys)}.")
    return {key: found[key] for key in embodiment.cameras}, notes


def _places_with_range(key: StateKey, vector: str, statistics: Mapping[str, np.ndarray]) -> list[Columns]:
    """The slices whose least and most are the key's, as they are if this was the checkpoint's only training set."""
    if not statistics or np.shape(key.low) != (key.width,):
        return []
    ends = np.stack([statistics["min"].ravel(), statistics["max"].ravel()])
    return [
        Columns(vector, start, start + key.width)
        for start in range(ends.shape[1] - key.width + 1)
        if np.allclose(ends[:, start : start + key.width], [key.low, key.high], rtol=1e-4, atol=1e-6)
    ]


def _match_instruction(dataset: Dataset, language_key: str) -> tuple[str, list[str]]:
    listed = dataset.modality.annotation if dataset.modality else {}
    if (key := language_key.removeprefix("annotation.")) in listed:
        return listed[key], []
    if language_key == "task":  # LeRobot's. NVIDIA draws any of the episode's tasks, of which the row's own is one
        return layout.TASK_INDEX, []
    if language_key == SUB_TASK or language_key in dataset.features:
        return language_key, []
    columns = list(dict.fromkeys(column for key, column in listed.items() if key != _NO_INSTRUCTION))
    if len(columns) > 1:
        return columns[0], [
            f"{layout.MODALITY} has several annotations, and {columns[0]} is taken for the instruction."
        ]
    return (columns[0] if columns else layout.TASK_INDEX), []
