"""An animation of episodes side by side. Each is stretched or hurried to the same length."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tt_policy_nodes.demo.world import World
from tt_policy_nodes.files import written_whole
from tt_policy_nodes.messages.codec import SECOND

_PERIOD = SECOND // 10  # between two shots
_FRAMES, _FRAME_MS, _LAST_FRAME_MS = 80, 100, 1500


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
        # With one palette for all, a frame holds only what has changed.
        palette = Image.fromarray(np.vstack(frames[::8])).quantize(255, Image.Quantize.MAXCOVERAGE)
        first, *others = (
            Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
        )
        with written_whole(path) as partial:
            first.save(
                partial,
                save_all=True,
                append_images=others,
                loop=0,
                duration=[_FRAME_MS] * len(others) + [_LAST_FRAME_MS],
            )
