"""The robot file's start poses, as a place for each commanded group. Places are in ROS units, with NaN in the columns
that stay where they are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NoReturn

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.robot import Robot, StartPose, Units
from tt_policy_nodes.datasets.keys import match_columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import ConfigError, InputError, choices
from tt_policy_nodes.policy.embodiment import Embodiment, StateKey
from tt_policy_nodes.rotations import POSE_FORMATS, unit

Places = dict[str, np.ndarray]

_MOST_EPISODES = 25  # that are read to find a typical one


def placeable(groups: Iterable[Group]) -> list[Group]:
    return [group for group in groups if group.action.route and not group.is_velocity]


def given_places(name: str, pose: StartPose, groups: Sequence[Group]) -> Places:
    """What the file itself gives. Raises ConfigError where that does not fit the groups."""
    named = {group.name: group for group in placeable(groups)}
    joints = [joint for group in named.values() if group.has_joints for joint in group.columns]
    for joint in pose.joints:
        if joint not in joints:
            _refuse(f"{name}.joints.{joint}", f"is no joint whose position is commanded. {choices(joint, joints)}")
    places = {key: _of_joints(group, pose.joints) for key, group in named.items()}
    for key, values in pose.actions.items():
        place = f"{name}.actions.{key}"
        if key not in named:
            _refuse(place, f"is no action whose position is commanded. {choices(key, named)}")
        if len(values) != len(columns := named[key].columns):
            _refuse(place, f"has {len(values)} number(s). Give {len(columns)}, for {', '.join(columns)}.")
        if not np.isnan(places[key]).all():
            _refuse(place, "is also given under 'joints'. Keep one.")
        places[key] = np.array(values)
        if named[key].kind == "pose":
            if abs(np.linalg.norm(values[3:]) - 1) > 0.1:
                _refuse(place, "must be x, y, z and a quaternion x, y, z, w of length 1.")
            places[key][3:] = unit(places[key][3:])
    return places


def dataset_places(pose: StartPose, robot: Robot, embodiment: Embodiment, groups: Sequence[Group]) -> Places:
    """Where the robot was at the first row of an episode. Raises PolicyNodesError if that cannot be told for sure."""
    state = _first_state(Dataset(str(pose.dataset)), pose.episode, embodiment)
    values = {key: robot.state[key].to_ros(row) for key, row in state.items()}
    joints = {
        joint: value
        for key, entry in robot.state.items()
        if entry.field == "position"
        for joint, value in zip(entry.joints or (), values[key], strict=False)
    }
    places = {}
    for group in placeable(groups):
        places[group.name], entry = _of_joints(group, joints), robot.state.get(group.name)
        if entry and entry.pose and group.kind == "pose":
            try:
                places[group.name] = POSE_FORMATS[entry.pose].to_ros(values[group.name][None])[0]
            except ValueError as error:
                raise InputError(f"In {pose.dataset}, {group.name} starts with no valid rotation. {error}") from error
        elif entry and entry.array and group.kind == "other" and len(values[group.name]) == len(group.columns):
            places[group.name] = values[group.name]
    if all(np.isnan(place).all() for place in places.values()):
        raise InputError(f"The state in {pose.dataset} has the position of nothing that is commanded.")
    return places


def far_from_training(group: Group, place: np.ndarray, limits: Limits, embodiment: Embodiment) -> str | None:
    """Which column is further outside its training range than the group's widest range is wide, as in other units."""
    width = 3 if group.kind == "pose" else None
    low, high = np.sort(_trained_ends(group, embodiment)[:, :width], axis=0)
    turned = limits.nearest_turn(place, np.resize((low + high) / 2, len(place)))
    near = np.where(np.abs(place) <= math.tau, turned, place)[:width]  # any number of degrees is near after some turns
    widest = (high - low).max()
    if not (widest > 0 and (far := np.maximum(low - near, near - high) > widest).any()):
        return None
    column = int(far.argmax())
    trained = f"{low[column]:.3g} to {high[column]:.3g}"
    return f"{group.columns[column]} at {place[column]:.4g}, far outside the training range of {trained}"


def _trained_ends(group: Group, embodiment: Embodiment) -> np.ndarray:
    """Two rows in ROS units, which are NaN where the checkpoint records no range. Steps stay in that of their state."""

    def ends(key: StateKey, units: Units) -> np.ndarray:
        is_known = getattr(key, "has_range", True)  # which the keys of a policy written for the first release lack
        return units.to_ros(np.array([key.low, key.high], float)) if is_known else np.full((2, key.width), np.nan)

    if group.steps:
        return np.array([ends(embodiment.state[key], entry)[:, column] for key, entry, column in group.steps.starts]).T
    return ends(embodiment.actions[group.name], group.action)


def _first_state(dataset: Dataset, episode: int | None, embodiment: Embodiment) -> dict[str, np.ndarray]:
    """Without an `episode`, that which starts nearest to the median. The median itself may never have been reached."""
    columns, doubts = match_columns(dataset, embodiment, "state")
    if doubts:
        raise InputError(" ".join(doubts))
    spread = islice(dataset.episodes, 0, None, -(-len(dataset.episodes) // _MOST_EPISODES) or 1)
    episodes = [dataset.rows(number) for number in (spread if episode is None else [episode])]
    starts = [{key: rows.cut(cut)[0] for key, cut in columns.items()} for rows in episodes if len(rows)]
    if not starts:
        raise InputError(f"{dataset.root} has no first row to start from.")
    vectors = np.array([np.concatenate(list(start.values())) for start in starts])
    spans = np.concatenate([np.abs(embodiment.state[key].high - embodiment.state[key].low) for key in columns])
    offsets = np.abs(vectors - np.median(vectors, axis=0)) / np.where(spans > 0, spans, np.inf)
    return starts[int(offsets.sum(axis=1).argmin())]


def _of_joints(group: Group, positions: Mapping[str, float]) -> np.ndarray:
    return np.array([positions.get(column, np.nan) if group.has_joints else np.nan for column in group.columns])


def _refuse(place: str, problem: str) -> NoReturn:
    raise ConfigError(f"In the robot file, start_poses.{place} {problem}")
