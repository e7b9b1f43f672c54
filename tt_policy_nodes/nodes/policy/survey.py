"""Watching a robot or a bag through the node's own inputs, without a model and without a command."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.ranges import check_range
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.checks import check_inputs, check_limits
from tt_policy_nodes.nodes.policy.description import Description
from tt_policy_nodes.nodes.policy.inputs import Inputs
from tt_policy_nodes.nodes.policy.observation import BrokenFrameError
from tt_policy_nodes.policy.embodiment import Embodiment

_PERIOD = 0.1  # seconds between looks


class Survey:
    def __init__(self, host: Host, robot: Robot, embodiment: Embodiment) -> None:
        self._host, self._robot, self._embodiment = host, robot, embodiment
        self._groups = action_groups(robot, embodiment)
        self._inputs = Inputs(host, robot, embodiment, self._groups)
        self._description = Description(host, robot, self._groups)
        self._extremes: dict[str, np.ndarray] = {}  # for each state key, its least and its most
        self._last_healthy: list[Finding] = []
        self._began: int | None = None
        self._first_gap: Finding | None = None
        self._has_decoded = False
        host.timer(_PERIOD, self._look)
        host.on_clock_jump(self._inputs.clear)

    def findings(self, recorded: bool) -> list[Finding]:
        """The topics of a recording end one after another, so it is judged where all of them were last there."""
        self._look()
        robot, states = self._robot, self._embodiment.state
        return [
            *(self._last_healthy if recorded and self._last_healthy else self._present(self._host.now())),
            *filter(None, [self._first_gap]),
            *(check_range(key, robot.state[key], states[key], values) for key, values in self._extremes.items()),
        ]

    def _present(self, now: int) -> list[Finding]:
        return [
            *check_inputs(self._robot, self._inputs, now),
            *check_limits(self._groups, self._description, self._inputs, now),
        ]

    def _look(self) -> None:
        now, inputs = self._host.now(), self._inputs
        self._began = now if self._began is None else self._began
        for key, source in inputs.state.items():
            if (values := source.at(now)) is not None:
                seen = np.vstack([inputs.to_dataset(key, values[None]), *self._extremes.get(key, ())])
                self._extremes[key] = np.array([seen.min(axis=0), seen.max(axis=0)])
        if not self._has_decoded and (observation := inputs.observe()):
            try:
                self._has_decoded = bool(observation.video())
            except BrokenFrameError as error:
                inputs.discard(error)
        if not (problems := inputs.problems(now)):
            self._last_healthy = self._present(now)
        elif self._last_healthy and not self._first_gap:
            seconds = (now - self._began) / SECOND
            self._first_gap = Finding("warning", f"The robot would hold after {seconds:.1f} s: {' '.join(problems)}")
