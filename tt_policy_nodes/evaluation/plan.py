"""What an evaluation compares: the checkpoint's keys in the dataset, the rows that count, and the baselines' inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.keys import match_keys
from tt_policy_nodes.datasets.modality import Columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.datasets.rows import Rows
from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.policy import open_checkpoint
from tt_policy_nodes.policy.embodiment import ActionKey, DataConfig, StateKey

_DEFAULT_STRIDE = 16  # NVIDIA's
_UNRELATED = "open the window", "wave goodbye"  # the other instruction, for a dataset that has only one
_NO_INSTRUCTIONS = "", "valid"  # NVIDIA's datasets list the second among their tasks


@dataclass(frozen=True)
class Settings:
    """All that decides an episode's errors, apart from the back end. docs/eval.md explains them."""

    checkpoint: str
    dataset: str
    embodiment: str | None = None
    data_config: DataConfig = None
    cameras: Mapping[str, str] = field(default_factory=dict)
    keys: tuple[str, ...] = ()  # of the actions; all if empty
    steps: int | None = None
    stride: int | None = None
    seed: int = 0
    baselines: bool = True  # those that call the model. Staying still costs nothing
    other_instruction: str | None = None
    loading: Mapping[str, Any] = field(default_factory=dict)  # more keywords of `Checkpoint.load`


class Plan:
    """It reads descriptions alone, so a mistake shows before the weights load."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.dataset = settings, Dataset(settings.dataset)
        self.checkpoint = open_checkpoint(settings.checkpoint)
        tag = settings.embodiment or self.checkpoint.default_tag
        self.embodiment = robot = self.checkpoint.embodiment(tag, settings.data_config)
        self.keys = match_keys(self.dataset, robot, settings.cameras)
        self.camera_sizes = {key: self.dataset.cameras[name].size[::-1] for key, name in self.keys.cameras.items()}

        for name in settings.keys:
            if name not in robot.actions:
                raise ConfigError(f"'{robot.tag}' has no action key '{name}'. {choices(name, robot.actions)}")
        self.actions = {name: key for name, key in robot.actions.items() if name in (settings.keys or robot.actions)}
        ends = accumulate(key.width for key in self.actions.values())
        # Of each key, once all lie side by side.
        self.columns = {
            name: slice(end - key.width, end) for (name, key), end in zip(self.actions.items(), ends, strict=True)
        }
        self.joints = {name: self._joint_names(name) for name in self.actions}
        self._positions = {name: self._position_of(name) for name, key in self.actions.items() if not key.steps}

        self.frames = np.array(robot.action_frames or range(robot.rows))  # at which a chunk's rows are due
        first = int(self.frames[self.frames >= 0][0])
        span = int(self.frames[-1]) - first + 1
        self.stride = min(_DEFAULT_STRIDE, span) if settings.stride is None else settings.stride
        if not 1 <= self.stride <= span:
            raise ConfigError(f"The stride must be from 1 to {span}, the frames of a chunk, not {self.stride}.")
        self.is_played = (self.frames >= first) & (self.frames < first + self.stride)  # before the next call
        if settings.seed < 0 or (settings.steps is not None and settings.steps < 1):
            raise ConfigError("The seed must not be negative, and the steps must be at least 1.")

    def length(self, episode: int) -> int:
        """The rows of it that are compared."""
        length = self.dataset.episode(episode).length
        return min(length, self.settings.steps or length)

    def call_rows(self, episode: int) -> range:
        """The rows at which the policy is called."""
        return range(0, self.length(episode), self.stride)

    def truth(self, rows: Rows) -> np.ndarray:
        return np.hstack([rows.cut(self.keys.actions[name]) for name in self.actions])

    def still(self, rows: Rows) -> np.ndarray:
        """At each row, the command that would keep the robot where it is."""

        def of_key(name: str) -> np.ndarray:
            actions = rows.cut(self.keys.actions[name])
            if self.actions[name].steps:
                return np.zeros_like(actions)
            position = self._positions[name]
            return rows.cut(position) if position else np.vstack([actions[:1], actions[:-1]])

        return np.hstack([of_key(name) for name in self.actions])

    def other_instruction(self, own: str, random: np.random.Generator) -> str:
        if self.settings.other_instruction is not None:
            return self.settings.other_instruction
        if others := [text for words, text in self._instructions.items() if words != _words(own)]:
            return others[random.integers(len(others))]
        return next(text for text in _UNRELATED if text != _words(own))

    def notes(self) -> Iterator[str]:
        """What a reader of the numbers must know."""
        yield from self.keys.notes
        for key, size in self.camera_sizes.items():
            if (trained := tuple(self.embodiment.camera_sizes.get(key, size))) != size:
                yield f"Camera '{key}' is {size[0]}x{size[1]}, and was {trained[0]}x{trained[1]} in training."
        for name, position in self._positions.items():
            action = self.actions[name]
            state = self.embodiment.state.get(action.reference or name)
            if position is None:
                yield f"No state belongs to the action '{name}', so staying still repeats its last recorded command."
            elif state and state.width == action.width and not action.relative and _overlap(action, state) < 0.5:
                yield (
                    f"The action '{name}' has another range than its state. If it is a step or a speed, "
                    "then staying still, which commands the state, is too easy to beat."
                )
        if self.settings.baselines and self.settings.other_instruction is None and len(self._instructions) < 2:
            yield "The dataset has one instruction, so the other is an unrelated one. A model may ignore both."

    @cached_property
    def _instructions(self) -> dict[str, str]:
        """By their words, since a model may not be shown case and punctuation."""
        found = {_words(text): text for text in self.dataset.tasks.values()}
        return {words: text for words, text in found.items() if words not in _NO_INSTRUCTIONS}

    def _joint_names(self, key: str) -> list[str]:
        names, width = self.dataset.names(self.keys.actions[key]) or (), self.actions[key].width
        return list(names) if len(set(names)) == width else [f"{key}[{number}]" for number in range(width)]

    def _position_of(self, name: str) -> Columns | None:
        """The state that an action commands: by its key, its columns' names, or its place in LeRobot's vectors."""
        action = self.keys.actions[name]
        if (state := self.keys.state.get(self.actions[name].reference or name)) and state.width == action.width:
            return state
        if (vector := self.dataset.features.get(layout.STATE)) is None:
            return None
        if (wanted := self.dataset.names(action)) and (names := vector.names):
            starts = [start for start in range(len(names)) if names[start : start + action.width] == wanted]
            if len(starts) == 1:
                return Columns(layout.STATE, starts[0], starts[0] + action.width)
        if self.embodiment.is_vector and vector.width == self.dataset.features[action.feature].width:
            return Columns(layout.STATE, action.start, action.end)
        return None


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def _overlap(action: ActionKey, state: StateKey) -> float:
    """The share of the two ranges that they have in common."""
    common = np.maximum(np.minimum(action.high, state.high) - np.maximum(action.low, state.low), 0).sum()
    whole = (np.maximum(action.high, state.high) - np.minimum(action.low, state.low)).sum()
    return float(common / whole) if whole else 1.0
