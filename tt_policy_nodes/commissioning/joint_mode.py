"""Whether LeRobot recorded an arm in degrees or in -100..100. Only the least and the most of its joints can show it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.commissioning.calibration import ARM, TURN, Calibration, motor_of, role
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.policy.embodiment import StateKey

JOINT_MODES = ("degrees", "range")  # of an arm's five joints. Its gripper is 0..100 in both
OVERSHOOT = 5.0  # past an end of the range, by data that was not clipped when it was recorded
_ASK = "Say which the checkpoint has with --joint-mode"


@dataclass(frozen=True)
class Column:
    """One joint of the training data."""

    name: str
    joint: str | None  # on the robot
    low: float
    high: float


def columns_of(key: StateKey, names: Sequence[str] | None, joints: Sequence[str] | None) -> list[Column]:
    return [
        Column(name, joints[index] if joints else None, float(key.low[index]), float(key.high[index]))
        for index, name in enumerate(names or ())
    ]


def is_lerobot_arm(state: Sequence[Column]) -> bool:
    """It has the joints of an SO arm, with values too large for radians and too small for ticks."""
    arm = [column for column in state if role(column.name) in ARM]
    return {role(column.name) for column in arm} == set(ARM) and math.tau < reach(arm) <= 360


def reach(columns: Iterable[Column]) -> float:
    """The furthest that any has been from 0. Exactly 100 is the mark of LeRobot's clipping."""
    return max((max(-column.low, column.high) for column in columns), default=0.0)


def joint_mode(
    state: Sequence[Column], actions: Sequence[Column], dataset: Dataset | None, calibration: Calibration
) -> Found[str]:
    """`state` and `actions` are the checkpoint's, which may have been trained on more or less than `dataset`."""
    own = _shown(state, actions, calibration)
    recorded = _in_dataset(dataset, layout.STATE)
    theirs = _shown(recorded, _in_dataset(dataset, layout.ACTION), calibration)
    if own.value and theirs.value not in (None, own.value):
        return Found(None, f"the checkpoint's joint mode is {own.value}, and the dataset's {theirs.value}. {_ASK}")
    return theirs if not own.value and _have_same_ends(state, recorded) else own


def _have_same_ends(trained: Sequence[Column], recorded: Sequence[Column]) -> bool:
    """If not, the dataset may have been recorded in another mode than the checkpoint's training set."""
    ends = {column.name: (column.low, column.high) for column in recorded}
    return all(np.allclose((it.low, it.high), ends[it.name], atol=1e-3) for it in trained if it.name in ends)


def _in_dataset(dataset: Dataset | None, feature: str) -> list[Column]:
    if dataset is None or not (statistics := dataset.statistics(feature)):
        return []
    rows = zip(dataset.features[feature].names or (), statistics["min"].flat, statistics["max"].flat, strict=False)
    return [Column(name, None, float(low), float(high)) for name, low, high in rows if np.isfinite([low, high]).all()]


def _shown(state: Sequence[Column], actions: Sequence[Column], calibration: Calibration) -> Found[str]:
    arm = [column for column in state if role(column.name) in ARM]
    both = [column for column in (*arm, *actions) if role(column.name) in ARM]
    most = reach(both)
    if _are_whole_ticks((end, end * 2 * TURN / 360) for it in arm for end in (it.low, it.high)):
        return Found("degrees", "the training data's ends are whole ticks in degrees")
    if most == 100:
        return Found("range", "the training data is clipped at 100")
    if most > 100 + (OVERSHOOT if any(100 in (-it.low, it.high) for it in both) else 1):
        return Found("degrees", f"the training data reaches {most:.0f}")
    spans = [(it, motor.range_max - motor.range_min) for it in arm if (motor := motor_of(it.name, calibration))]
    if _are_whole_ticks((end, (end + 100) * span / 200) for it, span in spans for end in (it.low, it.high)):
        return Found("range", "the training data's ends are whole ticks of this calibration in -100..100")
    return Found(None, f"the training data may be in degrees or in -100..100. {_ASK}")


def _are_whole_ticks(readings: Iterable[tuple[float, float]]) -> bool:
    """A measured value is a whole number of ticks in its true unit. Each is so by chance once in 500 times."""
    ticks = [count for value, count in readings if abs(value - round(value)) > 1e-3]  # round ones fit many units
    return len(ticks) >= 4 and all(abs(count - round(count)) < 1e-3 for count in ticks)
