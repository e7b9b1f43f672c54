"""Finds the kind of policy that a checkpoint holds."""

from __future__ import annotations

import os
import pkgutil
from typing import Any

from tt_policy_nodes.policy.embodiment import DataConfig, Embodiment
from tt_policy_nodes.policy.interface import Policy


def read_embodiment(folder: str | os.PathLike[str], tag: str | None, data_config: DataConfig = None) -> Embodiment:
    """One embodiment of a checkpoint, without its weights. `tag` may be None if there is only one."""
    description = pkgutil.resolve_name("tt_policy_nodes.groot.checkpoint.description:Description")
    return description(folder).embodiment(tag, data_config)


def load_policy(folder: str | os.PathLike[str], device: Any, **settings: Any) -> Policy:
    """`settings` are those of `GrootPolicy.load`."""
    return pkgutil.resolve_name("tt_policy_nodes.groot:GrootPolicy").load(folder, device, **settings)
