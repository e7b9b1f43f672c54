"""The ways between a dataset's units and the network's. Statistics are `[width]` or `[action rows, width]`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.rotations import from_matrices, rotation_width, to_matrices


class Scale:
    """Leaves values as they are. Its subclasses are the normalisation modes."""

    def columns(self, width: int) -> int:
        """How many of the network's columns a key of this width takes."""
        return width

    def normalize(self, x: np.ndarray) -> np.ndarray:
        return x

    def unnormalize(self, x: np.ndarray) -> np.ndarray:
        return x

    def limit(self, x: np.ndarray) -> np.ndarray:
        """Normalised values as training saw them."""
        return x


@dataclass(frozen=True)
class Range(Scale):
    """`low` is -1 and `high` is 1."""

    low: np.ndarray
    high: np.ndarray
    flat: np.ndarray  # where the two count as equal, which each release tests in its own way
    clips: bool
    keeps_flat: bool = False  # a flat column passes through, instead of becoming 0

    def normalize(self, x: np.ndarray) -> np.ndarray:
        scaled = 2 * (x - self.low) / np.where(self.flat, 1, self.high - self.low) - 1
        return np.where(self.flat, x if self.keeps_flat else 0, scaled)

    def unnormalize(self, x: np.ndarray) -> np.ndarray:
        return (x + 1) / 2 * (self.high - self.low) + self.low

    def limit(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, -1, 1) if self.clips else x


@dataclass(frozen=True)
class MeanStd(Scale):
    mean: np.ndarray
    std: np.ndarray
    keeps_flat: bool  # a column without spread is unnormalised to itself, instead of to its mean

    def normalize(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.std == 0, x, (x - self.mean) / np.where(self.std == 0, 1, self.std))

    def unnormalize(self, x: np.ndarray) -> np.ndarray:
        return np.where((self.std == 0) & self.keeps_flat, x, x * self.std + self.mean)


class Binary(Scale):
    def normalize(self, x: np.ndarray) -> np.ndarray:
        return (x > 0.5).astype(float)

    unnormalize = normalize


class SinCos(Scale):
    """For states only."""

    def columns(self, width: int) -> int:
        return 2 * width

    def normalize(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([np.sin(x), np.cos(x)], axis=-1)


@dataclass(frozen=True)
class Rotated(Scale):
    """A rotation that the network holds in another form than the dataset."""

    dataset_form: str
    network_form: str

    def columns(self, width: int) -> int:
        return rotation_width(self.network_form) or width

    def normalize(self, x: np.ndarray) -> np.ndarray:
        return from_matrices(to_matrices(x, self.dataset_form), self.network_form)

    def unnormalize(self, x: np.ndarray) -> np.ndarray:
        return from_matrices(to_matrices(x, self.network_form), self.dataset_form)
