"""A dataset's rows, drawn from a robot's inputs and commands: what each instant showed, in the dataset's units."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot, State
from tt_policy_nodes.datasets.contents import Contents
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.policy.command_log import CommandLog
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.sources import Frame
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.rotations import POSE_FORMATS, angles_in_range, in_range

_SUFFIXES = {"position": "pos", "velocity": "vel", "effort": "effort"}


@dataclass(frozen=True)
class Sample:
    """A row whose frames are not yet decoded."""

    state: np.ndarray
    action: np.ndarray
    frames: dict[str, Frame]
    intervention: bool


class RowSampler:
    def __init__(
        self,
        robot: Robot,
        embodiment: Embodiment,
        inputs: RobotInputs,
        log: CommandLog,
        continuous_joints: Callable[[], Collection[str]] = tuple,
    ) -> None:
        self._embodiment, self._inputs, self._log, self._continuous_joints = embodiment, inputs, log, continuous_joints
        self._sources = [*inputs.cameras.values(), *inputs.state.values()]
        self.step = SECOND / robot.fps
        # A row waits this long for the robot's next position, and no longer than the inputs' histories last.
        self._ahead = round(min(self.step, max(source.window.max_age for source in self._sources) / 2))
        self._previous: dict[str, np.ndarray] = {}  # the last row's commands
        self.contents = Contents(
            robot.fps,
            {key: _state_names(key, robot.state[key], it.width) for key, it in embodiment.state.items()},
            {group.name: _action_names(group, embodiment.actions[group.name].width) for group in log.groups},
            {key: robot.cameras[key].size for key in embodiment.cameras},
            getattr(embodiment, "language_key", ""),
        )

    def begin(self, earliest: int) -> int | None:
        """The time of an episode's first row, once every camera has reached `earliest`."""
        self._previous = {}
        stamps = [camera.history.newest for camera in self._inputs.cameras.values()]
        time = None if None in stamps else min(stamp or 0 for stamp in stamps)
        return time if time is not None and time >= earliest else None

    def sample(self, time: int, now: int, is_last: bool = False) -> Sample | None:
        """None while something of that instant is still to come. Raises InputError if it never will.

        With `is_last` nothing more will come, so the row does with the commands that are known.
        """
        is_complete = True
        for source in self._sources:
            parts = source.parts().values()
            if any(part.newest is None or part.newest < time - source.window.spacing for part in parts):
                if source.age(now) > source.window.max_age:
                    raise InputError(self._inputs.describe(source, now))
                is_complete = False
            elif not all(part.reaches(time + round(self.step / 2)) for part in parts):
                raise InputError(f"{source.name} has a gap.")
        is_known = now >= time + self._ahead and all(it.known_until >= time for it in self._log.tracks.values())
        if not is_complete or not (is_known or (is_last and time <= now)):
            return None
        frames = {key: camera.at(time) for key, camera in self._inputs.cameras.items()}
        values = {key: source.at(time) for key, source in self._inputs.state.items()}
        if missing := [key for key, it in (*frames.items(), *values.items()) if it is None]:
            raise InputError(f"{missing[0]} has a gap.")
        state = [self._inputs.to_dataset(key, np.array([row]))[0] for key, row in values.items()]
        action = [self._action(group, time) for group in self._log.groups]
        return Sample(np.concatenate([[], *state]), np.concatenate(action), frames, self._log.was_taken_over(time))

    def _action(self, group: Group, time: int) -> np.ndarray:
        command = self._command(group, time)
        is_continuous = np.isin(group.columns, list(self._continuous_joints())) & (group.kind == "joint_positions")
        if group.steps:
            previous, self._previous[group.name] = self._previous.get(group.name, command), command
            command = _step(group.steps.how, previous, command)
            command = np.where(is_continuous, (command + np.pi) % (2 * np.pi) - np.pi, command)
        # As for the state: of a rotation's equal forms, and of a joint's turns, the one that training had.
        trained = self._embodiment.actions[group.name]
        low, high = np.sort(group.action.to_ros(np.array([trained.low, trained.high], float)), axis=0)
        if group.kind == "pose":
            layout = POSE_FORMATS[str(group.action.pose)]
            command = in_range(layout.from_ros(command[None]), layout.rotation or "", low, high)[0]
        elif is_continuous.any():
            command = np.where(is_continuous, angles_in_range(command, low, high), command)
        return group.action.to_dataset(command)

    def _command(self, group: Group, time: int) -> np.ndarray:
        """Where none is known, what the robot did next stands for it."""
        command = self._log.tracks[group.name].at_frame(time)
        if np.isnan(command).any():
            command = np.where(np.isnan(command), self._log.measured(group, time + self._ahead), command)
        if np.isnan(command).any() and not group.is_velocity:
            raise InputError(f"No command of actions.{group.name} has been seen, and no state key measures it.")
        return np.nan_to_num(command)


def _step(how: str, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The inverse of `StepSum.targets`, for one row."""
    if how == "add":
        return end - start
    travel, first, second = end[:3] - start[:3], Rotation.from_quat(start[3:]), Rotation.from_quat(end[3:])
    if how == "tool":
        return np.append(first.inv().apply(travel), (first.inv() * second).as_quat(canonical=True))
    return np.append(travel, (second * first.inv()).as_quat(canonical=True))


def _state_names(key: str, state: State, width: int) -> tuple[str, ...]:
    return _joint_names(state.joints, state.field) if state.joints else _numbered(key, width)


def _action_names(group: Group, width: int) -> tuple[str, ...]:
    if group.has_joints:
        return _joint_names(group.columns, "velocity" if group.is_velocity else "position")
    return _numbered(group.name, width) if group.kind == "pose" else group.columns


def _joint_names(joints: Sequence[str], field: str) -> tuple[str, ...]:
    return tuple(f"{joint}.{_SUFFIXES[field]}" for joint in joints)


def _numbered(key: str, width: int) -> tuple[str, ...]:
    return tuple(f"{key}_{column}" for column in range(width))
