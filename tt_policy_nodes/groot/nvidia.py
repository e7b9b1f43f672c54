"""NVIDIA's own policy, as the benchmark's peer: eager, in bfloat16. Each of its releases loads one of the model's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.errors import ConfigError


def nvidia_n16(folder: Path, tag: str, device: str) -> Callable[..., Any]:
    """N1.7 has the same interface."""
    from gr00t.data.embodiment_tags import EmbodimentTag
    from gr00t.policy.gr00t_policy import Gr00tPolicy

    policy = Gr00tPolicy(embodiment_tag=EmbodimentTag(tag), model_path=str(folder), device=device)

    def act(video: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], instruction: str) -> Any:
        observation = {
            "video": {name: clip[None] for name, clip in video.items()},
            "state": {name: rows[None].astype(np.float32) for name, rows in state.items()},
            "language": {policy.language_key: [[instruction]]},
        }
        return policy.get_action(observation)

    return act


def nvidia_n15(folder: Path, tag: str, data_config: str | None, device: str) -> Callable[..., Any]:
    from gr00t.experiment.data_config import DATA_CONFIG_MAP
    from gr00t.model.policy import Gr00tPolicy

    if data_config not in DATA_CONFIG_MAP:
        raise ConfigError("It needs --data-config with the name of one of its own.")
    config = DATA_CONFIG_MAP[data_config]
    policy = Gr00tPolicy(str(folder), tag, config.modality_config(), config.transform(), device=device)

    def act(video: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], instruction: str) -> Any:
        observation = {
            **{f"video.{name}": clip for name, clip in video.items()},
            **{f"state.{name}": rows for name, rows in state.items()},
            config.language_keys[0]: [instruction],
        }
        return policy.get_action(observation)

    return act
