"""From an observation to a chunk's rows as the node plays and publishes them: in ROS units, absolute and even."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tt_policy_nodes.control.groups import Group, has_steps
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.row_grid import RowGrid
from tt_policy_nodes.policy.chunking import Overlap
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.interface import Policy
from tt_policy_nodes.policy.steps import continued
from tt_policy_nodes.rotations import POSE_FORMATS, aligned, unit

Arrays = Mapping[str, np.ndarray]

_OTHER_FORM = 1.0  # some value of a rotation changes by this or more when it goes over to another of its equal forms


class RowMaker:
    """Only the inference thread calls it."""

    def __init__(
        self, policy: Policy, robot: Robot, groups: Sequence[Group], continuous: Callable[[], Collection[str]]
    ) -> None:
        self._policy, self._robot, self._groups, self._continuous = policy, robot, groups, continuous
        self._grid = RowGrid(policy.embodiment, robot.fps)
        # Steps are added up here, since only the robot file says whether their controller takes positions.
        is_marked = any(map(has_steps, policy.embodiment.actions.values()))
        self._options: dict[str, Any] = {"add_steps": False} if is_marked else {}
        self._previous: tuple[Arrays, Arrays] | None = None  # the last chunk's state and rows

    def make(
        self, video: Arrays, state: Arrays, instruction: str, overlap: Overlap | None, has_values: bool
    ) -> dict[str, np.ndarray]:
        previous, self._previous = self._previous, None
        if previous is None or self._grid.is_filled or self._has_wrapped(previous[0], state):
            overlap = None
        actions = self._policy.act(video, state, instruction, overlap=overlap, **self._options)
        rows = {}
        for group in self._groups if has_values else ():
            values = group.to_ros(actions[group.name])
            if group.steps:
                values = group.steps.targets(values, state)
                if previous and overlap and len(rest := previous[1][group.name][overlap.elapsed :]):
                    values = _continued(group, values, rest, overlap.frozen)
            if self._grid.is_filled:
                values = self._grid.filled(group, values, np.isin(group.columns, list(self._continuous())))
            rows[group.name] = values
        self._previous = state, rows
        return rows

    def _has_wrapped(self, before: Arrays, now: Arrays) -> bool:
        """Rows that go over from one form of a rotation to another would sweep through the whole turn between."""
        continuous = self._continuous()
        for key, entry in self._robot.state.items():
            change = np.abs(now[key][-1] - before[key][-1]) / np.abs(entry.factors)
            if entry.pose and (change[3 * POSE_FORMATS[entry.pose].has_position :] >= _OTHER_FORM).any():
                return True
            if any(change[column] > np.pi and joint in continuous for column, joint in enumerate(entry.joints or ())):
                return True
        return False


def _continued(group: Group, targets: np.ndarray, rest: np.ndarray, frozen: int) -> np.ndarray:
    if group.kind != "pose":
        return continued(targets, rest, frozen)
    poses = continued(aligned(targets, rest[0]), aligned(rest, rest[0]), frozen)
    return np.hstack([poses[:, :3], unit(poses[:, 3:])])


def describe_rows(robot: Robot, embodiment: Embodiment, groups: Sequence[Group]) -> Iterator[str]:
    """What is unusual about this checkpoint's rows, and what is done about it."""
    if timing := RowGrid(embodiment, robot.fps).describe():
        yield timing
    for group in groups:
        if group.steps:
            yield f"actions.{group.name} has steps for rows, which are added up from the measured state."
        elif has_steps(embodiment.actions[group.name]):
            yield f"actions.{group.name} is marked as steps, and its rows go out as they are, as {group.kind}."
