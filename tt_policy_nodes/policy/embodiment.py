"""What a checkpoint knows of one robot: its cameras, its state and action keys, and how they are normalised."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from tt_policy_nodes.policy.scales import Rotated, Scale
from tt_policy_nodes.rotations import PoseFormat, compose, in_range, offsets_from

DataConfig: TypeAlias = str | Mapping[str, Any] | None

_MOST_RADIANS = 3 * math.pi  # angles that go beyond this in training may be degrees


@dataclass(frozen=True, eq=False)
class StateKey:
    width: int
    low: np.ndarray  # the least and the most in the training data, in its units
    high: np.ndarray
    scale: Scale = field(default=Scale(), kw_only=True, repr=False)
    rotation: str | None = field(default=None, kw_only=True)  # the form of its last columns, if the checkpoint tells
    has_range: bool = field(default=True, kw_only=True)  # else `low` and `high` only stand in for what is not recorded

    def as_trained(self, values: np.ndarray) -> np.ndarray:
        """`values`, with each rotation in that of its equal forms which the training data has."""
        if self.rotation is None or np.abs([self.low[-3:], self.high[-3:]]).max() > _MOST_RADIANS:
            return values
        return in_range(values, self.rotation, self.low, self.high)


@dataclass(frozen=True, eq=False)
class ActionKey(StateKey):
    relative: bool = False  # the network gives offsets from the newest state; the policy's output is absolute anyway
    pose_format: PoseFormat | None = None  # of an end-effector pose
    reference: str = field(default="", kw_only=True)  # the state key that a relative action, or steps, start from
    steps: bool = field(default=False, kw_only=True)  # the checkpoint marks each row as a step from the one before
    doubt: str = field(default="", kw_only=True)  # why the checkpoint does not show what those steps add up to

    @property
    def is_summed(self) -> bool:
        return self.steps and not self.doubt

    def absolute(self, offsets: np.ndarray, state: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.is_summed:
            return state[self.reference][-1] + offsets.cumsum(axis=0)
        if not self.relative:
            return offsets
        now = state[self.reference][-1]
        return now + offsets if self.pose_format is None else self.as_trained(compose(now, offsets, self.pose_format))

    def offsets(self, targets: np.ndarray, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `absolute`."""
        if self.is_summed:
            return np.diff(targets, axis=0, prepend=state[self.reference][-1:])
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
    # The frame of the training data, relative to now, at which each action row is due. Empty for 0, 1, 2 and so on.
    action_frames: tuple[int, ...] = field(default=(), kw_only=True)
    language_key: str = field(default="", kw_only=True)  # the instruction's name in training, if recorded
    # Its keys, end to end, are a LeRobot dataset's `observation.state` and `action`. A robot file may cut them.
    is_vector: bool = field(default=False, kw_only=True)
    is_flat: bool = field(default=False, kw_only=True)  # each vector is one key, whose name says nothing of the robot

    @property
    def has_even_rows(self) -> bool:
        return len({later - earlier for earlier, later in pairwise(self.action_frames)}) <= 1

    def action_columns(self) -> Iterator[tuple[str, ActionKey, slice]]:
        start = 0
        for name, key in self.actions.items():
            stop = start + key.scale.columns(key.width)
            yield name, key, slice(start, stop)
            start = stop

    def normalize_state(self, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[history, columns]`, not padded."""
        parts = [key.scale.limit(key.scale.normalize(key.as_trained(state[name]))) for name, key in self.state.items()]
        joined = np.concatenate(parts, axis=1)
        return np.zeros_like(joined) if self.ignores_state else joined

    def decode(
        self,
        normalized: np.ndarray,
        state: Mapping[str, np.ndarray],
        excess: np.ndarray | None = None,
        add_steps: bool = True,
    ) -> dict[str, np.ndarray]:
        """Absolute actions in the dataset's units. `excess` is added after clipping; real-time chunking needs it."""
        actions = {}
        for name, key, columns in self.action_columns():
            values = key.scale.limit(normalized[: self.rows, columns].astype(float))
            if excess is not None:
                values = values + excess[: self.rows, columns]
            values = key.scale.unnormalize(values)
            if isinstance(key.scale, Rotated):
                values = key.as_trained(values)
            actions[name] = key.absolute(values, state) if add_steps or not key.steps else values
        return actions
