"""The robot held against the checkpoint. `tt-policy doctor` prints this, and the node runs it when it is enabled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.ranges import check_range
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.policy.description import Description
from tt_policy_nodes.nodes.policy.inputs import Inputs
from tt_policy_nodes.nodes.policy.sources import Source

if TYPE_CHECKING:
    from tt_policy_nodes.policy.embodiment import Embodiment

_SLOW = 0.8  # of the dataset's rate
_MAX_SKEW = SECOND // 20  # for stamps ahead of the clock, which no transport delay explains


def check_inputs(robot: Robot, inputs: Inputs, now: int) -> Iterator[Finding]:
    for source in inputs.needed:
        if source.age(now) > source.window.max_age:
            yield Finding("error", inputs.describe(source, now))
        else:
            yield from _check_topics(robot, inputs, source)


def check_state(robot: Robot, embodiment: Embodiment, inputs: Inputs, now: int) -> Iterator[Finding]:
    for key, source in inputs.state.items():
        if (values := source.at(now)) is not None:
            yield check_range(key, robot.state[key], embodiment.state[key], inputs.to_dataset(key, values[None]))


def check_limits(groups: Sequence[Group], description: Description, inputs: Inputs, now: int) -> Iterator[Finding]:
    yield from description.findings()
    for group in groups:
        measured = inputs.measured(group.name, now) if group.action.route else None
        if measured is not None and (problem := description.cannot_start(group, measured)):
            yield Finding("error", problem)


def _check_topics(robot: Robot, inputs: Inputs, source: Source) -> Iterator[Finding]:
    for topic in inputs.topics_of[source]:
        where, subscription, rate, delay = f"{source.name} ({topic.name})", topic.subscription, topic.rate, topic.delay
        warnings = []
        if not subscription.received:
            warnings.append(f"is silent. {topic.trouble(source.window.max_age)}")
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
