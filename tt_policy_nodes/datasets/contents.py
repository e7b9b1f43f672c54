"""What a recording holds: the features and keys of its dataset, and one row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.reader import Dataset

SCALARS = {
    layout.INTERVENTION: "bool",
    layout.TIMESTAMP: "float32",
    layout.FRAME_INDEX: "int64",
    layout.EPISODE_INDEX: "int64",
    layout.INDEX: "int64",
    layout.TASK_INDEX: "int64",
}
_LANGUAGE_KEY = "human.task_description"  # that of NVIDIA's fine-tuning recipe


@dataclass(frozen=True)
class Row:
    state: np.ndarray
    action: np.ndarray
    frames: Mapping[str, np.ndarray]  # RGB uint8, by camera
    task: str
    intervention: bool = False


@dataclass(frozen=True)
class Contents:
    fps: float
    state: dict[str, tuple[str, ...]]  # the names of each key's columns, in the vector's order
    action: dict[str, tuple[str, ...]]
    cameras: dict[str, tuple[int, int]]  # width, height
    language_key: str = ""  # the checkpoint's, if it has one

    @property
    def vectors(self) -> dict[str, list[str]]:
        sections = {layout.ACTION: self.action, layout.STATE: self.state}
        return {vector: [name for names in keys.values() for name in names] for vector, keys in sections.items()}

    def features(self, video_info: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
        features: dict[str, dict[str, Any]] = {
            vector: {"dtype": "float32", "shape": [len(names)], "names": names}
            for vector, names in self.vectors.items()
        }
        for camera, (width, height) in self.cameras.items():
            features[feature_of(camera)] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": video_info[camera],
            }
        return features | {name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in SCALARS.items()}

    def modality(self) -> dict[str, Any]:
        own = [self.language_key.removeprefix("annotation.")] if self.language_key.startswith("annotation.") else []
        return {
            "state": _slices(self.state),
            "action": _slices(self.action),
            "video": {camera: {"original_key": feature_of(camera)} for camera in self.cameras},
            "annotation": {key: {"original_key": layout.TASK_INDEX} for key in (*own, _LANGUAGE_KEY)},
        }

    def require_fit(self, dataset: Dataset) -> None:
        """Rows of another meaning would spoil a dataset without a trace."""
        if dataset.fps != self.fps:
            refuse(dataset, f"has {dataset.fps:g} frames a second, and the robot file {self.fps:g}")
        wanted = self.features({camera: {} for camera in self.cameras})
        if missing := [name for name in wanted if name not in dataset.features]:
            refuse(dataset, f"lacks {', '.join(missing)}, which a recording has")
        if spare := [name for name in dataset.features if name not in wanted]:
            refuse(dataset, f"has {', '.join(spare)}, which a recording lacks")
        for name, feature in wanted.items():
            if (dtype := dataset.features[name].dtype) != feature["dtype"]:
                refuse(dataset, f"has {name} as {dtype}, and a recording as {feature['dtype']}")
        for vector, names in self.vectors.items():
            found = dataset.features[vector].names or ()
            if [name.removesuffix(".pos") for name in found] != [name.removesuffix(".pos") for name in names]:
                listed = ", ".join(found) or "nothing"
                refuse(dataset, f"names {listed} in {vector}, and the robot file {', '.join(names)}")
        for camera, (width, height) in self.cameras.items():
            if (size := dataset.features[feature_of(camera)].size) != (height, width):
                refuse(dataset, f"has {camera} at {size[1]}x{size[0]}, and the robot file at {width}x{height}")


def feature_of(camera: str) -> str:
    return layout.CAMERA_PREFIX + camera.removeprefix(layout.CAMERA_PREFIX)


def refuse(dataset: Dataset, problem: str) -> NoReturn:
    raise DatasetError(f"Episodes cannot be added: {dataset.info_path} {problem}. Record into a new folder.")


def _slices(keys: Mapping[str, tuple[str, ...]]) -> dict[str, dict[str, int]]:
    ends = accumulate(map(len, keys.values()))
    return {key: {"start": end - len(names), "end": end} for (key, names), end in zip(keys.items(), ends, strict=True)}
