"""A `get_action` in any client's layout, checked against the embodiment, and its answer in the same layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.serving.encoding import Form, form_of, read_array, written
from tt_policy_nodes.serving.modalities import language_key

LARGEST_BATCH = 64
_COARSE = "annotation.human.coarse_action"  # which NVIDIA's flat layout reads in the place of `task`


@dataclass(frozen=True)
class Observation:
    video: dict[str, np.ndarray]
    state: dict[str, np.ndarray]
    instruction: str
    seed: int | None
    noise: np.ndarray | None


class Batch:
    """The layouts are N1.5's, and the nested and the flat one of later releases."""

    def __init__(self, data: Any, embodiment: Embodiment) -> None:
        data = _map(data, "data")
        self._is_n15 = "observation" not in data
        given = data if self._is_n15 else _map(data["observation"], "observation")
        self._is_nested = isinstance(given.get("video"), dict) and not form_of(given["video"])
        cameras = {name: self._entry(given, "video", name) for name in embodiment.cameras}
        # A client that gets the other form hands its caller a map in place of an array, with no error.
        self._form: Form = form_of(next(iter(cameras.values()))) or "npy"
        video = {name: read_array(value, f"video.{name}") for name, value in cameras.items()}
        state = {name: _numbers(self._entry(given, "state", name), f"state.{name}") for name in embodiment.state}
        self._has_batch_axis = not self._is_n15 or all(values.ndim > 2 for values in state.values())
        size = self._check_shapes(video, state, embodiment)
        if not self._has_batch_axis:
            video, state = ({name: values[None] for name, values in part.items()} for part in (video, state))

        texts = _texts(*self._language(given, language_key(embodiment)), size)
        options = {} if data.get("options") is None else _map(data["options"], "options")
        seeds, noises = _seeds(options.get("seed"), size), _noises(options.get("noise"), size)
        self.camera_sizes = {name: (clips.shape[3], clips.shape[2]) for name, clips in video.items()}
        self.observations = [
            Observation(_row(video, row), _row(state, row), texts[row], seeds[row], noises[row]) for row in range(size)
        ]

    def reply(self, chunks: Sequence[Mapping[str, np.ndarray]]) -> Any:
        prefix, actions = "" if self._is_nested else "action.", {}
        for name in chunks[0]:
            rows = np.array([chunk[name] for chunk in chunks], np.float32)
            actions[prefix + name] = written(rows if self._has_batch_axis else rows[0], self._form)
        return actions if self._is_n15 else [actions, {}]

    def _entry(self, given: dict[Any, Any], modality: str, name: str) -> Any:
        entries, key = (_map(given.get(modality), modality), name) if self._is_nested else (given, f"{modality}.{name}")
        if key not in entries:
            raise InputError(f"The observation lacks {modality}.{name}. In its place it has: {_listed(entries)}.")
        return entries[key]

    def _language(self, given: dict[Any, Any], wanted: str) -> tuple[str, Any]:
        """The checkpoint's key, or else the only instruction, since not every checkpoint records its key."""
        if self._is_nested:
            entries = _map(given.get("language"), "language")
        else:
            keys = [key for key in given if key in (wanted, "task") or str(key).startswith("annotation.")]
            entries = {key: given[key] for key in keys}
            wanted = _COARSE if wanted == "task" and _COARSE in entries else wanted
        if wanted not in entries and len(entries) != 1:
            raise InputError(
                f"The observation lacks the instruction {wanted}. In its place it has: {_listed(entries)}."
            )
        key = wanted if wanted in entries else next(iter(entries))
        return f"{key!s:.80}", entries[key]

    def _check_shapes(self, video: dict[str, np.ndarray], state: dict[str, np.ndarray], embodiment: Embodiment) -> int:
        """Gives the size of the batch."""
        batch = list(next(iter(video.values())).shape[:1]) if self._has_batch_axis else []
        axes = "batch, " if self._has_batch_axis else ""
        for name, clips in video.items():
            leading = [*batch, frames := len(embodiment.video_history)]
            if clips.dtype != np.uint8 or list(clips.shape[:-3]) != leading or clips.shape[-1] != 3:
                raise InputError(
                    f"video.{name} is {clips.dtype} {list(clips.shape)}. "
                    f"It must be uint8 [{axes}{frames}, height, width, 3]{', with one batch size' if axes else ''}."
                )
        for name, values in state.items():
            wanted = [*batch, len(embodiment.state_history), embodiment.state[name].width]
            if list(values.shape) != wanted:
                raise InputError(f"state.{name} has shape {list(values.shape)}, not {wanted} ({axes}history, width).")
            if not np.isfinite(values).all():
                raise InputError(f"state.{name} holds values that are not finite.")
        if batch and batch[0] > LARGEST_BATCH:
            raise InputError(f"The batch has {batch[0]} observations, over the limit of {LARGEST_BATCH}.")
        return batch[0] if batch else 1


def _row(arrays: Mapping[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
    return {name: values[row] for name, values in arrays.items()}


def _map(value: Any, name: str) -> dict[Any, Any]:
    if not isinstance(value, dict) or form_of(value):
        raise InputError(f"{name} must be a map, not {'an array' if form_of(value) else type(value).__name__}.")
    return value


def _listed(entries: dict[Any, Any]) -> str:
    return ", ".join(f"{key!s:.80}" for key in list(entries)[:32]) or "nothing"


def _numbers(value: Any, name: str) -> np.ndarray:
    """N1.5's server also takes lists."""
    try:
        array = np.array(value, float) if isinstance(value, list) else read_array(value, name)
    except InputError:
        raise
    except (ValueError, TypeError):
        raise InputError(f"{name} is a list, and not an even one of numbers.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not text.")
    return array


def _texts(name: str, value: Any, size: int) -> list[str]:
    """From one text for all, or a list or an array with one for each observation, which may be in a list of one."""
    if form_of(value):
        array = read_array(value, name)
        if array.dtype.kind != "U" or array.size > size:
            raise InputError(f"{name} is {array.dtype} {list(array.shape)}, and must be {size} text(s).")
        if (np.ascontiguousarray(array).view(f"{array.dtype.str[0]}u4") > 0x10FFFF).any():  # tolist does not check
            raise InputError(f"{name} is not valid Unicode.")
        value = array.tolist()
    entries = value if isinstance(value, list) else [value] * size
    texts = [entry[0] if isinstance(entry, list) and len(entry) == 1 else entry for entry in entries]
    if len(texts) != size or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be {size} text(s), one for each observation of the batch.")
    return texts


def _seeds(value: Any, size: int) -> list[int | None]:
    seeds = value if isinstance(value, list) else [value] * size
    if len(seeds) != size or not all(seed is None or (type(seed) is int and seed >= 0) for seed in seeds):
        raise InputError(f"options.seed must be a whole number of 0 or more, or a list of {size}.")
    return seeds


def _noises(value: Any, size: int) -> Sequence[np.ndarray | None]:
    if value is None:
        return [None] * size
    noise = _numbers(value, "options.noise")
    if noise.ndim != 2 and noise.shape[:-2] != (size,):
        raise InputError(
            f"options.noise has shape {list(noise.shape)}, not [rows, columns] or [{size}, rows, columns]."
        )
    return [noise] * size if noise.ndim == 2 else list(noise)
