"""What the node, replay and the commands need of a policy, whatever its kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.policy.chunking import Overlap
from tt_policy_nodes.policy.embodiment import Embodiment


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
        """

    def reset(self, seed: int | None = None) -> None:
        """Forget the previous chunk. A seed also restarts the noise."""

    def check_instruction(self, instruction: str) -> None:
        """Raise `InputError` if `act` would refuse it."""

    def model_images(self, video: Mapping[str, ArrayLike]) -> list[np.ndarray]:
        """The frames as the network gets them: every camera at the oldest time, then at the next."""
