"""When a chunk's rows are due. The timeline and the ActionChunk message need them evenly spaced."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.rotations import aligned, unit


class RowGrid:
    """The coarsest even spacing that has every row of the checkpoint's chunk on it."""

    def __init__(self, embodiment: Embodiment, fps: float) -> None:
        # A policy that was written for the first release brings an embodiment without the frames.
        self._frames = frames = getattr(embodiment, "action_frames", ()) or tuple(range(embodiment.rows))
        self._stride = stride = math.gcd(*(later - earlier for earlier, later in pairwise(frames))) or 1
        self.rows = (frames[-1] - frames[0]) // stride + 1
        self.rate = fps / stride  # rows in a second
        self.lead = frames[0] / stride  # from the observation to row 0, in rows
        self.is_filled = self.rows > len(frames)  # with rows that the policy does not give

    def describe(self) -> str | None:
        """None for a row at each frame from the observation on."""
        if self._stride == 1 and not self.lead and not self.is_filled:
            return None
        first, last = ((self.lead + row) / self.rate for row in (0, self.rows - 1))
        text = f"The checkpoint's rows are due from {first:.3g} to {last:.3g} s after the observation."
        if self.is_filled:
            text += " They are unevenly spaced, so they are interpolated, and join:=rtc only blends."
        return text

    def filled(self, group: Group, rows: np.ndarray, continuous: np.ndarray | bool = False) -> np.ndarray:
        """The policy's rows, in ROS units, and those between them. `continuous` joints take the short way."""
        if not self.is_filled:
            return rows
        frames = np.arange(self._frames[0], self._frames[-1] + 1, self._stride)
        if group.is_discrete:
            return rows[np.searchsorted(self._frames, frames, "right") - 1]
        rows = aligned(rows, rows[0]) if group.kind == "pose" else np.where(continuous, np.unwrap(rows, axis=0), rows)
        values = np.column_stack([np.interp(frames, self._frames, column) for column in rows.T])
        return np.hstack([values[:, :3], unit(values[:, 3:])]) if group.kind == "pose" else values
