"""What a URDF says of a robot's joints and of their driver."""

from __future__ import annotations

import math
import os
from pathlib import Path
from xml.etree.ElementTree import Element

from tt_policy_nodes.control.limits import MAX_URDF_CHARACTERS, joint_limits, joint_types, parse_urdf
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.files import parse_yaml, read_at_most

_MAX_CONFIG_KIBIBYTES = 64


class Urdf:
    def __init__(self, text: str, origin: str) -> None:
        self.origin = origin
        try:
            robot = parse_urdf(text)
            self.limits = joint_limits(robot)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error
        if any("xacro}" in element.tag for element in robot.iter()):
            raise InputError(f"{origin} has xacro macros. Run xacro first.")
        self.types = {name: kind for name, kind in joint_types(robot).items() if kind != "fixed"}
        # By joint, from <ros2_control>.
        self.drivers: dict[str, str] = {}
        self.parameters: dict[str, dict[str, str]] = {}  # its own and its driver's
        self.interfaces: dict[str, set[str]] = {}
        for system in robot.findall("ros2_control"):
            for joint in system.findall("joint"):
                name = joint.get("name", "")
                self.drivers[name] = system.findtext("hardware/plugin", "").strip()
                self.parameters[name] = _values(system.findall("hardware/param") + joint.findall("param"))
                self.interfaces[name] = {it.get("name", "") for it in joint.findall("command_interface")}


def read_urdf(path: Path) -> Urdf:
    content = read_at_most(path, "URDF", MAX_URDF_CHARACTERS >> 10)
    return Urdf(content.decode(errors="replace"), str(path))


def ends_of(urdf: Urdf | None, joint: str | None) -> tuple[float, float]:
    limits = urdf.limits.get(joint or "") if urdf else None
    return limits[:2] if limits else (-math.inf, math.inf)


def configured_servos(path: Path) -> dict[str, dict[str, str]]:
    """The parameters in feetech_ros2_driver's joint_config_file, by each servo's id. They win over the URDF's."""
    # A serial port that was named by mistake must not be opened. Path.is_file raises in another user's home.
    if not os.path.isfile(path):  # noqa: PTH113
        raise ConfigError(f"{path} is no file on this machine.")
    content = parse_yaml(read_at_most(path, "file", _MAX_CONFIG_KIBIBYTES), path)
    joints = content.get("joints") if isinstance(content, dict) else None
    if not isinstance(joints, dict) or not all(isinstance(each, dict) and "id" in each for each in joints.values()):
        raise ConfigError(f"{path} has no 'joints' with an 'id' each.")
    return {str(each["id"]): {name: str(value) for name, value in each.items()} for each in joints.values()}


def _values(parameters: list[Element]) -> dict[str, str]:
    return {each.get("name", ""): (each.text or "").strip() for each in parameters}
