"""The checks of `checks.py`, as the node runs them before it enables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.nodes.policy.checks import check_actions, check_inputs, check_limits, check_state
from tt_policy_nodes.nodes.policy.description import RobotDescription
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.outputs import RobotOutputs
from tt_policy_nodes.nodes.policy.parameters import PolicySettings
from tt_policy_nodes.policy.embodiment import Embodiment


@dataclass(frozen=True)
class Preflight:
    settings: PolicySettings
    robot: Robot
    embodiment: Embodiment
    groups: Sequence[Group]
    description: RobotDescription
    inputs: RobotInputs
    outputs: RobotOutputs

    def findings(self, now: int) -> list[Finding]:
        return [
            *check_inputs(self.robot, self.inputs, now),
            *self.range_findings(now, with_state=True),
            *check_limits(self.groups, self.description, self.inputs, now),
            *(Finding("warning", warning) for output in self.outputs for warning in output.warnings()),
        ]

    def range_findings(self, now: int, with_state: bool) -> list[Finding]:
        ranges = list(check_state(self.robot, self.embodiment, self.inputs, now)) if with_state else []
        actions = list(check_actions(self.groups, self.embodiment, self.description, self.inputs, now))
        ranges += _as_warnings(actions) if self.settings.dry_run else actions
        return ranges if self.settings.check_state_range else _as_warnings(ranges)


def _as_warnings(findings: list[Finding]) -> list[Finding]:
    return [replace(finding, level="warning") for finding in findings if finding.level != "ok"]
