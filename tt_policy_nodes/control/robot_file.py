"""Reading a robot file, with errors that name the place and the remedy."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tt_policy_nodes.control.robot import VERSION, Robot
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import HUB_NAME, parse_yaml, read_at_most
from tt_policy_nodes.schema import explain

MAX_KIBIBYTES = 256


def load_robot(file: str | os.PathLike[str]) -> Robot:
    if not str(file):
        raise ConfigError("No robot file is named. Set 'robot' to its path; `tt-policy init` writes one to fill in.")
    path = Path(file).expanduser()
    robot = parse_robot(parse_yaml(read_at_most(path, "robot file", MAX_KIBIBYTES), path), str(path))
    # Paths count from the robot file's folder.
    if robot.joint_limits:
        robot = robot.model_copy(update={"joint_limits": str(path.parent / Path(robot.joint_limits).expanduser())})
    poses = dict(robot.start_poses)
    for name, pose in poses.items():
        folder = path.parent / Path(pose.dataset or "").expanduser()
        if pose.dataset and (os.path.lexists(folder) or not HUB_NAME.fullmatch(pose.dataset)):
            poses[name] = pose.model_copy(update={"dataset": str(folder)})
    return robot.model_copy(update={"start_poses": poses}) if poses else robot


def parse_robot(content: Any, origin: str = "The robot file") -> Robot:
    if not isinstance(content, dict):
        raise ConfigError(f"{origin} must hold the keys embodiment, fps, cameras, state and actions.")
    # Checked first, because a later version has keys that would be reported as misspelt.
    version = content.get("version", VERSION)
    if isinstance(version, (int, float, str)) and str(version).strip() not in (f"{VERSION}", f"{VERSION}.0"):
        raise ConfigError(f"{origin} has version {version}, and this release reads version {VERSION}. Upgrade it.")
    try:
        return Robot.model_validate(content)
    except ValidationError as error:
        problems: dict[tuple[Any, ...], str] = {}
        for problem in error.errors():
            place = problem["loc"]
            if not any(known[: len(place)] == place for known in problems):  # a list fails along with its item
                problems[place] = _explain(problem)
        raise ConfigError(f"{origin}: {' '.join([*filter(None, problems.values())][:5])}") from None


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(str(part) for part in problem["loc"] if isinstance(part, str)) or "the top level"
    if ".controller_state." in place:  # once for each of its two forms
        return f"{place.rpartition('.')[0]} must be a topic, true or false." if place.endswith(".bool") else ""
    given = reprlib.repr(problem["input"])
    if place.startswith("cameras.") and place.endswith(".size"):
        return f"{place} must be [width, height] in pixels."
    if problem["type"] == "string_pattern_mismatch":
        return f"{place} is {given}, which is no ROS name. Use letters, digits and _ between slashes."
    return explain(problem, place)
