"""The robot's state checked against the range that the checkpoint was trained on."""

from __future__ import annotations

import math

import numpy as np

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.robot import State
from tt_policy_nodes.policy.embodiment import StateKey

_SLACK = 0.05  # of a column's range: sensor noise at the edge of the data is no cause for a warning
_TURN = 2 * math.pi


def check_range(key: str, state: State, trained: StateKey, values: np.ndarray) -> Finding:
    """`values` are `[samples, width]`, in the dataset's units."""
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
