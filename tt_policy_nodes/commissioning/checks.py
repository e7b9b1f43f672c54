"""A robot file against its checkpoint, its dataset and its calibration. These need no robot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from tt_policy_nodes.commissioning.calibration import (
    ARM,
    GRIPPER,
    Calibration,
    Motor,
    angle_at,
    motor_of,
    role,
    scale_of,
)
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.joint_mode import (
    JOINT_MODES,
    OVERSHOOT,
    Column,
    columns_of,
    is_lerobot_arm,
    joint_mode,
    reach,
)
from tt_policy_nodes.commissioning.names import bare, match_joints
from tt_policy_nodes.commissioning.training import camera_features, camera_sizes, column_names
from tt_policy_nodes.commissioning.urdf import Urdf
from tt_policy_nodes.commissioning.zero import Zero
from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.following import may_grip
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot, Units
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.policy.embodiment import Embodiment, StateKey

_SCALE_TOLERANCE = 0.01  # which is about a degree at the end of a joint's travel
_ZERO_TOLERANCE = math.radians(2)
_GRIPPER_ZERO_TOLERANCE = 0.35  # rad: a URDF's gripper closes near 0, and the calibration does not say where

Place = tuple[str, Units, list[Column]]  # a key of joint positions


def check_file(
    robot: Robot, embodiment: Embodiment, groups: Sequence[Group], dataset: Dataset | None, calibration: Calibration
) -> Iterator[Finding]:
    yield from _check_cameras(robot, embodiment, dataset)
    state, actions = _places(robot, embodiment, groups, dataset, calibration)
    mode = joint_mode(_columns(state), _columns(actions), dataset, calibration)
    yield from _check_degrees([*state, *actions], mode)
    if dataset:
        if not math.isclose(robot.fps, dataset.fps, rel_tol=0.01):
            yield Finding("error", f"fps is {robot.fps:g}, and the dataset was recorded at {dataset.fps:g}.")
        yield from _check_order(state, actions)
    if calibration and reach(_columns(state)) <= math.tau:
        yield Finding("warning", "The calibration was not used: the training data is not in LeRobot's units.")
    elif calibration:
        modes, robot_type = [mode.value] if mode.value else JOINT_MODES, dataset.robot_type if dataset else None
        yield from _check_calibration([*state, *actions], calibration, modes, robot_type)


def check_zero(
    robot: Robot,
    embodiment: Embodiment,
    groups: Sequence[Group],
    dataset: Dataset | None,
    calibration: Calibration,
    urdf: Urdf,
) -> Iterator[Finding]:
    """`check_file` passes either usual zero. The robot's URDF may tell which of them its driver has."""
    state, actions = _places(robot, embodiment, groups, dataset, calibration)
    zero = Zero(None, urdf, calibration, _columns(state), {})
    if zero.is_assumed or not is_lerobot_arm(_columns(state)):
        return
    wrong, why = {}, ""
    for _, units, columns in (*state, *actions):
        for column, motor, scale, offset in _calibrated(units, columns, calibration):
            middle = zero.middle(column, motor)
            if (
                middle.value is not None
                and (by := abs(_middle(column, scale, offset) - middle.value)) > _ZERO_TOLERANCE
            ):
                wrong[column.joint], why = math.degrees(by), middle.why
    if wrong:
        shifts = ", ".join(f"{joint} {by:.1f}" for joint, by in wrong.items())
        yield Finding(
            "warning",
            f"On this robot, {why}. The offsets are off from that (in degrees: {shifts}). `tt-policy init` gives them.",
        )


def _check_cameras(robot: Robot, embodiment: Embodiment, dataset: Dataset | None) -> Iterator[Finding]:
    if dataset and not (features := camera_features(embodiment, dataset)).value:
        yield Finding("warning", f"The cameras were not held against the dataset. {features.why}")
    for key, trained in camera_sizes(embodiment, dataset).items():
        if trained.value and key in robot.cameras and (size := robot.cameras[key].size) != trained.value:
            yield Finding(
                "error",
                f"cameras.{key} was {trained.value[0]}x{trained.value[1]} in training, by {trained.why}, and is "
                f"{size[0]}x{size[1]} in the robot file. Another mode of a camera often shows another field of view. "
                "Set the camera and its 'size' as in training.",
            )


def _places(
    robot: Robot, embodiment: Embodiment, groups: Sequence[Group], dataset: Dataset | None, calibration: Calibration
) -> tuple[list[Place], list[Place]]:
    """Each column has the dataset's name for it. Without one, a joint that is named like a motor is that motor."""

    def columns(key: StateKey, trained: Sequence[str] | None, joints: Sequence[str]) -> list[Column]:
        is_named = not dataset and all(motor_of(joint, calibration) for joint in joints)
        return columns_of(key, joints if is_named else trained or joints, joints)

    names = column_names(embodiment, "state", dataset, calibration)
    state: list[Place] = [
        (f"state.{key}", entry, columns(embodiment.state[key], names[key].value, entry.joints))
        for key, entry in robot.state.items()
        if entry.joints and entry.field == "position"
    ]
    names = column_names(embodiment, "action", dataset, calibration)
    actions: list[Place] = [
        (f"actions.{it.name}", it.action, columns(embodiment.actions[it.name], names[it.name].value, it.columns))
        for it in groups
        if it.kind == "joint_positions" and not it.steps
    ]
    return state, actions


def _columns(places: Sequence[Place]) -> list[Column]:
    return [column for _, _, columns in places for column in columns]


def _check_degrees(places: Sequence[Place], mode: Found[str]) -> Iterator[Finding]:
    """Values in -100..100 are so near to degrees that they pass every check of a range."""

    def grippers(place: str, columns: Sequence[Column]) -> list[Column]:
        return list(compress(columns, may_grip(place, tuple(str(column.joint) for column in columns))))

    # A gripper is in 0..100 beside an arm in degrees too, so its ends say nothing of the arm.
    arm = [column for place, _, columns in places for column in columns if column not in grippers(place, columns)]
    is_clipped = any(100 in (-column.low, column.high) for column in arm) and reach(arm) <= 100 + OVERSHOOT
    is_range = mode.value == "range" or (mode.value is None and is_clipped)
    if wrong := [
        place
        for place, units, columns in places
        if units.unit == "degrees" and (is_range or reach(grippers(place, columns)) == 100)
    ]:
        why = mode.why if mode.value == "range" else "the training data is clipped at 100"
        yield Finding(
            "error",
            f"{', '.join(wrong)}: the unit is degrees, but {why}. So it is in LeRobot's -100..100, or 0..100 for a "
            "gripper. `tt-policy init` with --calibration gives the scale and the offset.",
        )


def _check_order(*sections: Sequence[Place]) -> Iterator[Finding]:
    for places in sections:
        columns = _columns(places)
        meant = match_joints([column.name for column in columns], [str(column.joint) for column in columns]) or ()
        if wrong := next((it for it, joint in zip(columns, meant, strict=False) if it.joint != joint), None):
            place = next(place for place, _, own in places if wrong in own)
            yield Finding("error", f"{place} has {wrong.joint} where the dataset has {bare(wrong.name)}.")
            return  # the actions usually take their joints from the state


def _check_calibration(
    places: Sequence[Place], calibration: Calibration, modes: Sequence[str], robot_type: str | None
) -> Iterator[Finding]:
    checked = set()
    for place, units, columns in places:
        joints = _calibrated(units, columns, calibration)
        if not joints or (told := tuple((it.joint, scale, offset) for it, _, scale, offset in joints)) in checked:
            continue
        checked.add(told)
        by_mode = [[each for it in joints if (each := _check_joint(*it, mode, robot_type))] for mode in modes]
        findings = min(by_mode, key=lambda found: sum(each.level == "error" for each in found))
        yield from (Finding(each.level, f"{place}: {each.text}") for each in findings)
        if not findings:
            yield Finding("ok", f"{place} agrees with the calibration.")
    if not checked:
        yield Finding(
            "error",
            f"No joint of the robot file is known to be one of the calibration's: {', '.join(calibration)}. "
            "Give --dataset, and --calibration once for each arm.",
        )


def _calibrated(
    units: Units, columns: Sequence[Column], calibration: Calibration
) -> list[tuple[Column, Motor, float, float]]:
    """The columns that the calibration has, each with its motor, scale and offset."""
    scales, offsets = (np.resize(values, len(columns)) for values in (units.factors, units.offset or 0.0))
    return [
        (column, motor, scale, offset)
        for column, scale, offset in zip(columns, scales, offsets, strict=True)
        if role(column.name) and (motor := motor_of(column.name, calibration))
    ]


def _middle(column: Column, scale: float, offset: float) -> float:
    """The ROS angle at which the robot file has the middle of a joint's travel."""
    return ((0 if role(column.name) in ARM else 50) - offset) / scale


def _check_joint(
    column: Column, motor: Motor, scale: float, offset: float, mode: str, robot_type: str | None
) -> Finding | None:
    expected = scale_of(column.name, mode, motor, robot_type)
    if not math.isclose(abs(scale), abs(expected), rel_tol=_SCALE_TOLERANCE):
        unit = "0..100" if role(column.name) == GRIPPER else "degrees" if mode == "degrees" else "-100..100"
        return Finding(
            "error", f"{column.joint} has a scale of {scale:.4g}, and the calibration gives {expected:.4g} for {unit}."
        )
    if scale * expected < 0:
        return Finding(
            "warning",
            f"{column.joint} has a scale of {scale:.4g}, and the calibration gives {expected:.4g}. "
            "That is right only if the driver turns this joint against its motor.",
        )
    is_arm, middle = role(column.name) in ARM, _middle(column, scale, offset)
    usual, tolerance = (0.0, _ZERO_TOLERANCE) if is_arm else (motor.travel / 2, _GRIPPER_ZERO_TOLERANCE)
    if abs(middle - usual) > tolerance and abs(middle - angle_at(motor.middle)) > _ZERO_TOLERANCE:
        return Finding(
            "warning",
            f"{column.joint} has an offset of {offset:.4g}, which puts the middle of its travel at {middle:.3g} rad. "
            "Neither usual driver has it there: see docs/setup.md.",
        )
    return None
