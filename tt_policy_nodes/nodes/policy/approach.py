"""The way to a start pose. It is played as a chunk, so it keeps the limits and is supervised as the policy is."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.control.following import error_limits
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.row_grid import RowGrid
from tt_policy_nodes.control.start_poses import Places, dataset_places, far_from_training, given_places, placeable
from tt_policy_nodes.control.straight_way import gaps, straight_way
from tt_policy_nodes.errors import InputError, PolicyNodesError, choices, in_known_case
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.chunks import ActionChunk
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.parameters import PolicySettings
from tt_policy_nodes.policy.embodiment import Embodiment

_SAG = 0.1  # how far beyond a limit a dataset's pose may be: arms at rest sag against their stops
_ARRIVED = 0.5  # of max_following_error
_SETTLING = SECOND  # that the robot gets to arrive, after its command has
_UNITS = "These are ROS units: radians and metres."


class StartPoses:
    """All are read at load, so that no file is read while the robot moves."""

    def __init__(
        self, host: Host, robot: Robot, embodiment: Embodiment, motion: Motion, inputs: RobotInputs, has_values: bool
    ) -> None:
        self._motion, self._inputs, self._settings = motion, inputs, PolicySettings(host.parameters)
        self._log, self._embodiment = host.log, embodiment
        self._may_move = has_values and not self._settings.dry_run
        self._rate = RowGrid(embodiment, robot.fps).rate
        self._groups = groups = placeable(motion.timeline.groups.values())
        self._given = {name: given_places(name, pose, groups) for name, pose in robot.start_poses.items()}
        self._recorded: dict[str, Places] = {}
        self._problems: dict[str, str] = {}  # a dataset that is away must not stop a replay, or the other tasks
        for name, pose in robot.start_poses.items():
            try:
                self._recorded[name] = dataset_places(pose, robot, embodiment, groups) if pose.dataset else {}
            except PolicyNodesError as error:
                self._problems[name] = f"The start pose '{name}' cannot be used. {error}"
                host.log.warning(self._problems[name])
            else:
                if pose.dataset and (left := [it for it in motion.timeline.groups if not self._places(name, it)]):
                    host.log.warning(f"The start pose '{name}' does not move {', '.join(left)}.")

    def approach(self, name: str, now: int) -> Approach | None:
        """None if no command is ever sent. Raises InputError unless the pose is known and may be reached."""
        name = in_known_case(name, self._given) if name not in self._given else name
        if name not in self._given:
            raise InputError(f"The robot file has no start pose '{name:.80}'. {choices(name[:80], self._given)}")
        if name in self._problems:
            raise InputError(self._problems[name])
        goals = {group.name: self._goal(name, group, now) for group in self._groups}
        return Approach(name, goals, self._motion, self._inputs, self._settings, self._rate) if self._may_move else None

    def _places(self, name: str, group: str) -> bool:
        return any(np.isfinite(places[name].get(group, np.nan)).any() for places in (self._given, self._recorded))

    def _goal(self, name: str, group: Group, now: int) -> np.ndarray:
        given, limits = self._given[name][group.name], self._motion.timeline.limits[group.name]
        goal = np.where(np.isnan(given), self._recorded[name].get(group.name, np.nan), given)
        if (outside := np.maximum(limits.low - goal, goal - limits.high) > _SAG * np.isnan(given)).any():
            column = int(outside.argmax())
            raise InputError(
                f"The start pose '{name}' has {group.columns[column]} at {goal[column]:.4g}, outside its limits of "
                f"{limits.low[column]:.4g} to {limits.high[column]:.4g}. {_UNITS}"
            )
        if far := far_from_training(group, goal, limits, self._embodiment):  # a joint may have no limits to show that
            problem = f"The start pose '{name}' has {far}. {_UNITS}"
            if self._settings.check_state_range:
                raise InputError(problem)
            self._log.warning(problem)
        if np.isnan(goal).any() and not group.is_placed and self._motion.resting_place(group, now) is None:
            raise InputError(f"The start pose '{name}' must give {group.name}, since it is not known where that is.")
        return np.clip(goal, limits.low, limits.high)


class Approach:
    """After a hold it sets off again, from wherever the robot is."""

    def __init__(
        self, name: str, goals: Places, motion: Motion, inputs: RobotInputs, settings: PolicySettings, rate: float
    ) -> None:
        self.name, self._goals, self._rate = name, goals, rate
        self._motion, self._inputs, self._settings = motion, inputs, settings
        self._is_last_part = False
        self._finished: int | None = None  # when the command came to the goal

    def interrupt(self) -> None:
        self._finished = None

    def advance(self, now: int) -> bool:
        """Call it while nothing holds the robot. True once that has arrived. Raises InputError if it cannot."""
        motion = self._motion
        if motion.is_moving:
            if motion.has_run_out(now) and all(output.has_finished for output in motion.outputs.trajectories):
                motion.finish(now)
                self._finished = now if self._is_last_part else None
        elif self._finished is None:
            self._set_off(now)
        elif not motion.is_stopping:
            if (miss := self._miss(now)) and now - self._finished > _SETTLING:
                raise InputError(miss)
            return not miss
        return False

    def _set_off(self, now: int) -> None:
        motion, starts, goals = self._motion, {}, {}
        if motion.is_stopping:
            return
        for name, goal in self._goals.items():
            start, limits = motion.resting_place(motion.timeline.groups[name], now), motion.timeline.limits[name]
            starts[name] = goal if start is None else np.clip(start, limits.low, limits.high)
            goals[name] = np.where(np.isnan(goal), starts[name], goal)
            if np.isnan(goals[name]).any():
                raise InputError(f"There is no fresh measurement of {name} to start from.")
        speed = self._settings.ease_in_speed
        rows, self._is_last_part = straight_way(motion.timeline, starts, goals, speed, self._rate)
        motion.start(ActionChunk(now, "", rows, 0.0), now)

    def _miss(self, now: int) -> str | None:
        for name, goal in () if self._settings.open_loop else self._goals.items():
            group, limits = self._motion.timeline.groups[name], self._motion.timeline.limits[name]
            if not group.is_placed or np.isnan(goal).all():
                continue
            if (measured := self._inputs.measured(name, now)) is None:
                return f"There is no fresh measurement of {name}."
            goal = np.where(np.isnan(goal), measured, goal)
            gap, most = gaps(group, goal, limits.nearest_turn(measured, goal)), _ARRIVED * error_limits(group, limits)
            if (gap > most).any():
                worst = int((gap / most).argmax())
                part = (f"{name}'s position", f"{name}'s rotation") if group.kind == "pose" else group.columns
                return f"{part[worst]} stays {gap[worst]:.3g} from it, which is over half of max_following_error."
        return None
