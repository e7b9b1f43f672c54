"""What a checkpoint knows of one robot: its cameras, its state and action keys, and how they are normalised."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tt_policy_nodes.policy.scales import Scale
from tt_policy_nodes.rotations import PoseFormat, compose, offsets_from

DataConfig: TypeAlias = str | Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class StateKey:
    width: int
    low: np.ndarray  # the least and the most in the training data, in its units
    high: np.ndarray
    scale: Scale = field(default=Scale(), kw_only=True, repr=False)


@dataclass(frozen=True, eq=False)
class ActionKey(StateKey):
    relative: bool = False  # the network gives offsets from the newest state; the policy's output is absolute anyway
    pose_format: PoseFormat | None = None  # of an end-effector pose
    reference: str = field(default="", kw_only=True)  # the state key that a relative action starts from

    def absolute(self, offsets: np.ndarray, state: Mapping[str, np.ndarray]) -> np.ndarray:
        if not self.relative:
            return offsets
        now = state[self.reference][-1]
        return now + offsets if self.pose_format is None else compose(now, offsets, self.pose_format)

    def offsets(self, targets: np.ndarray, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `absolute`."""
        if not self.relative:
            return targets
        now = state[self.reference][-1]
        return targets - now if self.pose_format is None else offsets_from(now, targets, self.pose_format)


@dataclass(frozen=True, eq=False)
class Embodiment:
    tag: str
    cameras: tuple[str, ...]
    video_history: tuple[int, ...]  # frames of the training data relative to now, oldest first
    state_history: tuple[int, ...]
    rows: int  # of an action chunk
    state: dict[str, StateKey]
    actions: dict[str, ActionKey]
    slot: int = field(default=0, kw_only=True)  # which of the checkpoint's per-robot layers are this robot's
    ignores_state: bool = field(default=False, kw_only=True)
    camera_sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict, kw_only=True)  # in training, if recorded

    def action_columns(self) -> Iterator[tuple[str, ActionKey, slice]]:
        start = 0
        for name, key in self.actions.items():
            stop = start + key.scale.columns(key.width)
            yield name, key, slice(start, stop)
            start = stop

    def normalize_state(self, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[history, columns]`, not padded."""
        parts = [key.scale.limit(key.scale.normalize(state[name])) for name, key in self.state.items()]
        joined = np.concatenate(parts, axis=1)
        return np.zeros_like(joined) if self.ignores_state else joined

    def decode(
        self, normalized: np.ndarray, state: Mapping[str, np.ndarray], excess: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Absolute actions in the dataset's units. `excess` is added after clipping; real-time chunking needs it."""
        actions = {}
        for name, key, columns in self.action_columns():
            values = key.scale.limit(normalized[: self.rows, columns].astype(float))
            if excess is not None:
                values = values + excess[: self.rows, columns]
            actions[name] = key.absolute(key.scale.unnormalize(values), state)
        return actions
