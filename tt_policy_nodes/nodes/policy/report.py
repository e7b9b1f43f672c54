"""The policy's status on /diagnostics and ~/state, in the log and in RViz."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tt_policy_nodes.messages.codec import SECOND, make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.views import Views

_PERIOD = SECOND
_NUMBER = re.compile(r"[-\d.]+")  # a status that differs only in its numbers is not new
_LOG_AGAIN = 10 * SECOND


@dataclass(frozen=True)
class Status:
    level: Level
    state: str  # one word, for programs
    text: str


class StatusReporter:
    def __init__(
        self, host: Host, inputs: RobotInputs, views: Views, figures: Callable[[], Mapping[str, object]]
    ) -> None:
        self._host, self._inputs, self._views, self._figures = host, inputs, views, figures
        self._states = host.publisher("~/state", "std_msgs/msg/String", Qos(transient_local=True))
        self._shown = self._state = ""
        self._published = self._logged = 0

    def update(self, status: Status, instruction: str) -> None:
        """A new state or cause is published at once, and a lasting one again from time to time."""
        now = self._host.now()
        self.publish_state(status.state)
        wording = _NUMBER.sub("", status.text)
        is_new = wording != self._shown
        if not is_new and 0 <= now - self._published < _PERIOD:
            return
        self._shown, self._published = wording, now
        values = {"state": status.state, "instruction": instruction, **self._figures(), **self._input_figures(now)}
        self._host.diagnose("policy", status.level, status.text, values)
        self._views.show_status(instruction, status.level, status.text)
        if is_new or (status.level != Level.OK and not 0 <= now - self._logged < _LOG_AGAIN):
            self._logged, log = now, self._host.log
            {Level.OK: log.info, Level.WARN: log.warning}.get(status.level, log.error)(status.text)

    def publish_state(self, state: str) -> None:
        if state != self._state:
            self._state = state
            self._states.publish(make(self._states.type, data=state))

    def _input_figures(self, now: int) -> dict[str, object]:
        figures: dict[str, object] = {}
        for source in self._inputs.needed:
            age = source.age(now)
            figures[f"age_ms.{source.name}"] = "missing" if math.isinf(age) else age / 1e6
        for subscription in self._host.subscriptions:
            figures[f"received.{subscription.topic}"] = subscription.received
            figures[f"dropped.{subscription.topic}"] = subscription.dropped
        return figures
