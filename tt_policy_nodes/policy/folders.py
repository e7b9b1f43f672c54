"""Where a checkpoint's files are: in one folder, or in a LoRA adapter's and in that of its base model."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import model_folder, read_json, subfolders_with

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
LEROBOT_STEPS = ("policy_preprocessor.json", "policy_postprocessor.json")
_LEROBOT_FOLDER = "pretrained_model"  # where LeRobot keeps the model, in the folder of a training step

# NVIDIA's training code loads a hub model from the cache, so that path is what the adapter records.
_CACHED = re.compile(r"models--(?P<owner>[^/]+?)--(?P<name>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})/?$")


@dataclass(frozen=True)
class Folders:
    own: Path
    base: Path | None = None  # if `own` is an adapter

    def holding(self, *names: str) -> Path:
        """The folder with any of these files. An adapter's own come first."""
        has_own = any((self.own / name).exists() for name in names)
        return self.own if has_own or self.base is None else self.base


def find_folders(source: str | os.PathLike[str], patterns: Sequence[str]) -> Folders:
    """Of a hub model, the files that match `patterns` are downloaded."""
    wanted = [*patterns, ADAPTER_CONFIG, ADAPTER_WEIGHTS, LEROBOT_STEPS[0]]
    own = model_folder(source, wanted)
    if not any((own / name).exists() for name in ("config.json", ADAPTER_CONFIG)):
        own = model_folder(source, [f"{_LEROBOT_FOLDER}/{pattern}" for pattern in wanted])
        own = own / _LEROBOT_FOLDER if (own / _LEROBOT_FOLDER).is_dir() else own
    if (own / LEROBOT_STEPS[0]).exists():  # whose adapters have no base model in NVIDIA's layout
        return Folders(_with_config(own))
    has_weights = any((own / name).exists() for name in WEIGHTS)
    if not (own / ADAPTER_CONFIG).exists() or (has_weights and not any(own.glob("adapter_model.*"))):
        return Folders(_with_config(own))
    config = read_json(own / ADAPTER_CONFIG)
    named, revision = config.get("base_model_name_or_path"), config.get("revision")
    try:
        if not isinstance(named, str) or not named:
            raise CheckpointError("It names none.")
        base = _with_config(_base_folder(own, named, str(revision) if revision else None, patterns))
    except CheckpointError as error:
        # They may be the base model's, or have the adapter in them already.
        beside = ' To merge it into the weights beside it, set that to ".". If they hold it, remove its files.'
        raise CheckpointError(
            f"{own} is a LoRA adapter, and its base model cannot be read. {error} Set base_model_name_or_path in "
            f"{ADAPTER_CONFIG} to that model's folder or hub name.{beside if has_weights else ''}"
        ) from error
    return Folders(own, base)


def _base_folder(adapter: Path, named: str, revision: str | None, patterns: Sequence[str]) -> Path:
    if (adapter / named).is_dir():
        return adapter / named
    if cached := _CACHED.search(named):
        named, revision = f"{cached['owner']}/{cached['name']}", cached["commit"]
    return model_folder(named, patterns, revision)


def _with_config(folder: Path) -> Path:
    if not (folder / "config.json").exists():
        advice = subfolders_with(folder, "config.json", ADAPTER_CONFIG, f"{_LEROBOT_FOLDER}/config.json")
        raise CheckpointError(f"{folder / 'config.json'} is missing.{advice}")
    return folder
