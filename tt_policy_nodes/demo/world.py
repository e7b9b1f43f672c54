"""What a simulated world is. It sees only a `Host`, so it runs unchanged in lockstep and on rclpy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tt_policy_nodes.nodes.host import Host

NAMESPACE = "/tt_policy_demo"  # so that no command can reach a real controller on this machine
MODELS = Path(__file__).parent / "models"
PICTURE_SIZE = (420, 320)  # width, height


@dataclass(frozen=True)
class Outcome:
    success: bool
    text: str  # one sentence for the user
    seconds: float  # on the world's clock, from the node's first command
    measures: Mapping[str, float] = field(default_factory=dict)


class Episode:
    """Its seed decides it. It begins with the node's first command and ends with an outcome."""

    def __init__(self, host: Host, seed: int) -> None:
        self.host, self.seed = host, seed
        self.has_begun = False
        self.outcome: Outcome | None = None  # once set it stays, though the world goes on publishing


class World(Episode, ABC):
    """An episode of the demo, which brings its own model and files."""

    KIND: ClassVar[str]  # of the node that drives it
    MODEL: ClassVar[Path]  # the built-in one

    @classmethod
    @abstractmethod
    def prepare(cls, folder: Path, model: str) -> dict[str, Any]:
        """Write the files that the node needs into `folder`, and give its parameters."""

    @abstractmethod
    def is_waiting(self) -> bool:
        """Whether the node's next output is overdue. The live clock then crawls, so a slow machine does as well."""

    @abstractmethod
    def picture(self) -> np.ndarray:
        """The world now, for the eye: RGB of `PICTURE_SIZE`."""
