"""Whether a controller without a state topic is active, as far as ros2_control announces that.

Every controller publishes its changes on `transition_event`, at once. From Jazzy on, its manager also latches the
states on `activity`, which covers a controller that was inactive before the node began.
"""

from __future__ import annotations

from contextlib import suppress

from tt_policy_nodes.control.following import LAG
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.control import ACTIVITY
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host

TRANSITION_EVENT = "lifecycle_msgs/msg/TransitionEvent"
_ACTIVE = 3  # lifecycle_msgs/State's PRIMARY_STATE_ACTIVE
_SETTLING = 2 * LAG  # in which a robot comes to rest at the command that its controller kept


class Lifecycle:
    def __init__(self, host: Host, command_topic: str) -> None:
        """A controller's topics lie in its own name, and its manager beside it."""
        self._host, self._controller = host, command_topic.rpartition("/")[0]
        namespace, _, self._name = self._controller.rpartition("/")
        self._events = f"{self._controller}/transition_event"
        self._activity = f"{namespace}/controller_manager/activity"
        self._witness: str | None = None  # the topic that has called it inactive
        self._activated: int | None = None  # when, until the robot has settled
        if self._name:
            with suppress(ConfigError):  # where ROS lacks a type, nothing publishes it either
                host.subscribe(self._events, TRANSITION_EVENT, Qos(depth=10), self._take_event)
                host.subscribe(self._activity, ACTIVITY, Qos(transient_local=True), self._take_activity)

    @property
    def problem(self) -> str | None:
        if self._witness:
            return f"The controller {self._controller} is inactive."
        return None if self._activated is None else f"The controller {self._controller} has just been activated."

    def poll(self, now: int) -> None:
        # A controller that is loaded anew may be active before its first event can reach us.
        if self._witness and not self._host.publishers_of(self._witness):
            self._witness, self._activated = None, now
        if self._activated is not None and now - self._activated >= _SETTLING:
            self._activated = None

    def lose_time(self, now: int) -> None:
        self._activated = None if self._activated is None else now

    def _take_event(self, event: Message) -> None:
        self._witness, self._activated = None if event.goal_state.id == _ACTIVE else self._events, self._host.now()

    def _take_activity(self, activity: Message) -> None:
        state = next((each.state.id for each in activity.controllers if each.name == self._name), None)
        if state is not None and state != _ACTIVE:
            self._witness = self._activity
        elif state == _ACTIVE and self._witness:
            self._witness, self._activated = None, self._host.now()
