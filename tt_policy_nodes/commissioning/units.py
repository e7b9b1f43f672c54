"""From a robot's radians to the units of LeRobot's arms, which no dataset records."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tt_policy_nodes.commissioning.calibration import ARM, DEGREES, GRIPPER, Motor, angle_at, motor_of, role, scale_of
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.joint_mode import OVERSHOOT, Column, is_lerobot_arm, joint_mode, reach
from tt_policy_nodes.commissioning.names import bare, words
from tt_policy_nodes.commissioning.urdf import Urdf
from tt_policy_nodes.errors import ConfigError

ZEROS = ("middle", "ticks")  # where the driver's angles are 0: in the middle of the travel, or at tick 2048
_FEETECH_DRIVER = "feetech_ros2_driver/"
_SLACK = 0.15  # rad, between two descriptions of one end of a travel
_OTHER_TRAVEL = 30.0  # degrees, by which data may pass the ends of a calibration that was repeated since
_ASSUMED = Found("middle", "assumed from the URDF's centred limits")


class Units:
    def __init__(
        self, evidence: Evidence, urdf: Urdf | None, state: Sequence[Column], actions: Sequence[Column]
    ) -> None:
        self._calibration, self._urdf = evidence.calibration, urdf
        self._robot_type = evidence.dataset.robot_type if evidence.dataset else None
        arm = [column for column in state if role(column.name) in ARM]
        self._is_lerobot_arm = is_lerobot_arm(state)
        self._mode = joint_mode(state, actions, evidence.dataset, self._calibration)
        if evidence.joint_mode:
            if self._mode.value not in (None, evidence.joint_mode):
                raise ConfigError(f"--joint-mode {evidence.joint_mode} cannot be right: {self._mode.why}.")
            self._mode = Found(evidence.joint_mode, "--joint-mode says so")
        self._zero = Found(evidence.zero, "as --zero says") if evidence.zero else self._drivers_zero(state)
        if self._is_lerobot_arm and self._calibration and not all(motor_of(it.name, self._calibration) for it in arm):
            theirs, ours = ", ".join(self._calibration), ", ".join(bare(column.name) for column in arm)
            raise ConfigError(
                f"The calibration has {theirs}, and the training data {ours}. Give --calibration once for each arm."
            )

    def warnings(self) -> list[str]:
        if self._calibration and not self._is_lerobot_arm:
            return ["The calibration was not used: the data is not known to be a LeRobot arm's."]
        if self._zero is not _ASSUMED or not self._is_lerobot_arm:
            return []
        shifts = [abs(angle_at(motor.middle)) for name, motor in self._calibration.items() if role(name) in ARM]
        by = f", by up to {math.degrees(max(shifts)):.1f} degrees in the arm" if shifts else ""
        return [
            "The URDF names no driver that is known. The offsets assume one whose angles run with the motors' ticks, "
            f"from the middle of each travel. For one that counts from tick 2048 they are off{by}: give --zero ticks."
        ]

    def keys(self, columns: Sequence[Column], pose: Mapping[str, float]) -> dict[str, Found[object]]:
        """The robot file's `unit`, `scale` and `offset`. `pose` is where the robot's joints are."""
        if not columns:
            return _unknown()
        for column in columns:
            if abs(position := pose.get(column.joint or "", 0.0)) > 2 * math.tau:
                return _unknown(f"{column.joint} is at {position:.4g}, so the driver does not report radians")
        if not (self._is_lerobot_arm and all(role(column.name) for column in columns)):
            return self._radians(columns)
        scales = [self._scale(column) for column in columns]
        if unknown := [each.why for each in scales if each.value is None]:
            if self._mode.value == "range" or role(columns[0].name) == GRIPPER:  # no `unit` can be right
                return {"scale": Found(None, unknown[0]), "offset": Found(None, "the data's value at 0 rad")}
            return _unknown(unknown[0])
        offsets = [
            self._offset(column, scale.value or 0.0, pose) for column, scale in zip(columns, scales, strict=True)
        ]
        scale = _joined(scales)
        is_degrees = all(each.value == DEGREES for each in scales)
        return {
            **({"unit": Found("degrees", scale.why)} if is_degrees else {"scale": scale}),
            "offset": _joined(offsets),
        }

    def _scale(self, column: Column) -> Found[float]:
        motor = motor_of(column.name, self._calibration)
        if words(column.name)[0] == "main":
            return Found(None, "LeRobot recorded this before June 2025, from another zero: see docs/setup.md")
        if role(column.name) == GRIPPER:
            if column.low < -OVERSHOOT or not math.tau < column.high <= 100 + OVERSHOOT:
                return Found(None, "the training data does not look like LeRobot's 0..100")
            unit = "0..100"
        elif self._mode.value is None:
            return Found(None, self._mode.why)
        elif self._mode.value == "degrees":
            end = math.degrees(motor.travel / 2) if motor else 180
            if reach([column]) > end + _OTHER_TRAVEL:
                return Found(None, f"{bare(column.name)} passes its ends in the training data, which has another zero")
            return Found(DEGREES, self._mode.why)
        else:
            unit = f"-100..100 ({self._mode.why})"
        if motor is None:
            return Found(None, f"the training data is in {unit}, which takes --calibration")
        scale = scale_of(column.name, str(self._mode.value), motor, self._robot_type)
        return Found(scale, f"the calibration's travel as {unit}{', reversed by drive_mode' if scale < 0 else ''}")

    def _offset(self, column: Column, scale: float, pose: Mapping[str, float]) -> Found[float]:
        motor = motor_of(column.name, self._calibration)
        middle = self._middle(column, motor)
        if middle.value is None:
            return middle
        position = pose.get(column.joint or "", middle.value)
        if motor and abs(position - middle.value) > motor.travel / 2 + _SLACK:
            return Found(
                None, f"{column.joint} is at {position:.3g}, beyond its travel with the zero '{self._zero.value}'"
            )
        return Found(50 * (role(column.name) == GRIPPER) - scale * middle.value, middle.why)

    def _middle(self, column: Column, motor: Motor | None) -> Found[float]:
        """The ROS angle in the middle of a joint's travel."""
        zero = self._zero
        if zero.value is None:
            return Found(None, zero.why)
        if zero.value == "middle" and role(column.name) != GRIPPER:
            return Found(0.0, f"0 rad is the middle of the travel, {zero.why}")
        if motor is None:
            return Found(None, "this takes --calibration")
        if zero.value == "ticks":
            return Found(angle_at(motor.middle), f"0 rad is tick 2048, {zero.why}")
        closed = self._ends(column)[0]
        if not -2 * _SLACK < closed < _SLACK:
            return Found(None, "the value at 0 rad. A URDF whose gripper closes near 0, at its lower limit, would tell")
        return Found(closed + motor.travel / 2, f"closed at the URDF's lower limit, {zero.why}")

    def _drivers_zero(self, state: Sequence[Column]) -> Found[str]:
        ask = "Say where the driver's 0 rad is with --zero: see docs/setup.md"
        urdf, columns = self._urdf, [column for column in state if role(column.name)]
        if urdf is None or not all(column.joint in urdf.types for column in columns):
            return Found(None, f"no URDF has these joints. {ask}")
        motors = {column: motor for column in columns if (motor := motor_of(column.name, self._calibration))}
        if all(urdf.drivers.get(str(column.joint), "").startswith(_FEETECH_DRIVER) for column in columns):
            for column in columns:
                given = urdf.parameters[str(column.joint)]
                usual = {"offset": 2048}
                if column in motors:
                    usual["homing_offset"] = motors[column].homing_offset
                if other := [name for name, value in usual.items() if given.get(name, str(value)) != str(value)]:
                    return Found(None, f"the URDF moves the zero of {column.joint} by its own {other[0]}. {ask}")
            return Found("ticks", "as feetech_ros2_driver counts, which the URDF names")
        as_ticks = [(self._ends(it), (angle_at(own.range_min), angle_at(own.range_max))) for it, own in motors.items()]
        if as_ticks and all(np.allclose(*pair, atol=0.01) for pair in as_ticks):
            return Found("ticks", "as the URDF's limits show")
        # Both limits of a continuous joint are infinite, and their sum is then no number.
        if not any(abs(sum(self._ends(column))) > 2 * _SLACK for column in columns if role(column.name) in ARM):
            return _ASSUMED
        return Found(None, f"the URDF's limits are not centred on 0. {ask}")

    def _ends(self, column: Column) -> tuple[float, float]:
        limits = self._urdf.limits.get(column.joint or "") if self._urdf else None
        return limits[:2] if limits else (-math.inf, math.inf)

    def _radians(self, columns: Sequence[Column]) -> dict[str, Found[object]]:
        """Data within -1..1 may be normalised, and so shows nothing."""
        ends = [self._ends(column) for column in columns]
        fits = all(
            -math.inf < low - _SLACK <= column.low and column.high <= high + _SLACK
            for column, (low, high) in zip(columns, ends, strict=True)
        )
        if fits and reach(columns) > 1 + _SLACK:
            return {"unit": Found("radians", "the training data lies within the URDF's limits")}
        return _unknown()


def _unknown(why: str = "") -> dict[str, Found[object]]:
    usual = "of the training data: radians or degrees; or give scale and offset instead"
    return {"unit": Found(None, f"{why}. Or give scale and offset instead" if why else usual)}


def _joined(columns: Sequence[Found[float]]) -> Found[object]:
    if unknown := [each for each in columns if each.value is None]:
        return unknown[0]
    values = [round(each.value or 0.0, 4) + 0.0 for each in columns]  # adding zero turns -0.0 into 0.0
    return Found(values if len(set(values)) > 1 else values[0], "; ".join(dict.fromkeys(each.why for each in columns)))
