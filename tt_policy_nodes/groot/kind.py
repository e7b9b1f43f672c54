"""GR00T's entry in the registry of policies."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tt_policy_nodes.groot.checkpoint.config import checkpoint_folder
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.checkpoint.lerobot import LeRobotFiles
from tt_policy_nodes.groot.checkpoint.metadata import MetadataFile
from tt_policy_nodes.groot.checkpoint.processor import ProcessorFiles
from tt_policy_nodes.groot.inputs.tokenizer import find_tokenizer
from tt_policy_nodes.groot.nvidia import nvidia_n15, nvidia_n16
from tt_policy_nodes.groot.policy import GrootPolicy
from tt_policy_nodes.policy.embodiment import DataConfig, Embodiment
from tt_policy_nodes.policy.interface import Checkpoint


class GrootCheckpoint(Checkpoint):
    name, title = "groot", "GR00T"

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._source, self._files = source, Description(source)
        robots = self._files.robots
        self._metadata = robots if isinstance(robots, MetadataFile) else None  # N1.5's, which needs a data config
        self.folder, self.tags, self.version = self._files.folder, robots.tags, self._files.config.version
        if isinstance(robots, LeRobotFiles):
            self.training_set, self.training_folder = robots.training_set, robots.training_folder

    def embodiment(self, tag: str | None, data_config: DataConfig = None) -> Embodiment:
        return self._files.embodiment(tag, data_config)

    def load(self, device: Any, **settings: Any) -> GrootPolicy:
        return GrootPolicy.load(self._source, device, **settings)

    def paths(self) -> list[Path]:
        checkpoint_folder(self._source, weights=True)  # or a first download would later look like a changed model
        return self._files.paths

    def outline(self, tag: str, data_config: DataConfig = None) -> Embodiment:
        tag = self._files.find_tag(tag)
        if self._metadata and not data_config:
            data_config = self._metadata.all_keys(tag)
        return self._files.robots.embodiment(tag, data_config)

    def data_configs(self, tag: str) -> list[str] | None:
        return self._metadata.fitting_data_configs(tag) if self._metadata else None

    def recorded_modalities(self, tag: str) -> dict[str, dict[str, Any]]:
        robots = self._files.robots
        return robots.recorded_modalities(tag) if isinstance(robots, ProcessorFiles) else {}

    def store_tokenizer(self, source: str | None) -> Path | None:
        tokenizer = find_tokenizer(source, self._files.tokenizer_folder, self._files.config)
        return tokenizer.store() if self._files.config.uses_qwen_tokenizer else None

    def peer(self, tag: str, data_config: str | None, device: str) -> tuple[str, Callable[..., Any]] | None:
        if self._files.config.is_lerobots or find_spec("gr00t") is None:
            return None
        folder = checkpoint_folder(self._source, weights=True)
        act = nvidia_n15(folder, tag, data_config, device) if self._metadata else nvidia_n16(folder, tag, device)
        return "NVIDIA's Gr00tPolicy", act
