"""Where a ROS driver has the 0 rad of a LeRobot arm's joints. Only the URDF can tell, and the robot's pose refute."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tt_policy_nodes.commissioning.calibration import ARM, GRIPPER, Calibration, Motor, angle_at, motor_of, role
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.joint_mode import Column
from tt_policy_nodes.commissioning.names import words
from tt_policy_nodes.commissioning.urdf import Urdf, configured_servos, ends_of
from tt_policy_nodes.errors import ConfigError

ZEROS = ("middle", "ticks")  # 0 rad is in the middle of the travel, or at tick 2048
SLACK = 0.15  # rad, between two descriptions of one end of a travel
_FEETECH_DRIVER = "feetech_ros2_driver/"
# Plugins that read no motor themselves, and so have the URDF's own zero.
_STAND_INS = {"fake", "gazebo", "gz", "ign", "isaac", "mock", "mujoco", "topic"}
_ASSUMED = Found("middle", "assumed from the URDF's centred limits")
_ASK = "Say where the driver's 0 rad is with --zero: see docs/setup.md"


class Zero:
    def __init__(
        self,
        given: str | None,
        urdf: Urdf | None,
        calibration: Calibration,
        state: Sequence[Column],
        pose: Mapping[str, float],
    ) -> None:
        """`given` is the user's word, and `pose` is where the robot's joints are."""
        self._urdf, self._pose = urdf, pose
        self._columns = [column for column in state if role(column.name)]
        self._motors = {it: motor for it in self._columns if (motor := motor_of(it.name, calibration))}
        self._kind = Found(given, "as --zero says") if given else self._by_urdf()
        # One driver serves all the joints, so a single one that is out of place refutes it for the others too.
        refutations = (self._beyond_travel(column, motor) for column, motor in self._motors.items())
        if not given and (refutation := next(filter(None, refutations), None)):
            self._kind = Found(None, f"{refutation}. {_ASK}")

    @property
    def is_assumed(self) -> bool:
        return self._kind is _ASSUMED

    def middle(self, column: Column, motor: Motor | None) -> Found[float]:
        """The ROS angle in the middle of a joint's travel."""
        refutation = motor and self._beyond_travel(column, motor)
        return Found(None, refutation) if refutation else self._middle(column, motor)

    def warnings(self) -> list[str]:
        if not self.is_assumed:
            return []
        shifts = {
            column.joint: math.degrees(abs(angle_at(motor.middle) - middle))
            for column, motor in self._motors.items()
            if (middle := self._middle(column, motor).value) is not None
        }
        by = ", ".join(f"{joint} {shift:.1f}" for joint, shift in shifts.items())
        return [
            "The URDF does not say where the driver's 0 rad is. The offsets assume angles that run with the motors' "
            "ticks, from the middle of each travel, as LeRobot's degrees do. For a driver that counts from tick 2048 "
            f"they are off{by and f' (in degrees: {by})'}: remove the file, and run init again with --zero ticks."
        ]

    def _beyond_travel(self, column: Column, motor: Motor) -> str | None:
        middle, position = self._middle(column, motor).value, self._pose.get(column.joint or "", math.nan)
        if middle is None or math.isnan(position) or abs(position - middle) <= motor.travel / 2 + SLACK:
            return None
        return f"{column.joint} is at {position:.3g}, beyond its travel with the zero '{self._kind.value}'"

    def _middle(self, column: Column, motor: Motor | None) -> Found[float]:
        kind = self._kind
        if kind.value is None:
            return Found(None, kind.why)
        if kind.value == "middle" and role(column.name) != GRIPPER:
            return Found(0.0, f"0 rad is the middle of the travel, {kind.why}")
        if motor is None:
            return Found(None, "this takes --calibration")
        if kind.value == "ticks":
            return Found(angle_at(motor.middle), f"0 rad is tick 2048, {kind.why}")
        closed = ends_of(self._urdf, column.joint)[0]
        if not -2 * SLACK < closed < SLACK:
            return Found(None, "the value at 0 rad. A URDF whose gripper closes near 0, at its lower limit, would tell")
        return Found(closed + motor.travel / 2, f"closed at the URDF's lower limit, {kind.why}")

    def _by_urdf(self) -> Found[str]:
        urdf, columns = self._urdf, self._columns
        if urdf is None or not all(column.joint in urdf.types for column in columns):
            return Found(None, f"no URDF has these joints. {_ASK}")
        drivers = {urdf.drivers.get(str(column.joint), "") for column in columns}
        if all(driver.startswith(_FEETECH_DRIVER) for driver in drivers):
            if move := next(filter(None, (self._feetech_move(urdf, column) for column in columns)), None):
                return Found(None, f"{move}. {_ASK}")
            return Found("ticks", "as feetech_ros2_driver counts, which the URDF names")
        as_ticks = [
            (ends_of(urdf, column.joint), (angle_at(motor.range_min), angle_at(motor.range_max)))
            for column, motor in self._motors.items()
        ]
        if as_ticks and all(np.allclose(*pair, atol=0.01) for pair in as_ticks):
            return Found("ticks", "as the URDF's limits show")
        # Drivers of both kinds ship the same URDF, so its limits say nothing of one that reads the motors.
        if unknown := sorted(driver for driver in drivers if driver and _STAND_INS.isdisjoint(words(driver))):
            return Found(None, f"the zero of the driver {unknown[0]} is not known. {_ASK}")
        # Both limits of a continuous joint are infinite, and their sum is then no number.
        if any(abs(sum(ends_of(urdf, it.joint))) > 2 * SLACK for it in columns if role(it.name) in ARM):
            return Found(None, f"the URDF's limits are not centred on 0. {_ASK}")
        return _ASSUMED

    def _feetech_move(self, urdf: Urdf, column: Column) -> str | None:
        """That driver writes a homing_offset that it is given into the servo, over the calibration's."""
        given, origin = urdf.parameters[str(column.joint)], "the URDF"
        if file := given.get("joint_config_file"):
            try:
                given, origin = given | configured_servos(Path(file)).get(given.get("id", ""), {}), "the driver"
            except ConfigError as error:
                return f"the driver's joint_config_file may move its zero. {error}".removesuffix(".")
        usual = {"offset": 2048}
        if motor := self._motors.get(column):
            usual["homing_offset"] = motor.homing_offset
        other = [name for name, value in usual.items() if given.get(name, str(value)) != str(value)]
        return f"{origin} moves the zero of {column.joint} by its own {other[0]}" if other else None
