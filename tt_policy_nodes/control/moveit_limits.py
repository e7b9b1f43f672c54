"""Reading the `joint_limits.yaml` of a MoveIt configuration."""

from __future__ import annotations

import difflib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.robot import Number
from tt_policy_nodes.errors import ConfigError, in_known_case
from tt_policy_nodes.files import parse_yaml, read_at_most

_MAX_KIBIBYTES = 256
_RATES = ("velocity", "acceleration", "jerk")
_MISSPELT = 0.9  # an unknown key this similar to one of ours is a typo
_OTHERS = {"has_deceleration_limits", "max_deceleration"}  # but these are not


class _Joint(BaseModel):
    """Keys that are not listed, such as efforts, are another program's."""

    has_position_limits: bool | None = None
    has_velocity_limits: bool | None = None
    has_acceleration_limits: bool | None = None
    has_jerk_limits: bool | None = None
    min_position: Number | None = None
    max_position: Number | None = None
    max_velocity: Number | None = None
    max_acceleration: Number | None = None
    max_jerk: Number | None = None


class MoveItLimits:
    def __init__(self, file: str) -> None:
        self.path = path = Path(file).expanduser()
        joints = _section(parse_yaml(read_at_most(path, "file of joint limits", _MAX_KIBIBYTES), path))
        if not isinstance(joints, dict):
            raise ConfigError(f"{path} must hold the key joint_limits, with an entry for each joint.")
        self._joints = {str(name).strip(): self._row(name, given) for name, given in joints.items()}

    def __contains__(self, joint: str) -> bool:
        return joint in self._joints

    def of(self, joints: Sequence[str]) -> Limits:
        free = [-math.inf, *[math.inf] * 4]
        return Limits(*np.array([self._joints.get(joint, free) for joint in joints]).T)

    def _row(self, name: str, given: Any) -> list[float]:
        if not isinstance(given, dict):
            raise ConfigError(f"{self.path}: {name} must hold keys and values, such as max_velocity.")
        given = {in_known_case(key, _Joint.model_fields): value for key, value in given.items()}
        for key in given.keys() - _Joint.model_fields.keys() - _OTHERS:
            if near := difflib.get_close_matches(str(key), _Joint.model_fields, 1, _MISSPELT):
                raise ConfigError(f"{self.path}: {name} has no key '{key}'. Did you mean '{near[0]}'?")
        try:
            joint = _Joint.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, (name, *problem["loc"])))
            raise ConfigError(f"{self.path}: {place} is {problem['input']!r:.40}. {problem['msg']}.") from None

        def limit(kind: str, key: str, free: float) -> float:
            is_set, value = getattr(joint, f"has_{kind}_limits"), getattr(joint, key)
            is_usable = value is not None and (kind == "position" or value > 0)
            if is_set and not is_usable:
                raise ConfigError(f"{self.path}: {name} has {kind} limits, and its {key} is {value or 'missing or 0'}.")
            return value if is_usable and is_set is not False else free

        ends = [limit("position", "min_position", -math.inf), limit("position", "max_position", math.inf)]
        return [*ends, *(limit(rate, f"max_{rate}", math.inf) for rate in _RATES)]


def _section(content: Any, depth: int = 4) -> Any:
    """At the top in MoveIt's own file, and below a node's name and `ros__parameters` in a parameter file."""
    if not isinstance(content, dict) or not depth:
        return None
    for key, value in content.items():
        if in_known_case(key, ["joint_limits"]) == "joint_limits":
            return value
    return next(filter(None, (_section(value, depth - 1) for value in content.values())), None)
