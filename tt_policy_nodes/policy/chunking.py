"""Real-time chunking: a new chunk starts from the rest of the last one, and may change it only gradually."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.policy.embodiment import Embodiment


@dataclass(frozen=True)
class Overlap:
    elapsed: int  # rows of the previous chunk that lie before this observation's time
    frozen: int  # rows from this observation on that the robot will have passed, and that stay as they were
    rate: float = 6.0  # how quickly the rows after those become free

    def __post_init__(self) -> None:
        if self.elapsed < 0 or self.frozen < 0 or not 0 < self.rate < np.inf:
            raise ConfigError(f"{self} needs row counts of at least 0 and a finite rate above 0.")

    def velocity_weights(self, rows: int) -> np.ndarray:
        """For each of the `rows` that overlap, the share of the sampler's velocity that it gets."""
        frozen = min(self.frozen, rows)
        progress = np.maximum(np.arange(rows) - frozen + 1, 0) / (rows - frozen + 1)
        return np.expm1(-self.rate * progress) / np.expm1(-self.rate)

    freedom = velocity_weights  # its name in the first release


@dataclass(frozen=True)
class Chunk:
    normalized: np.ndarray  # the sampler's result, at full width
    actions: dict[str, np.ndarray]  # absolute, in the dataset's units


def rebased(
    previous: Chunk, elapsed: int, embodiment: Embodiment, state: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The rest of a chunk as the first rows of a new one, and by how much they exceed what training saw.

    A relative action is expressed against the new state and normalised for its new row. Early rows have narrow
    statistics, so that can leave [-1, 1]. The network gets the part within, and the excess is added back afterwards.
    """
    rest = previous.normalized[elapsed : embodiment.rows].astype(float)
    excess = np.zeros_like(rest)
    for name, key, columns in embodiment.action_columns():
        if key.relative:
            offsets = np.zeros((embodiment.rows, key.width))
            offsets[: len(rest)] = key.offsets(previous.actions[name][elapsed:], state)
            normalized = key.scale.normalize(offsets)[: len(rest)]
            rest[:, columns] = key.scale.limit(normalized)
            excess[:, columns] = normalized - rest[:, columns]
    return rest, excess
