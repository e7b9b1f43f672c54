"""The messages to one trajectory controller, and what is known of where it is. Times are on the node's clock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tt_policy_nodes.control.clock_skew import ClockSkew
from tt_policy_nodes.control.curve import Curve
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.playback import Playback, Report
from tt_policy_nodes.control.splicing import spliced
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import controllers
from tt_policy_nodes.nodes.policy.controller_state import ControllerState
from tt_policy_nodes.nodes.policy.parameters import PolicySettings

_DELAY_MARGIN = SECOND // 100


class TrajectoryLink:
    def __init__(self, host: Host, topic: str, groups: Sequence[Group]) -> None:
        settings = PolicySettings(host.parameters)
        self.joints = [joint for group in groups for joint in group.columns]
        self.publisher = host.publisher(topic, controllers.TRAJECTORY, Qos())
        self.playback, self.skew = Playback(), ClockSkew()
        self.report: Report | None = None  # the newest
        self.is_resting = False  # by the last two reports
        self.was_behind = 0  # the controller's clock, before ours last jumped
        self.state = None if settings.open_loop else _subscribe(host, self.publisher.topic, groups, self.joints)
        self._groups = groups
        self._delay = 0 if settings.open_loop else round(settings.command_delay * SECOND)

    @property
    def is_watched(self) -> bool:
        """Whether the controller reports its state."""
        return self.state is not None and self.state.exists

    @property
    def lead(self) -> int:
        """The longest that a message may take to act."""
        seen = self.playback.delay and self.playback.delay + _DELAY_MARGIN
        return max(self._delay + self.skew.ahead, seen)

    def fresh_report(self, now: int) -> Report | None:
        return self.report if self.state and self.state.is_fresh(now) else None

    def poll(self, may_shift_clock: bool) -> None:
        if self.state is None or (report := self.state.read()) is None or self.state.arrival is None:
            return
        if self.report is None:
            self.skew.clear()  # of the joints' stamps
        self.skew.add(report.time, self.state.arrival)
        if may_shift_clock:
            self.skew.settle(self._delay)
        is_same = self.report is not None and np.array_equal(report.positions, self.report.positions)
        self.is_resting = is_same and report.is_still
        self.report = replace(report, time=report.time - self.skew.offset)
        self.playback.observe(self.report)

    def forget_time(self) -> None:
        self.report, self.is_resting = None, False
        self.was_behind = self.skew.behind or self.was_behind
        self.skew.clear()
        if self.state:
            self.state.forget_time()

    def splice(self, playing: Curve, wanted: Curve, now: int, lead: int) -> Curve:
        """Send `wanted`, which begins at `now + lead` or later, after `playing`. Gives what was sent."""
        curve = spliced(playing, wanted, now - self.skew.behind, now + lead, self.playback.scaling)
        self.send(curve, int(curve.times[0]))
        return curve

    def send(self, curve: Curve, stamp: int) -> None:
        """The controller finds its own way to a first knot that is later than its present."""
        self.publisher.publish(controllers.curve_trajectory(self._groups, curve, stamp, self.skew.offset))

    def send_point(self, goal: np.ndarray, length: int) -> None:
        self.publisher.publish(controllers.point_trajectory(self._groups, goal, length))


def _subscribe(host: Host, topic: str, groups: Sequence[Group], joints: Sequence[str]) -> ControllerState | None:
    given = [group.action.controller_state for group in groups]
    if False in given:
        return None
    named = next((each for each in given if isinstance(each, str)), f"{topic.rpartition('/')[0]}/controller_state")
    try:
        return ControllerState(host, named, joints)
    except ConfigError as error:
        host.log.warning(f"{named} cannot be read, so only the measured joints show what the controller does. {error}")
        return None
