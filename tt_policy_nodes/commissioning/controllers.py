"""Which controller takes each joint's commands."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tt_policy_nodes.commissioning.calibration import ARM, role
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.names import is_gripper, is_leader, namespace_of, sides, words
from tt_policy_nodes.commissioning.survey import Controller
from tt_policy_nodes.commissioning.urdf import Urdf

_NOT_POSITIONS = {"effort", "torque", "velocity"}
_PLAIN_WORDS = {"controller", "joint", "position", "scaled", "trajectory"}  # which name no part of a robot


class Controllers:
    def __init__(self, evidence: Evidence, joint_topics: Collection[str], urdf: Urdf | None) -> None:
        def is_this_robots(topic: str) -> bool:
            own, homes = namespace_of(topic, 2), map(namespace_of, joint_topics)
            is_near = any(own.startswith(home) or home.startswith(own) for home in homes)
            return is_near and topic.startswith(evidence.namespace) and not is_leader(topic)

        seen = evidence.survey.controllers.values() if evidence.survey else ()
        self._all = [each for each in seen if is_this_robots(each.topic) and _takes_positions(each)]
        self._urdf = urdf

    def of(self, joint: str) -> list[Controller]:
        """Those that may take it. More than one leaves the choice to the user."""
        listing = [each for each in self._all if joint in (each.joints or ())]
        named = [each for each in self.unexplained if self._is_named_for(each, joint)]
        # Only one controller can hold a joint, and an inactive one still subscribes.
        for is_active in (True, None, False):
            for controllers in (listing, named):
                if found := [each for each in controllers if each.is_active is is_active]:
                    return found
        return []

    @property
    def unexplained(self) -> list[Controller]:
        """Those whose joints are not known."""
        return [each for each in self._all if each.joints is None]

    def _is_named_for(self, controller: Controller, joint: str) -> bool:
        if sides(controller.topic) != sides(joint) or is_gripper(controller.topic) != is_gripper(joint):
            return False
        if controller.route == "command_topic":  # its numbers could as well be speeds or efforts
            interfaces = (self._urdf and self._urdf.interfaces.get(joint)) or {"position"}
            return is_gripper(joint) and interfaces == {"position"} and controller.width in (None, 1)
        if is_gripper(joint):
            return True
        # Other robots' names do not say which joints are the arm's. A wrong controller would refuse the trajectory.
        name = set(words(controller.topic.split("/")[-2]))
        return controller.route == "trajectory_topic" and role(joint) in ARM and ("arm" in name or name <= _PLAIN_WORDS)


def _takes_positions(controller: Controller) -> bool:
    is_named_otherwise = controller.route == "command_topic" and not _NOT_POSITIONS.isdisjoint(words(controller.topic))
    return controller.interface == "position" and not is_named_otherwise


def misfit(controller: Controller, commanded: Sequence[str]) -> str | None:
    """Why a controller cannot take what the policy has for it. `commanded` is in the robot file's order."""
    if controller.joints is None:
        if len(commanded) > 1 and controller.route != "trajectory_topic":
            return f"{controller.topic} does not say which of {', '.join(commanded)} it takes"
        return None
    if missing := [joint for joint in controller.joints if joint not in commanded]:
        return f"{controller.topic} also needs {', '.join(missing)}, for which no action is known"
    if controller.route == "command_topic" and tuple(commanded) != controller.joints:
        return f"{controller.topic} takes {', '.join(controller.joints)}. Put its joints in this file's order"
    return None
