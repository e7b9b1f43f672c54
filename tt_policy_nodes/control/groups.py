"""A robot file checked against a checkpoint's embodiment, and the action groups that follow from the two."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from tt_policy_nodes.control.cuts import cut_embodiment
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.moveit_limits import MoveItLimits
from tt_policy_nodes.control.robot import Action, Kind, Robot, State
from tt_policy_nodes.control.steps import AmbiguousStepsError, StepSum, step_sum
from tt_policy_nodes.errors import ConfigError, InputError, choices
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment
from tt_policy_nodes.rotations import POSE_COLUMNS, POSE_FORMATS

_CARRIES: dict[str, tuple[Kind, ...]] = {
    "trajectory_topic": ("joint_positions",),
    "command_topic": ("joint_positions", "joint_velocities", "other"),
    "pose_topic": ("pose",),
    "twist_topic": ("twist",),
    "gripper_action": ("joint_positions",),
}
_DESCRIBED_BY = {"joint_positions": "joints", "joint_velocities": "joints", "pose": "pose", "twist": "twist"}


@dataclass(frozen=True)
class Group:
    """One action key, with every default filled in."""

    name: str
    kind: Kind
    columns: tuple[str, ...]  # in ROS units
    action: Action
    limits: Limits  # the robot file's; a URDF narrows them
    steps: StepSum | None = None  # if the policy's rows are steps, and the group's are their sums

    @property
    def is_velocity(self) -> bool:
        return self.kind in ("joint_velocities", "twist")

    @property
    def has_joints(self) -> bool:
        return self.kind in ("joint_positions", "joint_velocities")

    @property
    def is_discrete(self) -> bool:
        return self.action.discrete or self.action.gripper_action is not None

    @property
    def is_placed(self) -> bool:
        """Its commands are places that the robot is measured against."""
        return self.kind in ("joint_positions", "pose") and not self.action.gripper_action

    def value_limits(self, limits: Limits) -> Limits:
        """The limits of the commanded value itself. A velocity's are those of the next derivative."""
        if not self.is_velocity:
            return limits
        low, high = -limits.speed, limits.speed
        if self.kind == "twist":
            low, high = np.maximum(limits.low, low), np.minimum(limits.high, high)
        return Limits(low, high, limits.acceleration, limits.jerk)

    def to_ros(self, rows: np.ndarray) -> np.ndarray:
        """The policy's rows in ROS units. Raises InputError unless all are finite, so no limit ever meets infinity."""
        with np.errstate(over="ignore"):
            values = self.action.to_ros(np.asarray(rows, np.float64))
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise InputError(f"The action '{self.name}' is not finite: {values[row, column]} in row {row}.")
        if self.kind != "pose":
            return values
        try:
            return POSE_FORMATS[str(self.action.pose)].to_ros(values)
        except ValueError as error:
            raise InputError(f"The action '{self.name}' holds no valid rotation. {error}") from error


def action_groups(robot: Robot, embodiment: Embodiment) -> tuple[Group, ...]:
    """Every action key of the checkpoint, in its order. Raises ConfigError where the robot file does not fit it.

    Keys that the robot file cuts are given as their parts, as `cut_embodiment` has them.
    """
    embodiment = cut_embodiment(robot, embodiment)
    _check_keys("cameras", robot.cameras, embodiment.cameras, embodiment.tag)
    _check_keys("state", robot.state, embodiment.state, embodiment.tag)
    _check_keys("actions", robot.actions, embodiment.actions, embodiment.tag, all_needed=False)
    for key, state in robot.state.items():
        _check_widths(f"state.{key}", state, embodiment.state[key].width)
    groups = tuple(_group_of(key, robot, embodiment) for key in embodiment.actions)
    _check_routes(groups)
    return _with_moveit_limits(groups, MoveItLimits(robot.joint_limits)) if robot.joint_limits else groups


def by_route(robot: Robot, groups: Iterable[Group]) -> dict[tuple[str, str], list[Group]]:
    """The groups that share each topic, in the robot file's order, which is that of a forward controller's joints."""
    named = {group.name: group for group in groups}
    routes = defaultdict(list)
    for key, action in robot.actions.items():
        if action.route:
            routes[action.route].append(named[key])
    return dict(routes)


def _with_moveit_limits(groups: tuple[Group, ...], file: MoveItLimits) -> tuple[Group, ...]:
    joints = [joint for group in groups if group.has_joints for joint in group.columns]
    if not any(joint in file for joint in joints):
        _refuse("joint_limits", f"names {file.path}, which has none of the joints {', '.join(joints)}.")

    def narrowed(group: Group) -> Group:
        limits = file.of(group.columns)
        if group.is_discrete:
            limits = Limits(limits.low, limits.high, limits.speed)
        return replace(group, limits=group.limits.within(limits, group.columns, str(file.path)))

    return tuple(narrowed(group) if group.has_joints else group for group in groups)


def _refuse(place: str, problem: str) -> NoReturn:
    raise ConfigError(f"In the robot file, {place} {problem}")


def _check_keys(section: str, given: Mapping, wanted: Collection[str], tag: str, all_needed: bool = True) -> None:
    for key in given:
        if key not in wanted:
            _refuse(f"{section}.{key}", f"is not a key of the checkpoint's '{tag}'. {choices(key, wanted)}")
    if all_needed and (missing := [key for key in wanted if key not in given]):
        _refuse(section, f"lacks {', '.join(missing)}, which the checkpoint's '{tag}' needs.")


def _check_widths(place: str, section: State | Action, width: int) -> None:
    for key in ("joints", "twist", "columns"):
        if (names := getattr(section, key, None)) and len(names) != width:
            _refuse(f"{place}.{key}", f"has {len(names)} entries, and the checkpoint expects {width}.")
    if section.pose and POSE_FORMATS[section.pose].width != width:
        found = POSE_FORMATS[section.pose].width
        _refuse(f"{place}.pose", f"is {section.pose}, of {found} values, and the checkpoint expects {width}.")
    for key in ("scale", "offset"):
        _per_column(f"{place}.{key}", getattr(section, key), width, 0.0)
    mixed = getattr(section, "twist", None) or (section.pose and POSE_FORMATS[section.pose].is_whole)
    if mixed and (section.unit == "degrees" or (section.pose and len(section.scale or ()) == 1)):
        _refuse(place, f"mixes lengths and angles. Give 'scale' as a list of {width} numbers.")


def _per_column(place: str, numbers: tuple[float, ...] | None, width: int, default: float) -> np.ndarray:
    if numbers and len(numbers) not in (1, width):
        _refuse(place, f"has {len(numbers)} numbers. Give one for all columns, or {width}.")
    return np.full(width, numbers or default)


def _with_defaults(action: Action, state: State | None) -> Action:
    """`action`, with what it leaves out taken from the state key of the same name, and its kind."""
    filled: dict[str, object] = {}
    if state and not (action.joints or action.pose or action.twist) and action.kind != "other":
        whole_pose = state.pose and POSE_FORMATS[state.pose].is_whole
        filled = {"joints": state.joints, "pose": state.pose if whole_pose else None}
    action = action.model_copy(update=filled)

    measured = state.field if state and state.joints else "position"
    joint_kind = {"position": "joint_positions", "velocity": "joint_velocities", "effort": "other"}[measured]
    implied = joint_kind if action.joints else "pose" if action.pose else "twist" if action.twist else "other"
    filled = {"kind": action.kind or implied}
    if state and not action.twist:
        if not (action.unit or action.scale):
            filled.update(unit=state.unit, scale=state.scale)
        if action.offset is None and filled["kind"] == implied:  # a position's offset is not its velocity's
            filled["offset"] = state.offset
        filled["frame"] = action.frame or state.frame
    return action.model_copy(update=filled)


def has_steps(key: ActionKey) -> bool:
    """Whether the checkpoint marks it so. The keys of a policy that was written for the first release lack the mark."""
    return getattr(key, "steps", False)


def _group_of(name: str, robot: Robot, embodiment: Embodiment) -> Group:
    key, given, place = embodiment.actions[name], robot.actions.get(name, Action()), f"actions.{name}"
    if given.steps == "none" or not (given.steps or has_steps(key)):
        return _group(name, given, robot.state.get(name), key.width, key.pose_format)
    if key.relative:
        _refuse(place, "gives 'steps', but the checkpoint's rows are offsets from the state, and are added to it.")
    start_key = name if name in robot.state else getattr(key, "reference", name)
    group = _group(name, given, robot.state.get(start_key), key.width, None if given.twist else key.pose_format)
    if group.is_velocity:
        if given.steps:
            _refuse(place, f"is of kind {group.kind}, whose rows are never added up. Remove 'steps'.")
        return group
    try:
        steps = step_sum(name, start_key, group.action, robot, embodiment)
    except AmbiguousStepsError as error:
        if given.route or given.steps:
            _refuse(place, f"has steps for rows, which cannot be added up: {error}")
        return _group(name, Action(kind="other"), None, key.width, None)  # no subscriber may take them for positions
    return replace(group, action=group.action.model_copy(update={"offset": None}), steps=steps)  # a step has no offset


def _group(name: str, given: Action, state: State | None, width: int, pose_format: str | None) -> Group:
    place = f"actions.{name}"
    action = _with_defaults(given, state)
    kind = action.kind or "other"
    if kind in _DESCRIBED_BY and not getattr(action, _DESCRIBED_BY[kind]):
        _refuse(place, f"is of kind {kind}, so it needs '{_DESCRIBED_BY[kind]}'.")
    if pose_format and kind != "other" and not (action.pose or "").startswith(pose_format):
        _refuse(place, f"is an end-effector pose in the checkpoint. Give 'pose: {pose_format}'.")
    if action.pose and not POSE_FORMATS[action.pose].is_whole:
        _refuse(f"{place}.pose", "must be a whole pose, with position and rotation.")
    _check_widths(place, action, width)

    if action.route:
        route = action.route[0]
        if kind not in _CARRIES[route] or (kind == "other" and not given.kind):
            needs = _DESCRIBED_BY[_CARRIES[route][0]]
            _refuse(place, f"has a {route}, which carries {' or '.join(_CARRIES[route])}. Give '{needs}' or 'kind'.")
        if route == "gripper_action" and width != 1:
            _refuse(place, f"has {width} columns, and a gripper_action takes one.")
        if kind == "pose" and not (action.frame and state and state.pose and POSE_FORMATS[state.pose].is_whole):
            _refuse(place, f"starts from the measured pose, so state.{name} must be a whole pose with a 'frame'.")
    if kind == "pose" and state and state.frame and action.frame != state.frame:
        _refuse(f"{place}.frame", f"differs from that of state.{name}, in which the policy works.")
    if action.discrete and kind not in ("joint_positions", "other"):
        _refuse(place, f"is of kind {kind}, which cannot be discrete.")

    numbered = tuple(f"{name}_{column}" for column in range(width))
    columns = POSE_COLUMNS if kind == "pose" else action.joints or action.twist or numbered
    return Group(name, kind, columns, action, _limits(place, action, len(columns)))


def _limits(place: str, action: Action, width: int) -> Limits:
    is_pose = action.kind == "pose"
    if action.max_turn_rate and not is_pose:
        _refuse(place, "gives 'max_turn_rate', which is for poses. Use 'max_speed'.")
    if (action.max_acceleration or action.max_jerk) and (is_pose or action.discrete or action.gripper_action):
        _refuse(place, "limits acceleration or jerk, which a pose, a gripper_action or a discrete action cannot.")
    if action.max_following_error and action.kind in ("joint_velocities", "twist"):
        _refuse(place, "gives 'max_following_error', which is for positions and poses.")
    if action.max_following_error and action.gripper_action:
        _refuse(place, "gives 'max_following_error', but a gripper_action's controller decides how it moves.")
    _per_column(f"{place}.max_following_error", action.max_following_error, 1 if is_pose else width, np.inf)
    bounded = 3 if is_pose else width
    low = _per_column(f"{place}.min", action.min, bounded, -np.inf)
    high = _per_column(f"{place}.max", action.max, bounded, np.inf)
    speed = _per_column(f"{place}.max_speed", action.max_speed, 1 if is_pose else width, np.inf)
    if (low > high).any():
        _refuse(place, "has a 'min' above its 'max'.")
    if action.kind == "twist" and ((low > 0) | (high < 0)).any():
        _refuse(place, "must allow zero between 'min' and 'max', or it could not stop.")
    if is_pose:
        free = np.full(4, np.inf)
        speeds = np.repeat([speed[0], action.max_turn_rate or np.inf], [3, 4])
        return Limits(np.append(low, -free), np.append(high, free), speeds)
    acceleration = _per_column(f"{place}.max_acceleration", action.max_acceleration, width, np.inf)
    return Limits(low, high, speed, acceleration, _per_column(f"{place}.max_jerk", action.max_jerk, width, np.inf))


def _check_routes(groups: Iterable[Group]) -> None:
    topics: dict[str, Group] = {}
    owners: dict[tuple[str, str], str] = {}
    for group in groups:
        if not group.action.route:
            continue
        route, topic = group.action.route
        first = topics.setdefault(topic, group)
        shareable = route not in ("pose_topic", "gripper_action") and first.action.route == group.action.route
        if first is not group and not (shareable and first.action.stamped == group.action.stamped):
            _refuse(f"actions.{group.name}", f"cannot share {topic} with actions.{first.name}.")
        for column in group.columns:
            owner = owners.setdefault(("" if group.has_joints else topic, column), group.name)
            if owner != group.name:
                _refuse(f"actions.{group.name}", f"commands {column}, as actions.{owner} does.")
