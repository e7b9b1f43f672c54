"""Moves the ego onto the previous plan, so that a small tracking error does not shift the next one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.planner.checkpoint.config import STEP_SECONDS
from tt_policy_nodes.planner.geometry import Pose, heading, slerp

_NO_LENGTH = 1e-9  # m^2; a shorter segment counts as its start


@dataclass(frozen=True, eq=False)
class Snap:
    pose: Pose  # at the measured pose's height
    seconds: float  # into the previous plan


@dataclass(frozen=True, eq=False)
class PreviousPlan:
    """As the model gave it: before the forced stop, and before the shift back to base_link."""

    frame: Pose  # from which it was made
    paths: np.ndarray  # [batch, 80, 7] in the map

    def snap(self, measured: Pose, segments: int, max_distance: float, max_degrees: float) -> Snap | None:
        """The nearest pose on the first candidate's first segments, unless it is too far from `measured`."""
        line = np.vstack([[*self.frame.position, *self.frame.quaternion], self.paths[0, :segments]])
        steps, offsets = np.diff(line[:, :2], axis=0), measured.position[:2] - line[:-1, :2]
        squares = (steps * steps).sum(axis=1)
        shares = np.clip((offsets * steps).sum(axis=1) / np.where(squares < _NO_LENGTH, np.inf, squares), 0, 1)
        distances = np.linalg.norm(offsets - shares[:, None] * steps, axis=1)
        at = int(distances.argmin())

        turn = slerp(line[at, 3:], line[at + 1, 3:], shares[at, None])
        pose = Pose.of([*(line[at, :2] + shares[at] * steps[at]), measured.position[2], *turn])
        yaw_error = math.remainder(heading(pose.rotation[:, 0]) - heading(measured.rotation[:, 0]), math.tau)
        if distances[at] > max_distance or abs(math.degrees(yaw_error)) > max_degrees:
            return None
        return Snap(pose, float(at + shares[at]) * STEP_SECONDS)
