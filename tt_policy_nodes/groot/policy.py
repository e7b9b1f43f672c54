"""`GrootPolicy`: frames, state and an instruction in, an action chunk out."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import CheckpointError, ConfigError, InputError, choices
from tt_policy_nodes.groot.checkpoint.config import checkpoint_folders, token_grid
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.inputs.images import ImagePipeline
from tt_policy_nodes.groot.inputs.prompt import PromptForm
from tt_policy_nodes.groot.inputs.resizing import Resizer
from tt_policy_nodes.groot.inputs.tokenizer import find_tokenizer
from tt_policy_nodes.policy.chunking import Chunk, Overlap, rebased
from tt_policy_nodes.policy.embodiment import DataConfig, Embodiment
from tt_policy_nodes.policy.steps import continued

NAME = "groot"
DEFAULT_INSTRUCTION_TOKENS, MOST_INSTRUCTION_TOKENS = 64, 1024
CAMERA_EDGES = range(16, 8193)  # pixels
LONGEST_ASPECT = 8
_MOST_KEPT_FRAMES = 128  # resized ones of each camera
_READ_BY_DEVICE = ("*config.json", "*model*.safetensors*")

log = logging.getLogger(__name__)


class GrootPolicy:
    """Make one with `load`."""

    def __init__(
        self,
        device: Device,
        network: Any,
        embodiment: Embodiment,
        camera_sizes: Mapping[str, tuple[int, int]],
        pipeline: ImagePipeline,
        prompt: PromptForm,
        seed: int | None,
        frame_copies: int = 1,
    ) -> None:
        self.embodiment, self.camera_sizes, self._frame_copies = embodiment, camera_sizes, frame_copies
        self._device, self._network, self._prompt = device, network, prompt
        # A frame comes back at the end of the history's span, and each call meanwhile also touches an old one.
        span = embodiment.video_history[-1] - embodiment.video_history[0] + 1
        self._resize = Resizer(pipeline, min(2 * span, _MOST_KEPT_FRAMES) * len(camera_sizes))
        self._last_tokens: tuple[str, tuple[int, ...]] | None = None
        self._facts = device.facts(NAME, network)
        self._random = np.random.default_rng(seed)
        self._previous: Chunk | None = None
        self._sums: dict[str, np.ndarray] = {}  # of the previous chunk's steps
        self._acting = threading.Lock()

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        device: Device,
        embodiment: str | None = None,
        camera_sizes: Mapping[str, Sequence[int]] | None = None,
        *,
        data_config: DataConfig = None,
        tokenizer: str | os.PathLike[str] | None = None,
        max_instruction_tokens: int | None = None,
        letterbox: bool | None = None,
        seed: int | None = None,
        replaces: GrootPolicy | None = None,
    ) -> GrootPolicy:
        """Load NVIDIA's N1.5, N1.6 or N1.7, a LoRA adapter of one, or LeRobot's checkpoint, from a folder or hub name.

        `camera_sizes` gives each camera's width and height. `data_config` is N1.5's, by name or spelled out.
        `tokenizer` is a folder or hub name with Qwen's. `letterbox` overrides the checkpoint on padding frames square.
        `seed` fixes the noise of successive calls. `replaces` is the policy that the device holds now.
        """
        budget = DEFAULT_INSTRUCTION_TOKENS if max_instruction_tokens is None else max_instruction_tokens
        if not 1 <= budget <= MOST_INSTRUCTION_TOKENS:
            raise ConfigError(f"max_instruction_tokens must be from 1 to {MOST_INSTRUCTION_TOKENS}, not {budget}.")
        description = Description(folder)
        config, robots, robot = description.config, description.robots, description.embodiment(embodiment, data_config)
        sizes = _checked_sizes(robot, camera_sizes or {})
        pipeline = ImagePipeline(config.version, robots.images, letterbox)
        blanks = [pipeline(np.zeros((height, width, 3), np.uint8)) for width, height in sizes.values()]
        frames = len(robot.video_history) * robots.frame_copies
        image_sizes = [(blank.shape[0], blank.shape[1]) for blank in blanks] * frames
        image_tokens = [rows * columns for rows, columns in (token_grid(config, size) for size in image_sizes)]
        weights = checkpoint_folders(folder, weights=True)
        folders = {name: path.resolve() for name, path in (("source", weights.own), ("base", weights.base)) if path}
        words = find_tokenizer(tokenizer, description.tokenizer_folder, config)
        prompt = PromptForm(config, words, image_tokens, robots.formalize_language, budget, description.worded)
        log.info(
            "Reading GR00T %s from %s for '%s', with the tokenizer of %s and letterboxing %s",
            *(config.version, description.folder, robot.tag, words.folder, "on" if pipeline.letterbox else "off"),
        )
        if weights.base:
            log.info("It is a LoRA adapter, and is merged into %s.", weights.base)
        for name, key in robot.actions.items():
            if key.doubt:
                log.warning("The action %s is marked as steps, and act() does not add them up: %s.", name, key.doubt)
        settings = {
            **{name: str(path) for name, path in folders.items()},
            "embodiment": {name: getattr(robot, name) for name in ("tag", "state_history", "rows", "slot")},
            "image_sizes": image_sizes,
            "most_text_tokens": prompt.most_text_tokens,
        }
        files = [file for path in folders.values() for pattern in _READ_BY_DEVICE for file in path.glob(pattern)]
        network = device.attach(NAME, settings, files, replaces and replaces._network)
        return cls(device, network, robot, sizes, pipeline, prompt, seed, robots.frame_copies)

    def act(
        self,
        video: Mapping[str, ArrayLike],
        state: Mapping[str, ArrayLike],
        instruction: str,
        noise: ArrayLike | None = None,
        overlap: Overlap | None = None,
        *,
        add_steps: bool = True,
    ) -> dict[str, np.ndarray]:
        """Each action key as `[rows, width]`, absolute and in the dataset's units.

        `video[key]` is RGB uint8 `[history, height, width, 3]` and `state[key]` is `[history, width]`, oldest first.
        `noise` is the sampler's start. With `overlap`, the chunk continues the one that the last call returned.
        Keys that the checkpoint marks as steps are added up from the state, unless they have a `doubt` or `add_steps`
        is false.
        """
        ids, images, raw = self._token_ids(instruction), self.model_images(video), self._checked_state(state)
        robot = self.embodiment
        if overlap is not None and not robot.has_even_rows:
            raise ConfigError(f"Rows at the frames {list(robot.action_frames)} are uneven, so chunks cannot overlap.")
        with self._acting:
            start = self._start(noise)
            weights, excess, kept = np.ones(len(start)), np.zeros(start.shape), {}
            if overlap is not None and (previous := self._previous) is not None and overlap.elapsed < robot.rows:
                rows = robot.rows - overlap.elapsed
                start[:rows], beyond = rebased(previous, overlap.elapsed, robot, raw)
                weights[:rows] = overlap.velocity_weights(rows)
                excess[:rows] = beyond * (1 - weights[:rows, None])
                kept = {name: values[overlap.elapsed :][: overlap.frozen] for name, values in previous.actions.items()}
            self._previous = None
            observation = {"ids": ids, "images": images, "state": robot.normalize_state(raw)}
            request = {**observation, "start": start, "velocity_weights": weights}
            normalized = self._device.infer(NAME, self._network, request)["actions"]
            if not np.isfinite(normalized).all():  # before clipping turns an infinity into a full-range move
                raise InputError("GR00T gave values that are not finite. Check the weights and the scale of the state.")
            actions = robot.decode(normalized, raw, excess, add_steps=False)
            for name, frozen in kept.items():  # exactly, also where a row's statistics have no spread to express them
                actions[name][: len(frozen)] = frozen
            self._previous = Chunk(normalized, actions)
            sums = self._add_steps(actions, raw, overlap if kept else None)
            return {
                name: values.astype(np.float32) for name, values in (actions | sums if add_steps else actions).items()
            }

    def reset(self, seed: int | None = None) -> None:
        """Forget the previous chunk, so that the next one does not continue it. A seed also restarts the noise."""
        self._previous = None
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def check_instruction(self, instruction: str) -> None:
        """Raise `InputError` if `act` would refuse it."""
        self._token_ids(instruction)

    def model_images(self, video: Mapping[str, ArrayLike]) -> list[np.ndarray]:
        """The frames as the network gets them: every camera at the oldest time, then at the next."""
        history, clips = len(self.embodiment.video_history), []
        for name, (width, height) in self.camera_sizes.items():
            clip = np.asarray(_entry(video, name, "video"))
            if clip.dtype != np.uint8 or clip.shape != (history, height, width, 3):
                raise InputError(
                    f"video['{name}'] is {clip.dtype} {list(clip.shape)}, and the policy was loaded for "
                    f"uint8 {[history, height, width, 3]} (frames, height, width, RGB)."
                )
            clips.append(clip)
        frames = [np.ascontiguousarray(clip[time]) for time in range(history) for clip in clips]
        return self._resize(frames * self._frame_copies)

    def _add_steps(
        self, actions: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], overlap: Overlap | None
    ) -> dict[str, np.ndarray]:
        for name, key in self.embodiment.actions.items():
            if key.is_summed:
                sums = key.absolute(actions[name], state)
                if overlap:
                    sums = continued(sums, self._sums[name][overlap.elapsed :], overlap.frozen)
                self._sums[name] = sums
        return self._sums

    def _token_ids(self, instruction: str) -> tuple[int, ...]:
        if isinstance(instruction, str) and (last := self._last_tokens) and last[0] == instruction:
            return last[1]
        ids = tuple(self._prompt(instruction))
        if max(ids) >= self._facts["vocabulary"]:
            raise CheckpointError(f"The tokenizer gives the id {max(ids)}, which the checkpoint's vocabulary lacks.")
        self._last_tokens = instruction, ids
        return ids

    def _checked_state(self, state: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        history = len(self.embodiment.state_history)
        return {
            name: _numbers(_entry(state, name, "state"), f"state['{name}']", (history, key.width))
            for name, key in self.embodiment.state.items()
        }

    def _start(self, noise: ArrayLike | None) -> np.ndarray:
        shape = tuple(self._facts["noise_shape"])
        return self._random.standard_normal(shape) if noise is None else _numbers(noise, "noise", shape)


def _entry(values: Mapping[str, ArrayLike], name: str, what: str) -> ArrayLike:
    if name not in values:
        raise InputError(f"{what} lacks the key '{name}'. It has: {', '.join(values) or 'none'}.")
    return values[name]


def _numbers(values: ArrayLike, what: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array of numbers: {error}") from None
    if array.shape != shape:
        raise InputError(f"{what} has shape {list(array.shape)}, and the checkpoint takes {list(shape)}.")
    if not np.isfinite(array).all():
        raise InputError(f"{what} holds values that are not finite.")
    return array


def _checked_sizes(embodiment: Embodiment, given: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, int]]:
    """In the model's order. Where the checkpoint records a camera's size, that is the default."""
    for name in given:
        if name not in embodiment.cameras:
            raise ConfigError(f"'{embodiment.tag}' has no camera '{name}'. {choices(name, embodiment.cameras)}")
    sizes = {}
    for name in embodiment.cameras:
        size = given.get(name, embodiment.camera_sizes.get(name))
        if size is None:
            raise ConfigError(
                f"The size of camera '{name}' is missing. '{embodiment.tag}' needs {', '.join(embodiment.cameras)}."
            )
        if len(size) != 2 or not all(side in CAMERA_EDGES for side in size) or max(size) > LONGEST_ASPECT * min(size):
            raise ConfigError(
                f"The size of camera '{name}' is {list(size)}. "
                f"It must be a width and a height from {CAMERA_EDGES[0]} to "
                f"{CAMERA_EDGES[-1]} pixels, one at most {LONGEST_ASPECT} times the other."
            )
        sizes[name] = int(size[0]), int(size[1])
    return sizes
