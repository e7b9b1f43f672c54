"""LeRobot's calibration files, which hold the two ends of each motor's travel."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import BaseModel, Field

from tt_policy_nodes.commissioning.names import is_leader, joint_words, sides, words
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import read_at_most, validated

TURN = 4095  # ticks, as LeRobot counts one
DEGREES = math.degrees(1)  # as a scale
ARM = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")  # of the SO, Koch and LeKiwi arms
GRIPPER = "gripper"
_MAX_KIBIBYTES = 64
_PLACE = "LeRobot keeps it as ~/.cache/huggingface/lerobot/calibration/robots/TYPE/ID.json."

_Ticks = Annotated[int, Field(ge=0, le=TURN)]


class Motor(BaseModel):
    drive_mode: Annotated[int, Field(ge=0, le=1)]
    homing_offset: int
    range_min: _Ticks
    range_max: _Ticks

    @property
    def travel(self) -> float:
        """In radians."""
        return (self.range_max - self.range_min) * math.tau / TURN

    @property
    def middle(self) -> float:
        """In ticks."""
        return (self.range_min + self.range_max) / 2


Calibration: TypeAlias = dict[str, Motor]  # by the name that a dataset has for the joint, in a dataset's order


def role(name: str) -> str | None:
    """Which joint of an SO arm this is, whatever its prefix."""
    own = joint_words(name)
    return next((joint for joint in (*ARM, GRIPPER) if own[-len(joint_words(joint)) :] == joint_words(joint)), None)


def motor_of(name: str, calibration: Calibration) -> Motor | None:
    fitting = [motor for own, motor in calibration.items() if (role(own), sides(own)) == (role(name), sides(name))]
    return fitting[0] if len(fitting) == 1 else None


def scale_of(name: str, mode: str, motor: Motor, robot_type: str | None) -> float:
    """For a ROS axis that runs with the motor's ticks."""
    if role(name) != GRIPPER and mode == "degrees":
        return DEGREES
    # Dynamixel motors apply drive_mode themselves, so their ticks already have it.
    is_reversed = motor.drive_mode and {"koch", "omx"}.isdisjoint(words(robot_type or ""))
    return (-1 if is_reversed else 1) * (100 if role(name) == GRIPPER else 200) / motor.travel


def angle_at(ticks: float) -> float:
    """As a driver reports it that counts from the middle of the encoder."""
    return (ticks - 2048) * math.tau / 4096


def read_calibration(paths: Sequence[Path]) -> Calibration:
    """One arm's file, or those of a left and a right arm."""
    if len(paths) <= 1:
        return _read_arm(paths[0]) if paths else {}
    by_side = {"".join(sides(path.stem)): path for path in paths}
    if len(paths) != 2 or by_side.keys() != {"left", "right"}:
        raise ConfigError("Give one calibration file, or for two arms ID_left.json and ID_right.json.")
    return {f"{side}_{name}": motor for side in ("left", "right") for name, motor in _read_arm(by_side[side]).items()}


def _read_arm(path: Path) -> Calibration:
    if path.is_dir():
        files = ", ".join(sorted(str(file.relative_to(path)) for file in path.glob("*.json")))
        raise ConfigError(
            f"{path} is a folder. Name the follower arm's file. {f'It has {files}.' if files else _PLACE}"
        )
    if is_leader(path.stem) or is_leader(path.parent.name):
        raise ConfigError(f"By its name, {path} is a leader arm's calibration. Give the follower's. {_PLACE}")
    try:
        content = json.loads(read_at_most(path, "calibration file", _MAX_KIBIBYTES), object_pairs_hook=_without_repeats)
    except ConfigError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(content, dict) and "motor_names" in content:
        raise ConfigError(
            f"{path} has the format that LeRobot used before June 2025, whose angles count from another pose. "
            "Leave --calibration out, and give 'scale' and 'offset' by hand: see docs/setup.md."
        )
    entries = content.items() if isinstance(content, dict) else ()
    arm = {name: validated(Motor, entry, f"{path}: {name}", ConfigError) for name, entry in entries if role(name)}
    if missing := [joint for joint in (*ARM, GRIPPER) if joint not in map(role, arm)]:
        raise ConfigError(f"{path} is not the calibration of an SO or Koch arm: it lacks {missing[0]}. {_PLACE}")
    for name, motor in arm.items():
        if motor.range_min >= motor.range_max:
            raise ConfigError(
                f"{path}: {name} has a range_min that is not below its range_max. Calibrate the arm again."
            )
    order = {name: (sorted(sides(name)), (*ARM, GRIPPER).index(role(name))) for name in arm}
    return {name: arm[name] for name in sorted(arm, key=order.__getitem__)}


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    names = [name for name, _ in pairs]
    if len(content := dict(pairs)) != len(pairs):
        raise ValueError(f"it has '{max(content, key=names.count)}' twice")
    return content
