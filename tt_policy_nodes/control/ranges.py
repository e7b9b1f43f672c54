"""The robot's state, limits and pose, checked against the ranges that the checkpoint was trained on."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.robot import State
from tt_policy_nodes.policy.embodiment import StateKey

_SLACK = 0.05  # of a column's range: sensor noise at the edge of the data is no cause for a warning
_TURN = 2 * math.pi
# A training range this many times as wide as the limits is, or may be, in other units.
_OTHER_UNITS, _SUSPECT = 8.0, 3.0
_MEND = "Give the action its 'unit', or a 'scale' and an 'offset', in the robot file."


def check_range(key: str, state: State, trained: StateKey, values: np.ndarray) -> Finding:
    """`values` are `[samples, width]`, in the dataset's units."""
    if not getattr(trained, "has_range", True):  # which the keys of a policy written for the first release lack
        return Finding("ok", f"state.{key} has no recorded training range.")
    low, high = np.asarray(trained.low, float), np.asarray(trained.high, float)
    widest = float((high - low).max())
    beyond = np.maximum(low - values, values - high)
    excess = beyond - _SLACK * (high - low) - 1e-6
    sample, column = np.unravel_index(excess.argmax(), excess.shape)
    name = state.joints[column] if state.joints else f"column {column}"
    found = f"state.{key}: {name} is {values[sample, column]:.4g}"
    trained_on = f"the training range of {low[column]:.4g} to {high[column]:.4g}"

    # Radians lie inside most ranges of degrees, so the range alone would not show this mistake.
    if state.joints and state.field != "effort" and state.scale is None and np.abs(state.to_ros(values)).max() <= _TURN:
        if state.unit != "degrees" and widest > 3 * _TURN:
            return Finding(
                "error",
                f"{found}, against {trained_on}: this looks like radians, the checkpoint expects degrees. "
                "Give 'unit: degrees', or a 'scale' and an 'offset', in the robot file.",
            )
        if state.unit == "degrees" and np.abs([low, high]).max() <= _TURN and beyond.max() > widest:
            return Finding(
                "error",
                f"{found}, against {trained_on}: this looks like degrees, the checkpoint expects radians. "
                "Remove 'unit: degrees' from the robot file.",
            )
    if beyond.max() > widest > 0:
        return Finding("error", f"{found}, far outside {trained_on}. Check the joints' order, units and calibration.")
    if excess.max() > 0:
        return Finding("warning", f"{found}, outside {trained_on}. Start nearer to a pose of the training data.")
    return Finding("ok", f"state.{key} is within the training range.")


def check_action_range(
    group: Group, trained: StateKey, limits: Limits, urdf: Limits, measured: np.ndarray | None
) -> Finding | None:
    """What is amiss between an action's training range, the limits in force, the URDF's alone, and the robot's pose."""
    if group.kind not in ("joint_positions", "joint_velocities", "pose") or group.steps:  # steps start at the state
        return None
    width = 3 if group.kind == "pose" else None
    ends = group.action.to_ros(np.array([trained.low, trained.high], float))[:, :width]
    low, high = ends.min(axis=0), ends.max(axis=0)
    span, limits, urdf = high - low, group.value_limits(limits), group.value_limits(urdf)
    least, most = limits.low[:width], limits.high[:width]

    def finding(level: Literal["warning", "error"], wrong: np.ndarray, what: Callable[[int], str]) -> Finding:
        column = int(wrong.argmax())
        trained_on = f"was trained on {low[column]:.3g} to {high[column]:.3g} in ROS units"
        return Finding(level, f"actions.{group.name}: {group.columns[column]} {trained_on}, {what(column)}")

    def against_limits(column: int) -> str:
        return f"and its limits are {least[column]:.3g} to {most[column]:.3g}. {_MEND}"

    # A user may narrow some joints on purpose, or slow all down. A wrong unit shows in the URDF, or in every position.
    wide, outside = span > _OTHER_UNITS * (most - least), (low > most) | (high < least)
    beyond_urdf = (span > _OTHER_UNITS * (urdf.high - urdf.low)[:width]) & (urdf.high > urdf.low)[:width]
    if beyond_urdf.any():
        return finding("error", beyond_urdf, against_limits)
    if group.is_velocity:
        return None
    if group.has_joints and (wide | outside).all():
        return finding("error", wide | outside, against_limits)
    is_unscaled = group.has_joints and not (group.action.unit or group.action.scale)
    if measured is not None and np.abs(measured).max() > _TURN:  # the driver itself does not speak radians
        is_unscaled = False
    if is_unscaled and (in_degrees := (span > 3 * _TURN) & np.isinf(most - least)).any():
        return finding("error", in_degrees, lambda _: f"which looks like degrees. {_MEND}")
    if measured is not None:
        place = limits.nearest_turn(measured, np.resize((low + high) / 2, len(measured)))[:width]
        if span.max() > 0 and (far := np.maximum(low - place, place - high) > span.max()).any():
            return finding("error", far, lambda column: f"and is at {place[column]:.3g}, far outside that. {_MEND}")
    if (suspect := wide | outside | (span > _SUSPECT * (urdf.high - urdf.low)[:width])).any():
        return finding("warning", suspect, against_limits)
    return None
