"""Position and speed limits, from the robot file and from a URDF."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from tt_policy_nodes.errors import InputError

MAX_URDF_CHARACTERS = 8_000_000
JointLimits = tuple[float, float, float]  # low, high, speed

_FREE = (-math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class Limits:
    """One entry for each column, infinite where there is no limit.

    For joint velocities, `low` and `high` still bound the joints' positions. For a pose, `speed` holds the linear
    speed in its first three entries and the turn rate in the others.
    """

    low: np.ndarray
    high: np.ndarray
    speed: np.ndarray

    def equals(self, other: Limits) -> bool:
        return np.array_equal([self.low, self.high, self.speed], [other.low, other.high, other.speed])

    def narrowed(self, joints: Sequence[str], urdf: Mapping[str, JointLimits]) -> Limits:
        """The stricter of these and the URDF's."""
        low, high, speed = np.array([urdf.get(joint, _FREE) for joint in joints]).T
        limits = Limits(np.maximum(self.low, low), np.minimum(self.high, high), np.minimum(self.speed, speed))
        if (empty := limits.low > limits.high).any():
            raise InputError(
                f"The limits of {joints[int(empty.argmax())]} in the URDF and the robot file do not overlap."
            )
        return limits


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


def _number(joint: str, limit: Element, key: str) -> float:
    text = limit.get(key, "0")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise InputError(f"In the URDF, the {key} limit of {joint} is '{text[:40]}', not a number. Run xacro first.")
    return value
