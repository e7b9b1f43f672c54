"""The robot's names for the joints of the training data, and the topic and URDF that go with them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.names import bare, is_leader, is_numbered, match_joints, namespace_of, sides, words
from tt_policy_nodes.commissioning.training import Names

_NOT_MEASURED = {"cmd", "command", "commands", "desired", "goal", "target"}
_NOT_POSITIONS = {"effort", "qvel", "torque", "vel", "velocities", "velocity"}


@dataclass(frozen=True)
class Joints:
    names: Found[Names]
    topics: Found[Names]


class RobotJoints:
    def __init__(self, evidence: Evidence, trained: Sequence[str]) -> None:
        """`trained` are all known names of the state's columns."""
        self._survey, self._urdf, self._trained = evidence.survey, evidence.urdf, trained
        self._topics = {
            topic: positions
            for topic, positions in (self._survey.positions if self._survey else {}).items()
            if topic.startswith(evidence.namespace) and not is_leader(topic) and _NOT_MEASURED.isdisjoint(words(topic))
        }
        self.is_heard = bool(self._topics)
        self._usual_topic = f"{evidence.namespace}joint_states"

    def find(self, key: str, trained: Found[Names]) -> Joints:
        is_position = _NOT_POSITIONS.isdisjoint(words(key))
        names = self._names(trained) if is_position else Found(None, "give 'field' too, if they are not positions")
        return Joints(names, self._topics_of(names.value))

    def positions(self, joints: Joints) -> dict[str, float]:
        return {name: at for topic in joints.topics.value or () for name, at in self._topics.get(topic, {}).items()}

    def _names(self, trained: Found[Names]) -> Found[Names]:
        if trained.value is None:
            return trained
        if self._survey and self._topics:
            known, origin = {name for joints in self._topics.values() for name in joints}, self._survey.origin
        elif self._urdf:
            known, origin = set(self._urdf.types), self._urdf.origin
        elif all(name.endswith(".pos") for name in trained.value):
            return Found(tuple(map(bare, trained.value)), f"from {trained.why}; no robot has confirmed them")
        else:
            return Found(None, f"{trained.why} has {', '.join(trained.value)}, which may not be the robot's names")
        if matched := self._match(trained.value, known):
            return Found(matched, f"from {trained.why}, as {origin} spells them")
        hint = ". Two arms need joints of different names" if sides(trained.value[0]) and len(self._topics) > 1 else ""
        theirs = ", ".join(sorted(known))
        return Found(None, f"{trained.why} has {', '.join(map(bare, trained.value))}, and {origin} has {theirs}{hint}")

    def _match(self, names: Names, known: Collection[str]) -> Names | None:
        if set(names) <= set(self._trained) and (every := match_joints(self._trained, known)):
            return tuple(every[self._trained.index(name)] for name in names)
        # Numbers may start at 0 in one place and at 1 in the other, so they count only if all are there.
        return None if any(map(is_numbered, names)) else match_joints(names, known)

    def _topics_of(self, joints: Names | None) -> Found[Names]:
        if not (self._survey and self._topics):
            return Found((self._usual_topic,), "ROS's usual name; no robot has confirmed it")
        chosen = []
        for joint in joints or [None]:
            having = [topic for topic, names in self._topics.items() if joint is None or joint in names]
            having = [topic for topic in having if topic.endswith("/joint_states")] or having
            if len(having) != 1:
                return Found(None, f"one of {', '.join(sorted(having))}. --namespace chooses a robot")
            chosen += having
        return Found(tuple(dict.fromkeys(chosen)), f"from {self._survey.origin}")


def description_topic(evidence: Evidence, joint_topics: Collection[str]) -> str | None:
    """The one in the joints' namespace, or else the nearest above it."""
    homes = [*joint_topics] or [evidence.namespace]
    topics = evidence.survey.descriptions if evidence.survey else {}
    return max((it for it in topics if all(home.startswith(namespace_of(it)) for home in homes)), key=len, default=None)
