"""Goals for a gripper's action server. A stop leaves the goal as it is, and so what the gripper carries."""

from __future__ import annotations

from collections.abc import Callable

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.controllers import GRIPPER_COMMAND, PARALLEL_GRIPPER_COMMAND, gripper_goal
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.routes import Output

_DEADBAND = 0.05  # of the gripper's travel: each goal interrupts the last, so noise must not make goals
_REPEAT = SECOND // 4  # a goal that is not accepted by then is sent again
_PATIENCE = SECOND  # and after this long without one that is, the robot holds


class GripperOutput(Output):
    def __init__(self, host: Host, group: Group, timeline: Timeline, inputs: RobotInputs, travel: float) -> None:
        """`travel` is the range of the training data, in ROS units."""
        super().__init__(host, [group], timeline, inputs)
        self._group, self._name, self._deadband = group, str(group.action.gripper_action), _DEADBAND * travel
        self._type = GRIPPER_COMMAND
        self._client = host.action_client(self._name, self._type)
        self._goal: float | None = None
        self._replies: list[Callable[[], bool | None]] = []  # to the last sendings of a goal that is not yet accepted
        self._sent = self._failing_since = 0

    def look_at_graph(self) -> None:
        """An action's type shows in that of its feedback topic, which only the server publishes."""
        offers = self._host.publishers_of(f"{self._host.resolve(self._name)}/_action/feedback")
        served = {offer.type.removesuffix("_FeedbackMessage") for offer in offers}
        if self._type not in served and (known := served & {GRIPPER_COMMAND, PARALLEL_GRIPPER_COMMAND}):
            self._client.close()
            self._type, self._goal, self._replies = known.pop(), None, []
            self._client = self._host.action_client(self._name, self._type)

    def warnings(self) -> list[str]:
        if self._type == GRIPPER_COMMAND and not self._group.action.max_effort:
            return [
                f"actions.{self._group.name} has a max_effort of 0, with which a controller that commands effort "
                "does not move at all. Give 'max_effort'."
            ]
        return []

    def problem(self, now: int) -> str | None:
        if not self._client.is_ready():
            self._goal, self._replies = None, []  # a server that returns has forgotten it
            return f"Nobody serves the action {self._name}."
        if self._is_unaccepted() and now - self._failing_since > _PATIENCE:
            how = "answer" if self._replies[-1]() is None else "accept"
            return f"{self._name} does not {how} the goals for {self._group.columns[0]}. Is its controller active?"
        return None

    def tick(self, now: int) -> None:
        if self._timeline.end is not None:
            self._follow(now)
        if self._goal is not None and self._is_unaccepted() and now - self._sent >= _REPEAT:
            self._send(self._goal, now)

    def finish(self, now: int) -> None:
        self._follow(now)

    def lose_time(self, reached: int, now: int) -> None:
        self._sent, self._failing_since = self._sent + now - reached, self._failing_since + now - reached

    def release(self, now: int) -> None:
        self._goal, self._replies = None, []

    def _follow(self, now: int) -> None:
        if now < self._timeline.departure and self._goal is None:
            return
        position = float(self._timeline.command(self._group.name, now)[0])
        if self._goal is None or abs(position - self._goal) > self._deadband:
            # Goals that follow each other faster than they are answered are no failure, if the answers come.
            if not self._is_unaccepted() or any(reply() for reply in self._replies):
                self._failing_since, self._replies = now, []
            self._goal = position
            self._send(position, now)

    def _send(self, position: float, now: int) -> None:
        self._replies = [*self._replies[-99:], self._client.send(gripper_goal(self._type, self._group, position))]
        self._sent = now

    def _is_unaccepted(self) -> bool:
        return bool(self._replies) and not self._replies[-1]()
