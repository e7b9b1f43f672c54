"""Checks of the robot against the checkpoint. `tt-policy doctor` prints them, and the node runs them to enable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

import numpy as np

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import Group, action_groups
from tt_policy_nodes.control.ranges import check_action_range, check_range
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.description import RobotDescription
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.sources import BrokenFrameError, Source
from tt_policy_nodes.policy.embodiment import Embodiment

_PERIOD = 0.1  # seconds between the monitor's samples
_SLOW = 0.8  # of the dataset's rate
_MAX_SKEW = SECOND // 20  # for stamps ahead of the clock, which no transport delay explains


def check_inputs(robot: Robot, inputs: RobotInputs, now: int) -> Iterator[Finding]:
    for source in inputs.needed:
        if source.age(now) > source.window.max_age:
            yield Finding("error", inputs.describe(source, now))
        else:
            yield from _check_topics(robot, inputs, source)
    if problem := inputs.unsteadiness(now):
        yield Finding("error", problem)
    if problem := inputs.blindness("hold") or inputs.blindness("warn"):
        yield Finding("warning", problem)


def check_state(robot: Robot, embodiment: Embodiment, inputs: RobotInputs, now: int) -> Iterator[Finding]:
    for key, source in inputs.state.items():
        if (values := source.at(now)) is not None:
            yield check_range(key, robot.state[key], embodiment.state[key], inputs.to_dataset(key, values[None]))


def check_actions(
    groups: Sequence[Group], embodiment: Embodiment, description: RobotDescription, inputs: RobotInputs, now: int
) -> Iterator[Finding]:
    for group in (group for group in groups if group.action.route):
        limits, urdf = description.limits[group.name], description.urdf_limits[group.name]
        measured = inputs.measured(group.name, now)
        if finding := check_action_range(group, embodiment.actions[group.name], limits, urdf, measured):
            yield finding


def check_limits(
    groups: Sequence[Group], description: RobotDescription, inputs: RobotInputs, now: int
) -> Iterator[Finding]:
    yield from description.findings()
    for group in groups:
        measured = inputs.measured(group.name, now) if group.action.route else None
        if measured is not None and (problem := description.cannot_start(group, measured)):
            yield Finding("error", problem)


def _check_topics(robot: Robot, inputs: RobotInputs, source: Source) -> Iterator[Finding]:
    for topic in inputs.topics_of[source]:
        where, subscription, rate, delay = f"{source.name} ({topic.name})", topic.subscription, topic.rate, topic.delay
        warnings = []
        if not subscription.received:
            warnings.append(f"is silent. {topic.diagnosis(source.window.max_age)}")
        if rate is not None and rate < _SLOW * robot.fps:
            warnings.append(
                f"comes at {rate:.1f} Hz, and the checkpoint was trained at {robot.fps:g} Hz. "
                "If it is sent faster, it is lost on the way: see docs/cameras.md."
            )
        if delay is not None and not -_MAX_SKEW <= delay <= source.window.max_age / 2:
            warnings.append(
                f"has stamps {abs(delay) / SECOND:.3f} s {'behind' if delay > 0 else 'ahead of'} the node's clock. "
                "Synchronise the machines' clocks, or check use_sim_time."
            )
        if subscription.dropped:
            warnings.append(
                f"had {subscription.dropped} of {subscription.received} messages dropped: {subscription.last_error}"
            )
        for warning in warnings:
            yield Finding("warning", f"{where} {warning}")
        if not warnings:
            at_rate = f" at {rate:.1f} Hz" if rate else ""
            yield Finding("ok", f"{where} comes{at_rate}, {(delay or 0) / 1e6:.0f} ms after its stamps.")


class InputMonitor:
    """Runs the checks again and again, without a policy, and keeps what the doctor reports."""

    def __init__(self, host: Host, robot: Robot, embodiment: Embodiment) -> None:
        self._host, self._robot, self._embodiment = host, robot, embodiment
        self._groups = action_groups(robot, embodiment)
        self._inputs = RobotInputs(
            host, robot, embodiment, self._groups, continuous_joints=lambda: self._description.continuous_joints
        )
        self.urdf: str | None = None  # the last that was heard
        self._description = RobotDescription(host, robot, self._groups, self._keep_urdf)
        self._extremes: dict[str, np.ndarray] = {}  # for each state key, its least and its most
        self._last_healthy: list[Finding] = []
        self._began: int | None = None
        self._first_gap: Finding | None = None
        self.pictures: dict[str, np.ndarray] = {}  # each camera's first frame
        host.timer(_PERIOD, self._sample)
        host.on_clock_jump(self._inputs.clear)

    def findings(self, recorded: bool) -> list[Finding]:
        """A recording's topics end one after another, so it is judged at the last time that all were fresh."""
        self._sample()
        robot, states = self._robot, self._embodiment.state
        return [
            *(self._last_healthy if recorded and self._last_healthy else self._findings_at(self._host.now())),
            *filter(None, [self._first_gap]),
            *(check_range(key, robot.state[key], states[key], values) for key, values in self._extremes.items()),
        ]

    def _keep_urdf(self, urdf: Element) -> None:
        self.urdf = tostring(urdf, encoding="unicode")

    def _findings_at(self, now: int) -> list[Finding]:
        return [
            *check_inputs(self._robot, self._inputs, now),
            *check_actions(self._groups, self._embodiment, self._description, self._inputs, now),
            *check_limits(self._groups, self._description, self._inputs, now),
        ]

    def _sample(self) -> None:
        now, inputs = self._host.now(), self._inputs
        self._began = now if self._began is None else self._began
        for key, source in inputs.state.items():
            if (values := source.at(now)) is not None:
                seen = np.vstack([inputs.to_dataset(key, values[None]), *self._extremes.get(key, ())])
                self._extremes[key] = np.array([seen.min(axis=0), seen.max(axis=0)])
        for key, camera in inputs.cameras.items():
            if key not in self.pictures and (frame := camera.at(now)):
                try:
                    self.pictures[key] = frame.rgb()
                except BrokenFrameError as error:
                    inputs.discard(error)
        if not (problems := inputs.problems(now)):
            self._last_healthy = self._findings_at(now)
        elif self._last_healthy and not self._first_gap:
            seconds = (now - self._began) / SECOND
            self._first_gap = Finding("warning", f"The robot would hold after {seconds:.1f} s: {' '.join(problems)}")
