"""A checkpoint's safetensors files, read one tensor at a time so that only what is used takes memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import read_json, refuse_lfs_pointer, subfolders_with
from tt_policy_nodes.policy.folders import WEIGHTS

_FLOATS = ("BF16", "F16", "F32")
_ADVICE = "Check that config.json belongs to these weights."


class TensorSource(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def read(self, name: str, shape: tuple[int, ...], part: int | slice = ..., widen: bool = ...) -> torch.Tensor:
        """A part of the first axis of a tensor that must have this shape: in float32, unless `widen` is false."""


class TensorFiles:
    def __init__(self, folder: Path, adapter: str | None = None, *, prefix: str = "", advice: str = _ADVICE) -> None:
        """A model's weights, or the one file that `adapter` names.

        `prefix` is before every stored name. `advice` ends the errors about a tensor that does not fit.
        """
        self._folder, self._prefix, self._advice = folder, prefix, advice
        self._files: dict[str, tuple[Path, Any]] = {}
        for path in [folder / adapter] if adapter else _shards(folder):
            refuse_lfs_pointer(path)
            try:
                file = safe_open(path, framework="pt")
            except FileNotFoundError:
                raise CheckpointError(f"{path} is missing.") from None
            except (SafetensorError, OSError) as error:
                raise CheckpointError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from None
            names = file.keys()
            if not adapter and (lora := next((name for name in names if "lora_" in name), None)):
                raise CheckpointError(
                    f"{path} holds LoRA tensors, such as {lora}, without their scale. "
                    "Merge them, or save the adapter by itself."
                )
            self._files.update({name.removeprefix(prefix): (path, file) for name in names if name.startswith(prefix)})

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._files[name][1].get_slice(self._prefix + name).get_shape())

    def read(
        self, name: str, shape: tuple[int, ...], part: int | slice = slice(None), widen: bool = True
    ) -> torch.Tensor:
        if name not in self._files:
            raise CheckpointError(f"The weights in {self._folder} lack {self._prefix}{name}. {self._advice}")
        path, file = self._files[name]
        stored = file.get_slice(self._prefix + name)
        if tuple(stored.get_shape()) != shape:
            raise CheckpointError(f"{path}: {name} has shape {stored.get_shape()}, not {list(shape)}. {self._advice}")
        if stored.get_dtype() not in _FLOATS:
            raise CheckpointError(
                f"{path}: {name} is stored as {stored.get_dtype()}. Quantised checkpoints are not supported."
            )
        values: torch.Tensor = stored[part]
        return values.to(torch.float32 if widen else values.dtype, copy=True)  # a copy outlives a rewritten file


def _shards(folder: Path) -> list[Path]:
    single, index = (folder / name for name in WEIGHTS)
    if single.exists():
        return [single]
    if not index.exists():
        raise CheckpointError(f"{single} is missing, and so is {index.name}.{subfolders_with(folder, *WEIGHTS)}")
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise CheckpointError(f"{index} lacks the object weight_map.")
    for name in weight_map.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise CheckpointError(f"{index} names the shard {name!r}, which is not a file in its own folder.")
    return [folder / name for name in sorted(set(weight_map.values()))]
