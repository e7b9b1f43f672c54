"""The frames of the training data at which a chunk's rows are due, which NVIDIA calls an action's `delta_indices`."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field


def _playable(frames: tuple[int, ...]) -> tuple[int, ...]:
    if any(later <= earlier for earlier, later in pairwise(frames)) or frames[-1] < 0:
        raise ValueError("the frames of an action must rise, and may not all be past")
    return frames


ActionFrames: TypeAlias = Annotated[
    tuple[Annotated[int, Field(ge=-1024, le=4096)], ...],
    Field(min_length=1, max_length=1024),
    AfterValidator(_playable),
]
