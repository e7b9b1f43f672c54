"""`meta/modality.json`, NVIDIA's addition: it cuts the vectors into a checkpoint's keys, and names the cameras."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, model_validator

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError, read_json
from tt_policy_nodes.datasets.info import Feature
from tt_policy_nodes.files import validated


@dataclass(frozen=True)
class Columns:
    feature: str
    start: int
    end: int  # excluded

    @property
    def width(self) -> int:
        return self.end - self.start

    def __str__(self) -> str:
        return f"{self.feature}[{self.start}:{self.end}]"


@dataclass(frozen=True)
class Modality:
    state: dict[str, Columns]
    action: dict[str, Columns]
    video: dict[str, str]  # each camera's feature
    annotation: dict[str, str]  # each language key's column of task numbers


class _Section(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_misspelling(cls, given: Any) -> Any:
        """Real files have keys that do not matter here, but a default must not stand in for a misspelt one."""
        for key in given if isinstance(given, dict) else ():
            absent = [name for name in cls.model_fields if name not in given]
            if key not in cls.model_fields and (meant := difflib.get_close_matches(key.lower(), absent, 1, 0.8)):
                raise ValueError(f"write '{meant[0]}' in place of '{key}'")
        return given


class _Entry(_Section):
    original_key: str | None = None


class _Slice(_Entry):
    start: int
    end: int


class _File(_Section):
    state: dict[str, _Slice] = {}
    action: dict[str, _Slice] = {}
    video: dict[str, _Entry] = {}
    annotation: dict[str, _Entry] | None = None


def read_modality(path: Path, features: Mapping[str, Feature]) -> Modality:
    file = validated(_File, read_json(path), path, DatasetError)

    def columns(section: str, entries: Mapping[str, _Slice], vector: str) -> dict[str, Columns]:
        found = {key: Columns(entry.original_key or vector, entry.start, entry.end) for key, entry in entries.items()}
        for key, cut in found.items():
            # A feature that is not listed matters only if a checkpoint asks for its key.
            width = features[cut.feature].width if cut.feature in features else cut.end
            if not 0 <= cut.start <= cut.end <= width:
                raise DatasetError(f"{path}: {section}.{key} is {cut}, and that feature has {width} columns.")
        return found

    return Modality(
        columns("state", file.state, layout.STATE),
        columns("action", file.action, layout.ACTION),
        {key: entry.original_key or layout.CAMERA_PREFIX + key for key, entry in file.video.items()},
        {key: entry.original_key or f"annotation.{key}" for key, entry in (file.annotation or {}).items()},
    )
