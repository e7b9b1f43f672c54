"""The robot's URDF, as far as it has been heard, and the limits that follow from it and the robot file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from xml.etree.ElementTree import Element

import numpy as np

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits, joint_limits, joint_types, parse_urdf
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host

_START_SLACK = 0.1  # how far beyond a limit a motion may start: arms at rest sag against their stops


class RobotDescription:
    def __init__(
        self,
        host: Host,
        robot: Robot,
        groups: Sequence[Group],
        on_change: Callable[[Element], None] = lambda urdf: None,
    ) -> None:
        self._groups, self._on_change = [group for group in groups if group.action.route], on_change
        self.limits = {group.name: group.limits for group in self._groups}
        self._text: str | None = None
        self._types: dict[str, str] = {}
        self._wrapping: set[str] = set()
        self.continuous_joints: set[str] = set()  # of those that are commanded
        self.urdf_limits = {group.name: _free(group) for group in self._groups}  # the URDF's alone
        # In a namespace, the robot's own description overrules the one at the root.
        names = [robot.urdf_topic] if robot.urdf_topic else ["robot_description", "/robot_description"]
        topics = {host.resolve(name): name for name in names}
        self.topic, self._best_rank = next(iter(topics)), len(topics)
        for rank, name in enumerate(topics.values()):
            host.subscribe(name, "std_msgs/msg/String", Qos(transient_local=True), partial(self._take, rank))
        self.problem = f"No URDF has come on {self.topic}, the robot file's urdf_topic." if robot.urdf_topic else None

    def note_wrapping(self, joints: set[str]) -> None:
        """Joints whose positions wrap are continuous, with or without a URDF."""
        if joints != self._wrapping:
            self._wrapping = joints
            self._apply_types()

    def cannot_start(self, group: Group, measured: np.ndarray) -> str | None:
        """Why not, if a group is so far outside its limits that a first command within them would be a leap."""
        limits = self.limits[group.name]
        beyond = np.maximum(limits.low - measured, measured - limits.high)
        if group.is_velocity or beyond.max() <= _START_SLACK:
            return None
        column = int(beyond.argmax())
        return (
            f"{group.columns[column]} is at {measured[column]:.3g}, outside its limits of {limits.low[column]:.3g} to "
            f"{limits.high[column]:.3g}. Move it inside them, or mend the limits."
        )

    def findings(self) -> list[Finding]:
        if self.problem:
            return [Finding("error", self.problem)]
        findings = []
        for group in self._groups:
            limits = self.limits[group.name]
            free = np.isinf(limits.speed) & (np.isinf(limits.high) | (group.kind != "twist"))
            if group.is_discrete or not free.any():
                findings.append(Finding("ok", f"actions.{group.name} needs no further limits."))
                continue
            names = ", ".join(np.array(group.columns)[free])
            other = f", or publish a URDF with these joints on {self.topic}" if group.has_joints else ""
            keys = "'max_speed' and 'max_turn_rate'" if group.kind == "pose" else "'max_speed'"
            findings.append(
                Finding("warning", f"actions.{group.name} has no speed limit for {names}. Give {keys}{other}.")
            )
        return findings

    def _apply_types(self) -> None:
        types = {**self._types, **dict.fromkeys(self._wrapping, "continuous")}
        for group in self._groups:
            if group.has_joints:
                self.limits[group.name] = self.limits[group.name].typed([types.get(it) for it in group.columns])
        self.continuous_joints = {
            joint
            for group in self._groups
            if group.has_joints
            for joint in compress(group.columns, self.limits[group.name].continuous)
        }

    def _take(self, rank: int, message: Message) -> None:
        if rank > self._best_rank:
            return
        self._best_rank = rank
        try:
            urdf = parse_urdf(message.data)
            joints = joint_limits(urdf)
            limits = {
                group.name: group.limits.narrowed(group.columns, joints) for group in self._groups if group.has_joints
            }
        except InputError as error:
            self.problem = f"{self.topic}: {error}"
            raise
        self.problem = None
        if message.data != self._text:
            self._text = message.data
            self.limits.update(limits)
            self.urdf_limits.update({it.name: _free(it).narrowed(it.columns, joints) for it in self._groups})
            self._types = joint_types(urdf)
            self._apply_types()
            self._on_change(urdf)


def _free(group: Group) -> Limits:
    infinite = np.full(len(group.columns), np.inf)
    return Limits(-infinite, infinite, infinite)
