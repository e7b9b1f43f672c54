"""Which command was in force when, whoever gave it. Values are in ROS units, and NaN where it is not known."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tt_policy_nodes.control.curve import Curve, still
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.sources import JointSource
from tt_policy_nodes.nodes.policy.trajectory_link import TrajectoryLink
from tt_policy_nodes.rotations import aligned

_GUIDED = 0.01  # a joint that moves this far away from a command that stands still is moved by other means


class Track:
    """The commands of one group, as curves that each hold from some time on."""

    def __init__(self, width: int, step: int, span: int) -> None:
        self.unknown = np.full(width, np.nan)
        self._step, self._span = step, span
        self.clear()

    def clear(self) -> None:
        self._times: list[int] = []
        self._curves: list[Curve] = []
        self._sample: tuple[int, np.ndarray] | None = None
        self.guard: tuple[np.ndarray, np.ndarray] | None = None  # a command, and the robot's least distance from it

    @property
    def known_until(self) -> float:
        return self._sample[0] if self._sample else math.inf

    def play(self, time: int, curve: Curve) -> None:
        kept = slice(max(bisect_right(self._times, time - self._span) - 1, 0), bisect_right(self._times, time - 1))
        self._times, self._curves = [*self._times[kept], time], [*self._curves[kept], curve]

    def set(self, time: int, value: np.ndarray) -> None:
        self._sample = self.guard = None
        self.play(time, still(time, value))

    def add_sample(self, time: int, value: np.ndarray) -> None:
        """Of a smooth motion, so the way from the last sample is filled in."""
        last = self._sample
        if last is None:
            self.play(time, still(time, value))
        elif time <= last[0]:
            return
        elif not np.array_equal(value, last[1]):
            values = np.array([last[1], value])
            self.play(last[0], Curve(np.array([last[0], time]), values, "lines", np.zeros_like(values)))
        self._sample = time, value

    def motion(self, time: int) -> tuple[np.ndarray, np.ndarray]:
        """The command and its change per second."""
        index = bisect_right(self._times, time) - 1
        return self._curves[index].at(time) if index >= 0 else (self.unknown, np.zeros_like(self.unknown))

    def at_frame(self, time: int) -> np.ndarray:
        """Of a stream, the nearest message: a teleoperation sends the answer to a frame just after it."""
        later = bisect_right(self._times, time)
        if later < len(self._times) and all(len(it.times) == 1 for it in self._curves[max(later - 1, 0) : later + 1]):
            since = time - self._times[later - 1] if later else self._step
            if self._times[later] - time < min(since, self._step / 2):
                time = self._times[later]
        return self.motion(time)[0]


class CommandLog:
    def __init__(self, robot: Robot, groups: Sequence[Group], inputs: RobotInputs) -> None:
        self.groups, self._inputs = groups, inputs
        step = round(SECOND / robot.fps)
        span = 2 * step + SECOND + max(source.window.max_age for source in inputs.needed)
        self.tracks = {group.name: Track(len(group.columns), step, span) for group in groups}
        self._takeovers = Track(1, 0, span)
        sources = [source for source in inputs.topics_of if isinstance(source, JointSource)]
        self._joints = {(it.field, joint): (it, column) for it in sources for column, joint in enumerate(it.joints)}

    def mark_takeover(self, time: int, is_taken: bool) -> None:
        self._takeovers.set(time, np.array([float(is_taken)]))

    def was_taken_over(self, time: int) -> bool:
        return bool(self._takeovers.motion(time)[0][0] == 1)

    def forget_time(self, now: int, is_taken: bool) -> None:
        for track in (*self.tracks.values(), self._takeovers):
            track.clear()
        self.mark_takeover(now, is_taken)

    def play_rows(self, group: Group, now: int, times: np.ndarray, rows: np.ndarray) -> None:
        """A chunk's, for a group whose commands are on no other topic."""
        rows = aligned(rows, rows[0]) if group.kind == "pose" else rows
        shape: Literal["steps", "lines"] = "steps" if group.is_discrete else "lines"
        self.tracks[group.name].play(now, Curve(times, rows, shape, np.zeros_like(rows)))

    def stop(self, groups: Sequence[Group], now: int) -> None:
        for group in groups:
            command = self.tracks[group.name].motion(now)[0]
            self.tracks[group.name].set(now, np.zeros_like(command) if group.is_velocity else command)

    def is_measured(self, group: Group) -> bool:
        """Whether the robot file has an input for `measured`."""
        if group.has_joints:
            return all(self._places(group))
        return group.kind != "twist" and group.name in self._inputs.state

    def measured(self, group: Group, time: int) -> np.ndarray:
        """What the group's command is a command of."""
        unknown = self.tracks[group.name].unknown
        if not group.has_joints:
            values = self._inputs.state[group.name].at(time) if self.is_measured(group) else None
            return values if values is not None and values.shape == unknown.shape else unknown
        places = self._places(group)
        samples = {source: source.at(time) for source in {place[0] for place in places if place}}
        found = [(samples[place[0]], place[1]) if place else (None, 0) for place in places]
        return np.array([np.nan if values is None else values[column] for values, column in found])

    def note_reports(self, link: TrajectoryLink, groups: Sequence[Group], now: int) -> None:
        """A trajectory controller tells its command, whoever has sent it, and by whichever way."""
        report = None if link.state is None or link.state.silence(now) else link.report
        for group in groups:
            track = self.tracks[group.name]
            if report is None:
                track.set(now, track.unknown)
            else:
                track.add_sample(report.time, report.positions[[link.joints.index(it) for it in group.columns]])

    def note_guiding(self, now: int) -> None:
        """While a person drives: forget a command that the robot leaves, led by hand or by a way that is not heard.

        A gripper on an object and an arm that sags keep their distance, and so their command.
        """
        for group in self.groups:
            track = self.tracks[group.name]
            command, measured = track.motion(now)[0], self.measured(group, now)
            gap = np.abs((aligned(measured[None], command)[0] if group.kind == "pose" else measured) - command)
            is_same = track.guard is not None and np.array_equal(command, track.guard[0], equal_nan=True)
            least = np.fmin(gap, track.guard[1]) if track.guard and is_same else gap
            if (has_left := gap > least + _GUIDED).any():
                command = np.where(has_left | (group.kind == "pose"), np.nan, command)
                track.play(now, still(now, command))
            track.guard = command, least

    def _places(self, group: Group) -> list[tuple[JointSource, int] | None]:
        return [self._joints.get(("velocity" if group.is_velocity else "position", joint)) for joint in group.columns]
