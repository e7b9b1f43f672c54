"""What the node, replay and the commands need of a policy, whatever its kind."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.policy.chunking import Overlap
from tt_policy_nodes.policy.embodiment import DataConfig, Embodiment

FINE_TUNED = "new_embodiment"  # the tag that fine-tuning gives a user's own robot


class Policy(Protocol):
    embodiment: Embodiment

    def act(
        self,
        video: Mapping[str, ArrayLike],
        state: Mapping[str, ArrayLike],
        instruction: str,
        *,
        overlap: Overlap | None = None,
    ) -> dict[str, np.ndarray]:
        """Each action key as `[rows, width]`, absolute and in the dataset's units.

        `video[key]` is RGB uint8 `[history, height, width, 3]` and `state[key]` is `[history, width]`, oldest first.
        With `overlap`, the chunk continues the one that the last call returned.
        A policy with keys that are marked as `steps` also takes `add_steps=False`, and then gives those as steps.
        """

    def reset(self, seed: int | None = None) -> None:
        """Forget the previous chunk. A seed also restarts the noise."""

    def check_instruction(self, instruction: str) -> None:
        """Raise `InputError` if `act` would refuse it."""

    def model_images(self, video: Mapping[str, ArrayLike]) -> list[np.ndarray]:
        """The frames as the network gets them: every camera at the oldest time, then at the next."""


class Checkpoint(ABC):
    """A checkpoint without its weights. A kind of policy is a subclass, which the registry finds."""

    name: ClassVar[str]  # of its network on the device
    title: ClassVar[str]  # of the kind, for people
    version = ""
    folder: Path
    tags: Sequence[str]  # of its embodiments
    training_set: str | None = None  # the dataset's hub name, if recorded
    training_folder: Path | None = None  # where that was on the training machine

    @abstractmethod
    def __init__(self, source: str | os.PathLike[str]) -> None:
        """`source` is a folder or a hub name, as `files.model_folder` takes it."""

    @abstractmethod
    def embodiment(self, tag: str | None, data_config: DataConfig = None) -> Embodiment:
        """`tag` may be None if there is only one. Raise `ConfigError` for one that is not known."""

    @abstractmethod
    def load(self, device: Any, **settings: Any) -> Policy:
        """`settings` are `embodiment`, `camera_sizes` and any of the other keywords of `GrootPolicy.load`."""

    @property
    def default_tag(self) -> str | None:
        """The embodiment that a command takes where the user names none."""
        if len(self.tags) == 1:
            return self.tags[0]
        return FINE_TUNED if FINE_TUNED in self.tags else None

    def paths(self) -> list[Path]:
        """The folders and files that it is read from."""
        return [self.folder]

    def outline(self, tag: str, data_config: DataConfig = None) -> Embodiment:
        """An embodiment to show to the user. It has every recorded key where a needed data config is left out."""
        return self.embodiment(tag, data_config)

    def data_configs(self, tag: str) -> list[str] | None:
        """The stock data configs that fit, or None if the checkpoint needs none."""
        return None

    def recorded_modalities(self, tag: str) -> Mapping[str, Mapping[str, Any]]:
        """The fields of NVIDIA's modality configs, as far as the checkpoint records them in that form."""
        return {}

    def store_tokenizer(self, source: str | None) -> Path | None:
        """Keep a tokenizer that the checkpoint lacks for later starts, and give its folder."""
        return None

    def peer(self, tag: str, data_config: str | None, device: str) -> tuple[str, Callable[..., Any]] | None:
        """The name and the `act` of the publisher's own program on this torch device, if it is installed."""
        return None
