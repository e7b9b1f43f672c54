"""Pictures as an animation."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tt_policy_nodes.files import written_whole

_LAST_FRAME_MS = 1500


def write_gif(path: Path, frames: Sequence[np.ndarray], frame_ms: int) -> None:
    # With one palette for all, a frame holds only what has changed.
    sample = np.vstack([*frames[:: max(len(frames) // 10, 1)], frames[-1]])
    palette = Image.fromarray(sample).quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *others = (Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    with written_whole(path) as partial:
        durations = [frame_ms] * len(others) + [_LAST_FRAME_MS]
        first.save(partial, save_all=True, append_images=others, loop=0, duration=durations if others else 0)
