"""From a robot's radians to the units of LeRobot's arms, which no dataset records."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tt_policy_nodes.commissioning.calibration import ARM, DEGREES, GRIPPER, motor_of, role, scale_of
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.joint_mode import OVERSHOOT, Column, is_lerobot_arm, joint_mode, reach
from tt_policy_nodes.commissioning.names import bare, words
from tt_policy_nodes.commissioning.urdf import Urdf, ends_of
from tt_policy_nodes.commissioning.zero import SLACK, Zero
from tt_policy_nodes.errors import ConfigError

_OTHER_TRAVEL = 30.0  # degrees, by which data may pass the ends of a calibration that was repeated since


class Units:
    def __init__(
        self,
        evidence: Evidence,
        urdf: Urdf | None,
        state: Sequence[Column],
        actions: Sequence[Column],
        pose: Mapping[str, float],
    ) -> None:
        """`pose` is where the robot's joints are."""
        self._calibration, self._urdf, self._pose = evidence.calibration, urdf, pose
        self._robot_type = evidence.dataset.robot_type if evidence.dataset else None
        arm = [column for column in state if role(column.name) in ARM]
        self._is_lerobot_arm = is_lerobot_arm(state)
        self._mode = joint_mode(state, actions, evidence.dataset, self._calibration)
        if evidence.joint_mode:
            if self._mode.value not in (None, evidence.joint_mode):
                raise ConfigError(f"--joint-mode {evidence.joint_mode} cannot be right: {self._mode.why}.")
            self._mode = Found(evidence.joint_mode, "--joint-mode says so")
        self._zero = Zero(evidence.zero, urdf, self._calibration, state, pose)
        if self._is_lerobot_arm and self._calibration and not all(motor_of(it.name, self._calibration) for it in arm):
            theirs, ours = ", ".join(self._calibration), ", ".join(bare(column.name) for column in arm)
            raise ConfigError(
                f"The calibration has {theirs}, and the training data {ours}. Give --calibration once for each arm."
            )

    def warnings(self) -> list[str]:
        if self._calibration and not self._is_lerobot_arm:
            return ["The calibration was not used: the data is not known to be a LeRobot arm's."]
        return self._zero.warnings() if self._is_lerobot_arm else []

    def keys(self, columns: Sequence[Column]) -> dict[str, Found[object]]:
        """The robot file's `unit`, `scale` and `offset`."""
        if not columns:
            return _unknown()
        for column in columns:
            if abs(position := self._pose.get(column.joint or "", 0.0)) > 2 * math.tau:
                return _unknown(f"{column.joint} is at {position:.4g}, so the driver does not report radians")
        if not (self._is_lerobot_arm and all(role(column.name) for column in columns)):
            return self._radians(columns)
        scales = [self._scale(column) for column in columns]
        if unknown := [each.why for each in scales if each.value is None]:
            if self._mode.value == "range" or role(columns[0].name) == GRIPPER:  # no `unit` can be right
                return {"scale": Found(None, unknown[0]), "offset": Found(None, "the data's value at 0 rad")}
            return _unknown(unknown[0])
        offsets = [self._offset(column, scale.value or 0.0) for column, scale in zip(columns, scales, strict=True)]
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

    def _offset(self, column: Column, scale: float) -> Found[float]:
        middle = self._zero.middle(column, motor_of(column.name, self._calibration))
        if middle.value is None:
            return middle
        return Found(50 * (role(column.name) == GRIPPER) - scale * middle.value, middle.why)

    def _radians(self, columns: Sequence[Column]) -> dict[str, Found[object]]:
        """Data within -1..1 may be normalised, and so shows nothing."""
        ends = [ends_of(self._urdf, column.joint) for column in columns]
        fits = all(
            -math.inf < low - SLACK <= column.low and column.high <= high + SLACK
            for column, (low, high) in zip(columns, ends, strict=True)
        )
        if fits and reach(columns) > 1 + SLACK:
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
