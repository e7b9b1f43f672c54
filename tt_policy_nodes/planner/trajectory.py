"""From the model's output to what a vehicle can follow: poses with speeds, stops, slowdowns and the turn signal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner.checkpoint.config import STEP_SECONDS
from tt_policy_nodes.planner.geometry import Pose, arc_lengths, forward_axes

_KEEP = 4  # the turn head's class for "leave the indicators as they are"


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Point i is due (i + 1) * 0.1 s after the odometry's stamp."""

    poses: np.ndarray  # [80, 7] of base_link in the map: x, y, z, qx, qy, qz, qw
    speeds: np.ndarray  # [80]
    accelerations: np.ndarray  # [80]

    def distance_to(self, point: int) -> float:
        """Along the trajectory from its first point, on the ground."""
        return float(arc_lengths(self.poses[: point + 1, :2])[-1])

    def stop(self, speed: float, seconds: float) -> int | None:
        """The first point that is no faster than `speed`, unless the trajectory drives on in under `seconds`."""
        slow = self.speeds <= speed
        first = int(slow.argmax())
        soon = np.round(np.arange(len(slow) - first) * STEP_SECONDS, 9) < seconds
        return first if slow[first] and slow[first:][soon].all() else None

    def slowdown(self, acceleration: float) -> tuple[int, int] | None:
        """The first point with an acceleration below the given one, and the next without, or the last."""
        braking = self.accelerations < acceleration
        first = int(braking.argmax())
        if not braking[first]:
            return None
        return first, len(braking) - 1 if braking[first:].all() else first + int(braking[first:].argmin())


def ego_trajectory(
    prediction: np.ndarray, frame: Pose, window: int = 8, stop_below: float | None = None, shift: float = 0.0
) -> Trajectory:
    """The trajectory for the ego's predicted x, y, cos, sin [80, 4] in `frame`, which lies `shift` ahead of base_link.

    Speeds are means over `window` points. The vehicle stays where its speed first falls through `stop_below`; pass
    None for a vehicle that stands, or a slow start would count as a stop.
    """
    if not 1 <= window < len(prediction):
        raise ConfigError(f"The velocity smoothing window must be from 1 to {len(prediction) - 1}, not {window}.")
    poses = frame.map_poses(prediction)
    steps = np.linalg.norm(np.diff(poses[:, :3], axis=0, prepend=frame.position[None]), axis=1)
    means = np.convolve(steps / STEP_SECONDS, np.ones(window), mode="valid") / window
    speeds = np.concatenate([means, np.full(window - 1, means[-1])])

    if stop_below is not None:
        falling = np.flatnonzero((speeds[:-1] > stop_below) & (speeds[1:] < stop_below))
        if len(falling):
            speeds[falling[0] + 1 :] = 0
            poses[falling[0] + 1 :] = poses[falling[0]]
    if shift:
        poses[:, :3] -= shift * forward_axes(poses[:, 3:])
    return Trajectory(poses, speeds, np.append(np.diff(speeds) / STEP_SECONDS, 0.0))


class TurnSignal:
    """Turns the turn head's logits into commands, holding each decision so that the indicators do not flicker."""

    def __init__(self) -> None:
        self._decision: tuple[int, int] | None = None  # stamp and command

    def command(self, logits: np.ndarray, stamp: int, report: int, keep_offset: float, hold_seconds: float) -> int:
        """0 no command, 1 off, 2 left, 3 right. `report` is what the indicators show now."""
        if self._decision and stamp <= self._decision[0] + round(hold_seconds * 1e9):
            return self._decision[1]
        choice = int(np.argmax(logits + keep_offset * (np.arange(len(logits)) == _KEEP)))
        if choice == _KEEP:
            return report
        self._decision = stamp, choice
        return choice
