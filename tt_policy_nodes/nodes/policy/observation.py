"""What the policy is shown of one instant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.images import to_rgb
from tt_policy_nodes.nodes.policy.sources import Frame


class BrokenFrameError(InputError):
    def __init__(self, frame: Frame, cause: InputError) -> None:
        super().__init__(str(cause))
        self.frame = frame


@dataclass(frozen=True)
class Observation:
    time: int
    frames: dict[str, list[Frame]]  # oldest first
    state: dict[str, np.ndarray]  # [steps, width], in the dataset's units

    def video(self) -> dict[str, np.ndarray]:
        """Decodes the frames, which is work for the inference thread."""
        return {key: _pixels(frames) for key, frames in self.frames.items()}


def _pixels(frames: Sequence[Frame]) -> np.ndarray:
    pictures = []
    for frame in frames:
        try:
            pictures.append(to_rgb(frame.message))
        except InputError as error:
            raise BrokenFrameError(frame, error) from error
    return pictures[0][None] if len(pictures) == 1 else np.stack(pictures)  # the usual case needs no copy
