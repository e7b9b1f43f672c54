"""The kinds of policy, by the `model_type` in a checkpoint's `config.json`, which LeRobot calls `type`."""

from __future__ import annotations

import os
import pkgutil
from importlib.metadata import entry_points
from typing import Any

from tt_policy_nodes.errors import CheckpointError, gist
from tt_policy_nodes.files import read_json
from tt_policy_nodes.policy.embodiment import DataConfig, Embodiment
from tt_policy_nodes.policy.folders import find_folders
from tt_policy_nodes.policy.interface import Checkpoint, Policy

ENTRY_POINTS = "tt_policy_nodes.policies"  # each is `model_type = "module:Class"`

# Named by strings, so that a kind is imported only when a checkpoint needs it.
_kinds: dict[str, type[Checkpoint] | str] = dict.fromkeys(
    ("gr00t_n1_5", "Gr00tN1d6", "Gr00tN1d7", "groot"), "tt_policy_nodes.groot.kind:GrootCheckpoint"
)


def register(model_type: str, kind: type[Checkpoint] | str) -> None:
    """Add a kind, or its `module:Class`, to this process. An entry point adds it to every process."""
    _kinds[model_type] = kind


def open_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """The checkpoint in a folder or under a hub name, without its weights."""
    path = find_folders(source, ["config.json"]).holding("config.json") / "config.json"
    config = read_json(path)
    key = "type" if "type" in config and "model_type" not in config else "model_type"
    kinds = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINTS)} | _kinds
    if (kind := kinds.get(str(config.get(key)))) is None:
        raise CheckpointError(f"{path}: {key} is {config.get(key)!r}, not one of {', '.join(kinds)}.")
    try:
        kind_class = pkgutil.resolve_name(kind) if isinstance(kind, str) else kind
    except (ImportError, AttributeError, ValueError) as error:
        raise CheckpointError(f"{path} needs {kind}, which cannot be imported: {gist(error)}.") from error
    return kind_class(source)


def read_embodiment(folder: str | os.PathLike[str], tag: str | None, data_config: DataConfig = None) -> Embodiment:
    """One embodiment of a checkpoint, without its weights. `tag` may be None if there is only one."""
    return open_checkpoint(folder).embodiment(tag, data_config)


def load_policy(folder: str | os.PathLike[str], device: Any, **settings: Any) -> Policy:
    """`settings` are those of `Checkpoint.load`."""
    return open_checkpoint(folder).load(device, **settings)
