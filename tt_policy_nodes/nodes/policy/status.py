"""The node's state in words. `report.py` publishes it."""

from __future__ import annotations

from dataclasses import dataclass

from tt_policy_nodes.device import Device
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.report import Status
from tt_policy_nodes.nodes.policy.states import PolicyState
from tt_policy_nodes.nodes.policy.tasks import Tasks


@dataclass(frozen=True)
class StatusWording:
    host: Host
    device: Device
    inputs: RobotInputs
    motion: Motion
    tasks: Tasks
    is_dry_run: bool

    def status(self, state: PolicyState, cause: str, missing: str | None, problem: str | None) -> Status:
        """`cause` is that of the last transition. The node waits for what is `missing`, and not for a `problem`."""
        if not self.host.is_active:
            return Status(Level.OK, "inactive", "Inactive. Activate the node through ~/change_state.")
        if state is PolicyState.STOPPED:
            return Status(Level.ERROR, "stopped", f"Stopped until enabled again. {cause}")
        if state.is_enabled and self.motion.has_let_go:
            return Status(Level.OK, "takeover", "A person has taken over. Call ~/takeover with false to hand back.")
        if state in (PolicyState.HOLDING, PolicyState.TOO_SLOW):
            return Status(Level.ERROR, "holding", f"Holding. {cause}")
        if missing:
            return Status(Level.WARN, "waiting", f"Waiting. {missing}")
        if problem := cause or problem:
            return Status(Level.ERROR, "disabled", problem)
        if not self.device.has_values:
            return Status(Level.WARN, "mock", "The mock card gives no values, so no chunk or command is published.")
        if state is PolicyState.AUTOSTART:
            return Status(Level.OK, "waiting", "Collecting the earlier frames that the checkpoint needs.")
        if state is PolicyState.DISABLED:
            text = "Disabled: chunks only. Call ~/enable to move the robot."
            return self._healthy("disabled", text, self.tasks.last_end)
        if self.is_dry_run:
            return self._healthy("dry_run", "Dry run: no command is sent.")
        pace = self.motion.timeline.pace
        scaling = "" if pace == 1 else f"Speed scaling is at {100 * pace:.0f} %."
        if approach := self.tasks.approach:
            return self._healthy("approaching", f"Going to the start pose '{approach.name}'.", scaling)
        return self._healthy("running", "Running.", scaling)

    def _healthy(self, state: str, *texts: str) -> Status:
        warnings = [self.motion.supervisor.warning, self.inputs.blindness("warn"), self.inputs.blindness("hold")]
        return Status(Level.WARN if any(warnings) else Level.OK, state, " ".join(filter(None, [*texts, *warnings])))
