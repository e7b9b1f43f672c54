"""A robot file's keys as parts of LeRobot's state and action vectors, so that each part can have its own controller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.control.robot import Action, Robot, State
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.policy.interface import Policy
from tt_policy_nodes.policy.scales import Range
from tt_policy_nodes.rotations import POSE_FORMATS

Key = TypeVar("Key", bound=StateKey)
Columns = dict[str, range]  # of the vector, for each key


def cut_embodiment(robot: Robot, embodiment: Embodiment) -> Embodiment:
    """`embodiment` with the robot file's keys. It is the same object if nothing is cut."""
    if not getattr(embodiment, "is_vector", False):  # which a policy written for the first release lacks
        return embodiment
    whole_state, whole_actions = _columns_of(embodiment.state), _columns_of(embodiment.actions)
    state = _cut("state", {name: _state_width(entry) for name, entry in robot.state.items()}, whole_state)
    widths = {name: _action_width(entry, state.get(name)) for name, entry in robot.actions.items()}
    actions = _cut("actions", widths or _unlisted_actions(embodiment, whole_state, state), whole_actions)
    if (state, actions) == (whole_state, whole_actions):
        return embodiment
    _check_order(state, actions)
    action_keys = _parts("actions", embodiment.actions, actions)
    for name, key in action_keys.items():
        if key.relative:
            shift = whole_state[key.reference].start - whole_actions[_owner(whole_actions, actions[name])].start
            start = range(actions[name].start + shift, actions[name].stop + shift)
            _check_start(robot, name, start, state)
            action_keys[name] = replace(key, reference=_owner(state, start))
    return replace(embodiment, state=_parts("state", embodiment.state, state), actions=action_keys, is_flat=False)


def cut_policy(robot: Robot, policy: Policy) -> Policy:
    """`policy` with the robot file's keys. It is the same object if nothing is cut."""
    embodiment = cut_embodiment(robot, policy.embodiment)
    return policy if embodiment is policy.embodiment else _CutPolicy(policy, embodiment)


class _CutPolicy:
    def __init__(self, whole: Policy, embodiment: Embodiment) -> None:
        self._whole, self.embodiment = whole, embodiment

    def act(
        self, video: Mapping[str, ArrayLike], state: Mapping[str, ArrayLike], instruction: str, **options: Any
    ) -> dict[str, np.ndarray]:
        ours, theirs = self.embodiment, self._whole.embodiment
        actions = self._whole.act(video, _regrouped(state, ours.state, theirs.state), instruction, **options)
        return _regrouped(actions, theirs.actions, ours.actions)

    def reset(self, seed: int | None = None) -> None:
        self._whole.reset(seed)

    def check_instruction(self, instruction: str) -> None:
        self._whole.check_instruction(instruction)

    def model_images(self, video: Mapping[str, ArrayLike]) -> list[np.ndarray]:
        return self._whole.model_images(video)


def _regrouped(
    values: Mapping[str, ArrayLike], old: Mapping[str, StateKey], new: Mapping[str, StateKey]
) -> dict[str, np.ndarray]:
    vector = np.hstack([values[name] for name in old])
    return {name: vector[:, columns] for name, columns in _columns_of(new).items()}


def _columns_of(keys: Mapping[str, StateKey]) -> Columns:
    return _end_to_end({name: key.width for name, key in keys.items()})


def _end_to_end(widths: Mapping[str, int]) -> Columns:
    ends = accumulate(widths.values())
    return {name: range(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)}


def _owner(keys: Columns, columns: range) -> str:
    """The key that has the first of these columns."""
    return next(name for name, own in keys.items() if columns.start in own)


def _state_width(state: State) -> int | None:
    return POSE_FORMATS[state.pose].width if state.pose else len(state.joints or state.columns or ()) or None


def _action_width(action: Action, state: range | None) -> int | None:
    if action.pose:
        return POSE_FORMATS[action.pose].width
    return (
        1 if action.gripper_action and not action.joints else len(action.joints or action.twist or state or ()) or None
    )


def _unlisted_actions(embodiment: Embodiment, whole_state: Columns, state: Columns) -> dict[str, int]:
    """Where the file lists no action, a relative key is cut as the state that it starts from."""
    widths: dict[str, int] = {}
    for name, key in embodiment.actions.items():
        parts = {part: len(columns) for part, columns in state.items() if _owner(whole_state, columns) == key.reference}
        widths |= parts if key.relative and len(parts) > 1 else {name: key.width}
    return widths


def _cut(section: str, widths: Mapping[str, int | None], whole: Columns) -> Columns:
    """A width of None is not told by the file."""
    if all(name in whole and width in (None, len(whole[name])) for name, width in widths.items()):
        return whole  # the checkpoint's own keys, in any order
    total = sum(map(len, whole.values()))
    expected = ", ".join(f"{name} ({len(columns)})" for name, columns in whole.items())
    untold = [name for name, width in widths.items() if width is None]
    if len(untold) > 1:
        needs = "'columns'" if section == "state" else "'joints'"
        _refuse(section, f"does not tell how wide {' and '.join(untold)} are. Give all but one their {needs}.")
    rest = max(total - sum(filter(None, widths.values())), 1)
    parts = _end_to_end({name: width or rest for name, width in widths.items()})
    if (found := sum(map(len, parts.values()))) != total:
        listed = ", ".join(f"{name} ({len(columns)})" for name, columns in parts.items())
        _refuse(
            section,
            f"has {found} column(s) in {listed}, and the checkpoint has {total} in {expected}. "
            "List every part of the vector in the order of the training data, also one that has no controller.",
        )
    for name, columns in parts.items():
        owner = name if name in whole else _owner(whole, columns)
        if columns.start not in whole[owner] or columns[-1] not in whole[owner]:
            _refuse(
                f"{section}.{name}",
                f"takes the columns {columns.start} to {columns[-1]} of the vector, which are not all in the "
                f"checkpoint's {owner}. Cut its keys in their order: {expected}.",
            )
    return parts


def _check_order(state: Columns, actions: Columns) -> None:
    """Elsewhere the order of the actions is free, so another one is more likely an oversight than the dataset's."""
    in_state, in_actions = [name for name in state if name in actions], [name for name in actions if name in state]
    if in_state != in_actions:
        _refuse(
            "state",
            f"has the order {', '.join(in_state)}, and actions {', '.join(in_actions)}. Both cut the checkpoint's "
            "vectors as written, so give both the order of the training data. If that really differs, give the "
            "actions other names and their own 'joints'.",
        )


def _check_start(robot: Robot, name: str, start: range, state: Columns) -> None:
    """A relative action is added to the state's columns `start`, so its joints cannot be measured in others."""
    measured = {
        joint: column
        for key, entry in robot.state.items()
        if entry.field == "position"
        for joint, column in zip(entry.joints or (), state[key], strict=False)
    }
    for joint, column in zip(robot.actions.get(name, Action()).joints or (), start, strict=False):
        if measured.get(joint, column) != column:
            _refuse(
                f"actions.{name}",
                f"has {joint} where the checkpoint adds column {column} of the state, and {joint} is column "
                f"{measured[joint]} there. List the actions in the order of the state.",
            )


def _parts(section: str, keys: Mapping[str, Key], parts: Columns) -> dict[str, Key]:
    whole, cut = _columns_of(keys), {}
    for name, columns in parts.items():
        key, first = keys[owner := _owner(whole, columns)], whole[owner].start
        if len(columns) < key.width and (key.rotation or (isinstance(key, ActionKey) and key.steps)):
            _refuse(f"{section}.{name}", f"is a part of the checkpoint's {owner}, whose pose or steps cannot be cut.")
        own, scale = slice(columns.start - first, columns.stop - first), key.scale
        if isinstance(scale, Range):
            scale = replace(scale, low=scale.low[..., own], high=scale.high[..., own], flat=scale.flat[..., own])
        cut[name] = replace(key, width=len(columns), low=key.low[own], high=key.high[own], scale=scale)
    return cut


def _refuse(place: str, problem: str) -> NoReturn:
    raise ConfigError(f"In the robot file, {place} {problem}")
