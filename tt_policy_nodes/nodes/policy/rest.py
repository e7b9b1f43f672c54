"""Whether the robot has come to rest by the policy's own will."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.straight_way import METRES_PER_RADIAN, gaps
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.nodes.policy.inputs import RobotInputs


class RestWatch:
    """Commands count as well as measurements: a gripper or a base may not be measured, and an arm may lag."""

    def __init__(self, timeline: Timeline, inputs: RobotInputs, tolerance: float) -> None:
        self._timeline, self._inputs, self._tolerance = timeline, inputs, tolerance
        self._anchors: dict[tuple[str, str], np.ndarray] = {}  # where all was at the last motion
        self._has_moved = False  # a policy that hesitates at its start has not come to rest
        self.rested = 0  # nanoseconds

    def look(self, now: int, passed: int) -> None:
        """Call it only while a chunk is played, so that waiting for one is no rest."""
        groups, places = self._timeline.groups, {}
        for name, group in groups.items():
            places[name, "command"] = self._timeline.command(name, now)
            if group.is_placed and (measured := self._inputs.measured(name, now)) is not None:
                places[name, "measured"] = measured
        self._anchors = places | self._anchors
        if any(self._moves(groups[key[0]], place, self._anchors[key]) for key, place in places.items()):
            self._anchors, self._has_moved, self.rested = places, True, 0
        elif self._has_moved:
            self.rested += passed

    def _moves(self, group: Group, place: np.ndarray, anchor: np.ndarray) -> bool:
        limits = self._timeline.limits[group.name]
        gap = np.abs(place) if group.is_velocity else gaps(group, anchor, limits.nearest_turn(place, anchor))
        if group.kind == "pose":
            is_length = np.array([True, False])
        else:
            is_length = limits.sliding | [group.kind == "twist" and "linear" in column for column in group.columns]
        return bool((gap > self._tolerance * np.where(is_length, METRES_PER_RADIAN, 1)).any())
