"""Telling when a dataset, a calibration and a robot mean the same joint or camera."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_FILLERS = ("joint", "k", "main")  # as in shoulder_pan_joint, kLeftElbow and early LeRobot's main_gripper


def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def bare(name: str) -> str:
    """LeRobot calls a joint's position JOINT.pos."""
    return name.removesuffix(".pos")


def joint_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in words(bare(name)) if word not in _FILLERS)


def sides(name: str) -> set[str]:
    return {"left", "right"}.intersection(words(name))


def is_gripper(name: str) -> bool:
    return not {"gripper", "jaw"}.isdisjoint(words(name))


def is_leader(name: str) -> bool:
    """Of the arm that a person moves, whose joints have the same names as the robot's."""
    return "leader" in words(name) and "follower" not in words(name)


def is_numbered(name: str) -> bool:
    return all(word.isdigit() or word == "motor" for word in joint_words(name))


def namespace_of(topic: str, levels: int = 1) -> str:
    """With a slash at its end."""
    return "/".join(topic.split("/")[:-levels]) + "/"


def match_joints(names: Sequence[str], joints: Collection[str]) -> tuple[str, ...] | None:
    """The joint for each of `names`: of that name, or else of the same words after a prefix that all share."""
    if all(bare(name) in joints for name in names):
        return tuple(map(bare, names))
    spelled = {joint: joint_words(joint) for joint in joints if not is_leader(joint)}
    wanted = [joint_words(name) for name in names]
    if not all(wanted):
        return None
    prefixes = {own[: -len(wanted[0])] for own in spelled.values() if own[-len(wanted[0]) :] == wanted[0]}
    matches = []
    for prefix in prefixes:
        found = [[joint for joint, own in spelled.items() if own == prefix + each] for each in wanted]
        if all(len(each) == 1 for each in found):
            matches.append(tuple(joint for (joint,) in found))
    return matches[0] if len(matches) == 1 and len(set(matches[0])) == len(names) else None
