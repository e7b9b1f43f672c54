"""Actions that are steps from one row to the next, and the targets that they add up to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tt_policy_nodes.policy.embodiment import ActionKey, StateKey

_LONGEST_STEP = 1 / 3  # of the state's range. Positions that are marked as steps reach half of it or more


def as_steps(key: ActionKey, state: Mapping[str, StateKey], frames: Sequence[int], of_tool: bool) -> ActionKey:
    """A key that the checkpoint marks as steps. `state` has the keys that steps could start from."""
    start = state.get(key.reference)
    if start is None or start.width != key.width:
        doubt = f"there is no state key {key.reference} of width {key.width} to start from"
    else:
        doubt = doubt_about_range(key, start) or doubt_about_frames(frames)
    if of_tool and not doubt:
        doubt = "they may be in the frame of the tool or in that of the base"
    return replace(key, steps=True, doubt=doubt)


def doubt_about_range(steps: StateKey, state: StateKey) -> str:
    """NVIDIA's code never acts on the mark, so a wrong one does no harm there."""
    longest, widest = float(np.abs([steps.low, steps.high]).max()), float((state.high - state.low).max())
    if longest <= _LONGEST_STEP * widest:
        return ""
    return f"they reach {longest:.3g} where the state spans {widest:.3g}, like positions or values in other units"


def doubt_about_frames(frames: Sequence[int]) -> str:
    if list(frames) == list(range(len(frames))):
        return ""
    return "the rows are not the frames 0, 1, 2 and so on, so the steps of other frames may be missing"


def continued(targets: np.ndarray, rest: np.ndarray, frozen: int) -> np.ndarray:
    """`targets` that begin as the `rest` of the previous chunk, and lose their offset to it evenly after `frozen` rows.

    A robot trails its command, so sums from the measured state lie behind the targets that are being played.
    """
    frozen = min(frozen, len(rest))
    share = np.maximum(np.arange(len(rest)) - frozen + 1, 0)[:, None] / (len(rest) - frozen + 1)
    return np.concatenate([rest + share * (targets[: len(rest)] - rest), targets[len(rest) :]])
