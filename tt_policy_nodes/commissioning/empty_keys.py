"""The keys of a robot file that are still to be filled in. Its reader stops at the first of each section."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.robot_file import MAX_KIBIBYTES
from tt_policy_nodes.files import parse_yaml, read_at_most
from tt_policy_nodes.policy import Checkpoint


def empty_keys(path: Path, checkpoint: Checkpoint) -> list[str]:
    content = _entries(parse_yaml(read_at_most(path, "robot file", MAX_KIBIBYTES), path))
    top = {name.lower(): value for name, value in content.items()}
    tags = [tag for tag in checkpoint.tags if tag.lower() == str(top.get("embodiment")).lower()]
    needs_data_config = any(checkpoint.data_configs(tag) is not None for tag in tags)
    optional = set(Robot.MAY_BE_EMPTY) - ({"data_config"} if needs_data_config else set())
    empty = [name for name, value in top.items() if value is None and name not in optional]
    for section in ("cameras", "state", "actions"):
        for name, keys in _entries(top.get(section)).items():
            if keys is None and section != "actions":
                empty.append(f"{section}.{name}")
            empty += [f"{section}.{name}.{key}" for key, value in _entries(keys).items() if value is None]
    return empty


def _entries(content: Any) -> dict[str, Any]:
    """Anything but a mapping is left for the reader to refuse."""
    return {str(name): value for name, value in content.items()} if isinstance(content, dict) else {}
