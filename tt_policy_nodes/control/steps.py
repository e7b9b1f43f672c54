"""An action whose rows are steps, held against the robot file: what they start from, and how they add up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tt_policy_nodes.control.robot import Action, Robot, State
from tt_policy_nodes.policy.embodiment import Embodiment, StateKey
from tt_policy_nodes.policy.steps import doubt_about_frames, doubt_about_range
from tt_policy_nodes.rotations import POSE_FORMATS

_ADD = "Give 'steps: add' if each row is the whole step from the one before, or 'steps: none' to send them as they are."


class AmbiguousStepsError(ValueError):
    """Its text gives the cause and the remedy."""


@dataclass(frozen=True)
class StepSum:
    how: str  # the robot file's `steps`
    starts: tuple[tuple[str, State, int], ...]  # for each column of a step: a state key, its entry and its column
    spans: np.ndarray  # of those in training, in ROS units

    def targets(self, steps: np.ndarray, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """`steps` and the result are in ROS units, and `state` is the observation's."""
        start = np.array([entry.to_ros(state[key][-1])[column] for key, entry, column in self.starts])
        if self.how == "add":
            return start + steps.cumsum(axis=0)
        pose = POSE_FORMATS[str(self.starts[0][1].pose)].to_ros(start[None])[0]
        position, turn, poses = pose[:3], Rotation.from_quat(pose[3:]), []
        for step in steps:
            if self.how == "tool":
                position, turn = position + turn.apply(step[:3]), turn * Rotation.from_quat(step[3:])
            else:
                position, turn = position + step[:3], Rotation.from_quat(step[3:]) * turn
            poses.append(np.append(position, turn.as_quat()))
        return np.array(poses)


def step_sum(name: str, start_key: str, action: Action, robot: Robot, embodiment: Embodiment) -> StepSum:
    """`action` has its defaults, which are those of the state key `start_key`. Raises AmbiguousStepsError."""
    key, is_pose = embodiment.actions[name], action.kind == "pose"
    places = _places(start_key, action, key.width, robot, embodiment)
    spans = np.array([_span(embodiment.state[at], robot.state[at])[column] for at, column in places])
    entries = [robot.state[at] for at, _ in places]
    if not (action.unit or action.scale) and any((entry.factors != 1).any() for entry in entries):
        raise AmbiguousStepsError("the state that they start from has other units. Give their 'unit' or 'scale'.")
    if is_pose and action.steps not in ("tool", "base"):
        raise AmbiguousStepsError(
            "no checkpoint says in which frame. Give 'steps: tool' or 'steps: base', or 'steps: none' for poses."
        )
    if is_pose and "droid" in str(action.pose):
        raise AmbiguousStepsError("DROID's convention is one for poses. Give the steps' own 'pose', such as xyz_rot6d.")
    if not is_pose and action.steps in ("tool", "base"):
        raise AmbiguousStepsError(f"'steps: {action.steps}' is for poses. Give 'steps: add'.")
    if not action.steps:
        steps = StateKey(key.width, key.low / action.factors, key.high / action.factors)
        doubt = doubt_about_range(steps, StateKey(key.width, 0 * spans, spans))
        doubt = doubt or doubt_about_frames(embodiment.action_frames) or (key.doubt if action.kind == "other" else "")
        if doubt:
            raise AmbiguousStepsError(f"{doubt}. {_ADD}")
    return StepSum(action.steps or "add", tuple((at, robot.state[at], column) for at, column in places), spans)


def _span(trained: StateKey, entry: State) -> np.ndarray:
    return np.abs((trained.high - trained.low) / entry.factors)


def _places(start_key: str, action: Action, width: int, robot: Robot, embodiment: Embodiment) -> list[tuple[str, int]]:
    """The state key and the column at which each column starts."""
    measured = {
        joint: (key, column)
        for key, state in robot.state.items()
        if state.field == "position"
        for column, joint in enumerate(state.joints or ())
    }
    if action.kind == "joint_positions" and action.joints and measured.keys() >= set(action.joints):
        return [measured[joint] for joint in action.joints]
    start = robot.state.get(start_key)
    if start and action.kind == "pose" and start.pose and POSE_FORMATS[start.pose].is_whole:
        return [(start_key, column) for column in range(embodiment.state[start_key].width)]
    fits = start and action.kind != "pose" and (start.array or (start.joints and action.kind == "other"))
    if fits and embodiment.state[start_key].width == width:
        return [(start_key, column) for column in range(width)]
    raise AmbiguousStepsError(
        "no state key measures what they start from. Give the 'joints' of a state key, or 'steps: none' to send them "
        "as they are."
    )
