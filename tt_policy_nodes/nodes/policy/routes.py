"""What every way to a controller has in common. `Motion` tells an output what to do, and `Supervisor` asks it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.control.following import error_limits
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.parameters import PolicySettings


@dataclass(frozen=True)
class Stop:
    reached: int  # the time up to which the motion is known to have been played
    yields: bool = False  # the robot has not followed, so the command goes back to it
    lost_time: bool = False  # the clock has jumped since `reached`, or the node was held up


class Output:
    """One topic or action, with the groups that share it."""

    def __init__(self, host: Host, groups: Sequence[Group], timeline: Timeline, inputs: RobotInputs) -> None:
        self.groups, self._host, self._timeline, self._inputs = groups, host, timeline, inputs
        self._settings = PolicySettings(host.parameters)

    @property
    def is_settled(self) -> bool:
        """No stop is under way."""
        return True

    @property
    def is_interrupted(self) -> bool:
        """The controller is being switched, so our last command may not be the one in force."""
        return False

    def warnings(self) -> list[str]:
        """For the reply to ~/enable."""
        return []

    def look_at_graph(self) -> None:
        """Find out what kind of controller is there. It may come later than the node."""

    def poll(self, now: int) -> None:
        """Take in what the controller has said."""

    def problem(self, now: int) -> str | None:
        """Why the controller cannot be commanded."""
        return None

    def command(self, group: Group, now: int) -> np.ndarray | None:
        """What the controller is commanding, as far as that is known."""
        return None

    def stall(self, group: Group) -> np.ndarray | None:
        """How far each joint stands from its command, if that keeps the motion from going on."""
        return None

    def displace(self, group: Group, position: np.ndarray, now: int) -> None:
        """The robot has come to `position` without us, so our last command may no longer be in force."""

    def give_way(self, group: Group, position: np.ndarray, now: int) -> None:
        """At rest, the robot is found at `position`, far from the command. Take that back to it, if it is ours."""
        self.displace(group, position, now)

    def play(self, now: int, is_start: bool) -> None:
        """The timeline has a new motion."""

    def tick(self, now: int) -> None:
        """Send what is due."""

    def finish(self, now: int) -> None:
        """The motion has run to its end, as planned."""

    def stop(self, stop: Stop, now: int) -> None:
        """End the timeline's motion, which is still there."""

    def lose_time(self, reached: int, now: int) -> None:
        """It was `reached` a moment ago, and is `now`."""

    def flush(self, now: int) -> None:
        """Nothing will be called after this, so a stop may wait no longer."""

    def release(self, now: int) -> None:
        """Complete a stop, and then send nothing more."""

    def let_go(self, now: int) -> None:
        """Somebody else commands from now on. Stop with one message at most, and forget our command."""
        self.release(now)

    def _supervised(self, group: Group, now: int, near: np.ndarray, before: int = 0) -> np.ndarray:
        """The measurement, with NaN where there is none, or where it says nothing of the command, as of a gripper."""
        measured = None if self._settings.open_loop else self._inputs.measured(group.name, now, before)
        if measured is None:
            return np.full(len(group.columns), np.nan)
        limits = self._timeline.limits[group.name]
        if group.kind == "pose":
            return measured
        return np.where(np.isfinite(error_limits(group, limits)), limits.nearest_turn(measured, near), np.nan)
