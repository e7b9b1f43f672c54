"""Compares what was commanded with what the controllers and the robot report. It finds faults, and `Motion` acts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.control.following import Deviation, FollowingError, Sighting, error_limits, was_displaced
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.outputs import RobotOutputs
from tt_policy_nodes.nodes.policy.routes import Output

_PAUSE = SECOND  # after a following error, before the robot may try again
# As shares of the error's limit: how far such a try goes at first and at most, and the motion that shows it succeed.
_FIRST_NUDGE, _LARGEST_NUDGE, _FREE_AGAIN = 0.05, 0.25, 0.015
_TRIES_OF_A_SIZE = 4
_MOVED_ON = 0.01  # a joint that was displaced is followed further, in steps of this
_GLANCE, _STANDING = 3 * SECOND // 20, 0.002  # a joint stands if in this time it moves less than this


@dataclass
class _Stuck:
    """A joint that has not followed, and has not moved since. It is only nudged, so that its release is no leap."""

    deviation: Deviation
    position: np.ndarray
    rest: np.ndarray  # the command before this try
    tries: int = 0

    def has_moved(self, measured: np.ndarray) -> bool:
        return self._share(measured - self.position) > _FREE_AGAIN

    def is_pushed(self, command: np.ndarray) -> bool:
        """Later nudges are larger, since friction may swallow a small one."""
        nudge = _FIRST_NUDGE * (1 + self.tries // _TRIES_OF_A_SIZE)
        return self._share(command - self.rest) > min(nudge, _LARGEST_NUDGE)

    def _share(self, change: np.ndarray) -> float:
        return float(np.abs(change[self.deviation.columns]).max()) / self.deviation.limit


class _Watch:
    """One group that is sent to a place."""

    def __init__(self, group: Group, output: Output) -> None:
        self.group, self.output = group, output
        self.error = FollowingError(group)
        self.seen: Sighting | None = None  # when the last measurement came
        self.was_unseen = False  # since then
        self.loose: np.ndarray | np.bool_ | bool = False  # the columns that have moved without us, until a start
        self.measured_at = 0  # the time of the last check's measurement
        self.stuck: _Stuck | None = None
        self._limits: Limits | None = None
        self._error_limits = np.zeros(0)

    def error_limits(self, limits: Limits) -> np.ndarray:
        if limits is not self._limits:
            self._limits, self._error_limits = limits, error_limits(self.group, limits)
        return self._error_limits

    def describe(self, deviation: Deviation) -> str:
        more = f"max_following_error is {deviation.limit:g}" if deviation.error > deviation.limit else "stands still"
        return (
            f"actions.{self.group.name} does not follow: {deviation.name} is {deviation.error:.3g} from its command, "
            f"and {more}. Is it blocked, or its controller inactive?"
        )


class Supervisor:
    def __init__(self, outputs: RobotOutputs, timeline: Timeline, inputs: RobotInputs, only_reports: bool) -> None:
        self._outputs, self._timeline, self._inputs, self._only_reports = outputs, timeline, inputs, only_reports
        self._watches = [_Watch(group, output) for output in outputs for group in output.groups if group.is_placed]
        self.fault: str | None = None  # why the robot must hold
        self.warning: str | None = None
        self.astray: list[tuple[Group, np.ndarray]] = []  # the groups that do not follow, and where they are
        self._pause: tuple[int, str] | None = None  # since when, and why

    def check(self, now: int) -> None:
        """Called before anything is sent."""
        self.astray = []
        texts = [text for watch in self._watches if (text := self._follow(watch, now))]
        if self._only_reports:
            self.astray, self.warning = [], texts[0] if texts else None
            return
        if texts:
            self._pause = now, texts[0]
        elif self._pause and not 0 <= now - self._pause[0] < _PAUSE:
            self._pause = None
        problems = (output.problem(now) for output in self._outputs)
        self.fault = (
            self._inputs.unsteadiness(now)
            or next(filter(None, problems), None)
            or (self._pause[1] if self._pause else None)
        )
        stuck = (watch.describe(watch.stuck.deviation) for watch in self._watches if watch.stuck)
        self.warning = next((f"Trying again. {text}" for text in stuck), None)

    def seems_blocked(self, now: int) -> bool:
        """Whether a joint stands still beyond its limit. It may only be late, so this can shape a stop and no more."""
        for watch in (watch for watch in self._watches if watch.group.has_joints):
            name, command = watch.group.name, watch.output.command(watch.group, now)
            measured, before = self._inputs.measured(name, now), self._inputs.measured(name, now, _GLANCE)
            if command is not None and measured is not None and before is not None:
                limits = self._timeline.limits[name]
                is_far = np.abs(limits.nearest_turn(measured, command) - command) > watch.error_limits(limits)
                if (is_far & (np.abs(measured - before) < _STANDING)).any():
                    return not self._only_reports
        return False

    def look_away(self) -> None:
        """The policy is disabled, and anything may move the robot."""
        self.fault, self.warning, self.astray, self._pause = None, None, [], None
        for watch in self._watches:
            watch.was_unseen, watch.stuck = True, None

    def forget_time(self) -> None:
        for watch in self._watches:
            watch.error.clear()
            watch.seen = None if watch.was_unseen else watch.seen

    def _follow(self, watch: _Watch, now: int) -> str | None:
        """Why the group does not follow, if so."""
        group, limits = watch.group, self._timeline.limits[watch.group.name]
        measured = None if watch.output.is_interrupted else self._inputs.measured(group.name, now)
        command = watch.output.command(group, now)
        if measured is None or command is None:
            watch.was_unseen |= measured is None
            watch.error.clear()
            return None
        sighting = Sighting(now, limits.nearest_turn(measured, command), command)
        age, error_limit = self._inputs.measurement_age(group.name, now), watch.error_limits(limits)
        if self._find_again(watch, sighting, age, error_limit):
            return None
        watch.error.add(now, command, age)
        deviation = watch.error.over(sighting.measured, error_limit)
        if deviation is None and (gaps := watch.output.stall(group)) is not None:
            worst = int(gaps.argmax())
            deviation = Deviation(group.columns[worst], slice(worst, worst + 1), gaps[worst], error_limit[worst])
        if not self._only_reports:
            deviation = self._try_again(watch, sighting, deviation)
        if deviation is None:
            return None
        self.astray.append((group, sighting.measured))
        return watch.describe(deviation)

    def _find_again(self, watch: _Watch, sighting: Sighting, age: int, error_limit: np.ndarray) -> bool:
        """Whether the group has moved while it was not seen. Its output is then told where it is."""
        was_unseen, before, now = watch.was_unseen, watch.seen, sighting.time
        if now - age != watch.measured_at and not was_unseen:  # an older measurement does not belong with this command
            watch.seen = sighting
        watch.measured_at, watch.was_unseen = now - age, False
        is_pose = watch.group.kind == "pose"
        if self._timeline.end is not None:
            watch.loose = False
        elif was_unseen:
            moved = was_displaced(before, sighting, not is_pose and np.isinf(error_limit))
            watch.loose = watch.loose | (moved.any() if is_pose else moved)
        if not np.any(watch.loose & (np.abs(sighting.measured - sighting.command) > (0 if was_unseen else _MOVED_ON))):
            return False
        watch.output.displace(watch.group, np.where(watch.loose, sighting.measured, sighting.command), now)
        return was_unseen

    def _try_again(self, watch: _Watch, sighting: Sighting, deviation: Deviation | None) -> Deviation | None:
        """`deviation`, or the last one if its joint does not follow a nudge either."""
        if watch.stuck and watch.stuck.has_moved(sighting.measured):
            watch.stuck = None
        if (stuck := watch.stuck) is None:
            watch.stuck = _Stuck(deviation, sighting.measured, sighting.command) if deviation else None
        elif self._timeline.end is None:
            stuck.rest = sighting.command
        elif stuck.is_pushed(sighting.command):
            stuck.tries += 1
            return stuck.deviation
        return deviation
