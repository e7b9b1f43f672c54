"""The training statistics of one embodiment, with errors that name what is missing."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.errors import CheckpointError


@dataclass(frozen=True)
class Statistics:
    path: Path
    content: Any
    keys: tuple[str, ...] = ()  # where in the file this is

    def __truediv__(self, key: str) -> Statistics:
        if not isinstance(self.content, dict) or key not in self.content:
            known = ", ".join(self.content) if isinstance(self.content, dict) else "nothing"
            raise CheckpointError(f"{self.path} lacks {'.'.join((*self.keys, key))}. In its place it has: {known}.")
        return Statistics(self.path, self.content[key], (*self.keys, key))

    @property
    def width(self) -> int:
        return int(self._numbers("min").shape[-1])

    def pair(self, first: str, second: str, width: int, rows: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Two statistics of a key, each `[width]`, or `[rows, width]` where they are kept for each action row."""
        pair = []
        for name in (first, second):
            values = self._numbers(name)
            if values.shape[-1] != width or (values.ndim == 2 and len(values) < rows):
                wanted = [width] if values.ndim == 1 else [rows, width]
                raise CheckpointError(f"{self._where(name)} has shape {list(values.shape)}, not {wanted}.")
            pair.append(values if values.ndim == 1 else values[:rows])
        return pair[0], pair[1]

    def _numbers(self, name: str) -> np.ndarray:
        content = (self / name).content
        try:
            values = np.atleast_1d(np.array(content, float))
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if values.ndim > 2 or not values.size or not np.isfinite(values).all():
            raise CheckpointError(f"{self._where(name)} is not a list of finite numbers.")
        return values

    def _where(self, name: str) -> str:
        return f"{self.path}: {'.'.join((*self.keys, name))}"
