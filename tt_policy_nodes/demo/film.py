"""An animation of episodes side by side. Each is stretched or hurried to the same length."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tt_policy_nodes.demo.world import World
from tt_policy_nodes.driving.film import write_gif
from tt_policy_nodes.messages.codec import SECOND

_PERIOD = SECOND // 10  # between two shots
_FRAMES, _FRAME_MS = 80, 100


class Film:
    def __init__(self, worlds: Sequence[World]) -> None:
        self._shots: dict[World, list[np.ndarray]] = {world: [] for world in worlds}
        self._due = dict.fromkeys(worlds, 0)

    def shoot(self) -> None:
        for world, shots in self._shots.items():
            if world.has_begun and not world.outcome and world.host.now() >= self._due[world]:
                self._due[world] = world.host.now() + _PERIOD
                shots.append(world.picture())

    def save(self, path: Path) -> None:
        reels = [shots or [world.picture()] for world, shots in self._shots.items()]
        frames = [
            np.hstack([shots[round(share * (len(shots) - 1))] for shots in reels])
            for share in np.linspace(0, 1, _FRAMES)
        ]
        write_gif(path, frames, _FRAME_MS)
