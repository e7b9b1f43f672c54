"""Limits on position and its derivatives, from the robot file and from a URDF."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from tt_policy_nodes.errors import InputError

MAX_URDF_CHARACTERS = 8_000_000
JointLimits = tuple[float, float, float]  # low, high, speed

_FREE = (-math.inf, math.inf, math.inf)
_BOUNDS = ("low", "high", "speed", "acceleration", "jerk")


@dataclass(frozen=True)
class Limits:
    """One entry for each column, infinite where there is no limit.

    For joint velocities, `low` and `high` still bound the joints' positions. For a pose, `speed` holds the linear
    speed in its first three entries and the turn rate in the others.
    """

    low: np.ndarray
    high: np.ndarray
    speed: np.ndarray
    acceleration: np.ndarray = field(default_factory=lambda: np.array(math.inf))
    jerk: np.ndarray = field(default_factory=lambda: np.array(math.inf))
    continuous: np.ndarray = field(default_factory=lambda: np.array(False))  # whole turns make no difference
    sliding: np.ndarray = field(default_factory=lambda: np.array(False))  # in metres

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, np.full(self.low.shape, value))

    @property
    def has_dynamics(self) -> bool:
        return bool(np.isfinite(self.acceleration).any() or np.isfinite(self.jerk).any())

    def equals(self, other: Limits) -> bool:
        """In what bounds a motion."""
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in _BOUNDS)

    def braking_time(self, speed: np.ndarray) -> float:
        """Seconds in which every column can come to rest. Zero without limits on acceleration and jerk."""
        return float((speed / self.acceleration + 2 * np.sqrt(speed / self.jerk)).max())

    def slowed(self, pace: float) -> Limits:
        """Those of a motion that keeps these limits when it is played 1 / `pace` times as fast."""
        if pace == 1:
            return self
        return replace(
            self, speed=self.speed * pace, acceleration=self.acceleration * pace**2, jerk=self.jerk * pace**3
        )

    def nearest_turn(self, positions: np.ndarray, near: np.ndarray) -> np.ndarray:
        """`positions`, with each continuous joint's moved by whole turns to where `near` is."""
        if not self.continuous.any():
            return positions
        return positions + math.tau * np.round((near - positions) / math.tau) * self.continuous

    def narrowed(self, joints: Sequence[str], urdf: Mapping[str, JointLimits]) -> Limits:
        """The stricter of these and the URDF's."""
        return self.within(Limits(*np.array([urdf.get(joint, _FREE) for joint in joints]).T), joints, "the URDF")

    def within(self, other: Limits, joints: Sequence[str], origin: str) -> Limits:
        upper = {name: np.minimum(getattr(self, name), getattr(other, name)) for name in _BOUNDS[1:]}
        limits = replace(self, low=np.maximum(self.low, other.low), **upper)
        if (empty := limits.low > limits.high).any():
            raise InputError(
                f"The limits of {joints[int(empty.argmax())]} in {origin} and the robot file do not overlap."
            )
        return limits

    def typed(self, types: Sequence[str | None]) -> Limits:
        """With the URDF's type of each joint. One that is given ends is not continuous."""
        is_endless = np.isinf(self.low) & np.isinf(self.high)
        continuous = is_endless & np.array([kind == "continuous" for kind in types])
        return replace(self, continuous=continuous, sliding=np.array([kind == "prismatic" for kind in types]))


def concatenated(parts: Iterable[Limits]) -> Limits:
    return Limits(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def parse_urdf(text: str) -> Element:
    if len(text) > MAX_URDF_CHARACTERS:
        raise InputError(f"The URDF is longer than {MAX_URDF_CHARACTERS} characters.")
    try:
        robot = ElementTree.fromstring(text.lstrip("\ufeff \t\r\n"))
    except DefusedXmlException:
        raise InputError("The URDF declares XML entities, which are not expanded. Write their values out.") from None
    except ParseError as error:
        raise InputError(f"The URDF is not valid XML: {error}.") from error
    if robot.tag != "robot":
        raise InputError(f"The URDF starts with <{robot.tag}>, not <robot>.")
    return robot


def joint_limits(robot: Element) -> dict[str, JointLimits]:
    limits = {}
    for joint in robot.findall("joint"):  # not deeper: <ros2_control> and <transmission> have joints of their own
        name, limit = joint.get("name", ""), joint.find("limit")
        if limit is None or joint.get("type") == "fixed":
            continue
        low, high, speed = (_number(name, limit, key) for key in ("lower", "upper", "velocity"))
        if joint.get("type") == "continuous" or not {"lower", "upper"} & limit.attrib.keys():
            low, high = -math.inf, math.inf
        limits[name] = (low, high, speed if speed > 0 else math.inf)  # exporters write 0 for "not known"
    return limits


def joint_types(robot: Element) -> dict[str, str]:
    return {joint.get("name", ""): joint.get("type", "") for joint in robot.findall("joint")}


def _number(joint: str, limit: Element, key: str) -> float:
    text = limit.get(key, "0")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise InputError(f"In the URDF, the {key} limit of {joint} is '{text[:40]}', not a number. Run xacro first.")
    return value
