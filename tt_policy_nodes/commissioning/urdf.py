"""What a URDF says of a robot's joints and of their driver."""

from __future__ import annotations

from pathlib import Path

from tt_policy_nodes.control.limits import MAX_URDF_CHARACTERS, joint_limits, joint_types, parse_urdf
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import read_at_most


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
        self.parameters: dict[str, dict[str, str]] = {}
        self.interfaces: dict[str, set[str]] = {}
        for system in robot.findall("ros2_control"):
            for joint in system.findall("joint"):
                name = joint.get("name", "")
                self.drivers[name] = system.findtext("hardware/plugin", "").strip()
                self.parameters[name] = {it.get("name", ""): (it.text or "").strip() for it in joint.findall("param")}
                self.interfaces[name] = {it.get("name", "") for it in joint.findall("command_interface")}


def read_urdf(path: Path) -> Urdf:
    content = read_at_most(path, "URDF", MAX_URDF_CHARACTERS >> 10)
    return Urdf(content.decode(errors="replace"), str(path))
