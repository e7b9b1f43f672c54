"""All that a checkpoint's small files say, whoever wrote them. It needs neither weights nor torch."""

from __future__ import annotations

import logging
import os
from pathlib import Path

from tt_policy_nodes.errors import CheckpointError, ConfigError, choices
from tt_policy_nodes.groot.checkpoint.config import checkpoint_folders, read_config
from tt_policy_nodes.groot.checkpoint.lerobot import LeRobotFiles
from tt_policy_nodes.groot.checkpoint.metadata import MetadataFile
from tt_policy_nodes.groot.checkpoint.processor import ProcessorFiles
from tt_policy_nodes.policy.embodiment import DataConfig, Embodiment

log = logging.getLogger(__name__)


class Description:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._folders = folders = checkpoint_folders(source, weights=False)
        self.folder, self.tokenizer_folder = folders.own, folders.holding("tokenizer.json", "vocab.json")
        self.paths = [path for path in (folders.own, folders.base) if path]
        self.config = config = read_config(folders.own, folders.base)
        self.robots: LeRobotFiles | ProcessorFiles | MetadataFile
        if config.is_lerobots:
            self.robots = LeRobotFiles(folders.own)
        elif config.release.has_processor:
            self.robots = ProcessorFiles(self._described_in("processor_config.json", "processor"), config.version)
        else:
            self.robots = MetadataFile(self._described_in("experiment_cfg/metadata.json"), config.head.action_horizon)

    def embodiment(self, tag: str | None, data_config: DataConfig = None) -> Embodiment:
        embodiment = self.robots.embodiment(self.find_tag(tag), data_config)
        self._check_fit(embodiment)
        return embodiment

    def worded(self, instruction: str) -> str:
        """As the training code passed it on."""
        return self.robots.worded(instruction) if isinstance(self.robots, LeRobotFiles) else instruction

    def find_tag(self, tag: str | None) -> str:
        tags = self.robots.tags
        if tag is None and len(tags) == 1:
            return tags[0]
        name = str(tag).strip().lower().removeprefix("embodimenttag.")
        for candidates in (tags, self.robots.described_tags):  # one without statistics goes on, to be told so
            for wanted in (name, self.config.release.names.get(name)):
                if found := [known for known in candidates if known.lower() == wanted]:
                    return found[0]
        problem = "Name an embodiment of" if tag is None else f"There is no embodiment '{tag}' in"
        raise ConfigError(
            f"{problem} {self.folder}. {choices(tag, tags)}" + "".join(f"\n  {self._summary(known)}" for known in tags)
        )

    def _described_in(self, *names: str) -> Path:
        """An adapter's own statistics must win over its base model's, also where only its training run has them."""
        folder, run = self._folders.holding(*names), self.folder.resolve().parent
        if folder == self.folder:
            return folder
        if self.folder.resolve().name.startswith("checkpoint-") and any((run / name).exists() for name in names):
            self.paths += [run / name for name in names]
            return run
        log.warning("%s lacks %s, so the robots and their statistics are its base model's.", self.folder, names[0])
        return folder

    def _summary(self, tag: str) -> str:
        if isinstance(self.robots, MetadataFile):
            modalities = self.robots.modalities(tag)
            return f"{tag}: cameras {', '.join(modalities.video)}; state {', '.join(modalities.state)}"
        try:
            embodiment = self.robots.embodiment(tag, None)
        except CheckpointError as error:
            return f"{tag}: unusable. {error}"
        state = ", ".join(f"{name} ({key.width})" for name, key in embodiment.state.items())
        return f"{tag}: cameras {', '.join(embodiment.cameras)}; state {state}"

    def _check_fit(self, embodiment: Embodiment) -> None:
        head, release = self.config.head, self.config.release
        needs = {
            "max_action_dim": sum(key.scale.columns(key.width) for key in embodiment.actions.values()),
            "max_num_embodiments": embodiment.slot + 1,
        }
        state_columns = sum(key.scale.columns(key.width) for key in embodiment.state.values())
        if not release.has_processor and embodiment.rows != head.action_horizon:
            log.warning("The data config has %d rows, and config.json has %d.", embodiment.rows, head.action_horizon)
        if release.has_processor:  # else the data config may give the horizon
            needs |= {"action_horizon": embodiment.rows, "max_state_dim": state_columns}
        elif state_columns > head.max_state_dim:
            log.warning("The state has %d columns. As in training, N1.5 reads %d.", state_columns, head.max_state_dim)
        problems = [name for name, needed in needs.items() if not 0 < needed <= getattr(head, name)]
        if release.joins_state_history and len(embodiment.state_history) != head.state_history_length:
            needs["state_history_length"] = len(embodiment.state_history)
            problems.append("state_history_length")
        if problems:
            name = problems[0]
            raise CheckpointError(
                f"{self.folder / 'config.json'}: {name} is {getattr(head, name)}, "
                f"but '{embodiment.tag}' needs {needs[name]}."
            )
