"""Action goals are no topic, so a replay writes each to one of its own, where the verdict finds it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.replay.playback import Recorder

GOAL_SUFFIX = "/_action/goal"  # after the action's name
GOAL_TYPE = "sensor_msgs/msg/JointState"  # which a ParallelGripperCommand's goal is


class GoalRecorder(Recorder):
    def __init__(self, writer: BagWriter, start: int, latency: float = 0.0) -> None:
        super().__init__(writer, start, latency)
        self._bag = writer

    def goal_sent(self, action: str, goal: Mapping[str, Any]) -> None:
        command = goal["command"]
        if "max_effort" in command:  # a GripperCommand
            command = {"position": [command["position"]], "effort": [command["max_effort"]]}
        topic: Publisher = Publisher(
            action + GOAL_SUFFIX, GOAL_TYPE, Qos(), lambda data: self._bag.write(topic, self.time, data), bool
        )
        topic.publish(make(GOAL_TYPE, **command))
