"""Whether the robot moves, holds or is left alone. Every command passes through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tt_policy_nodes.control.groups import Group, by_route
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.diagnostics import Recent
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.chunks import ActionChunk
from tt_policy_nodes.nodes.policy.description import RobotDescription
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.outputs import RobotOutputs
from tt_policy_nodes.nodes.policy.parameters import PolicySettings
from tt_policy_nodes.policy.embodiment import Embodiment

_LONGEST_PAUSE = SECOND // 4


class Motion:
    def __init__(
        self,
        host: Host,
        robot: Robot,
        embodiment: Embodiment,
        groups: Sequence[Group],
        inputs: RobotInputs,
        description: RobotDescription,
    ) -> None:
        settings = PolicySettings(host.parameters)
        self._description = description
        self._stops_for_each_chunk = settings.join == "stop_and_go"
        commanded = [group for group in groups if group.action.route]
        self.timeline = Timeline(commanded, robot.fps, settings.blend_time, settings.ease_in_speed)
        spans = {name: np.abs(key.high - key.low) for name, key in embodiment.actions.items()}
        travel = {group.name: spans[group.name] / np.abs(group.action.factors) for group in commanded}
        routes = {} if settings.dry_run else by_route(robot, commanded)
        self.outputs = RobotOutputs(host, routes, self.timeline, inputs.measured, travel)
        self._jumps = {group.name: Recent() for group in commanded}
        self._turns = {group.name: Recent() for group in commanded}
        self._last_seams: dict[str, float] = {}
        self._periods = Recent(2000)
        self._ticked: int | None = None

    @property
    def is_moving(self) -> bool:
        return self.timeline.end is not None

    def has_run_out(self, now: int) -> bool:
        return self.timeline.end is not None and now > self.timeline.end

    def stall(self, now: int) -> str | None:
        """After a long pause between ticks, the next streamed command would leap ahead."""
        pause = 0 if self._ticked is None else now - self._ticked
        if pause > _LONGEST_PAUSE and self.is_moving and self.outputs.has_streams:
            return f"No command was sent for {pause / SECOND:.2f} s: the CPU is too busy, or the clock has jumped."
        return None

    def limits_differ(self, limits: Mapping[str, Limits]) -> bool:
        return any(not new.equals(self.timeline.limits[name]) for name, new in limits.items())

    def start(self, chunk: ActionChunk, now: int) -> None:
        """Set off from rest. Raises InputError, before any command, if the robot is out of limits or not measured."""
        self.timeline.limits.update(self._description.limits)
        rest = {}
        for name, group in self.timeline.groups.items():
            if (place := self.outputs.resting_place(group, now)) is not None:
                if problem := self._description.cannot_start(group, place):
                    raise InputError(problem)
                rest[name] = place
            elif group.kind in ("joint_positions", "pose") and not group.action.gripper_action:
                raise InputError(f"There is no fresh measurement of {name} to start from.")
        self.timeline.start(now, chunk.rows, rest, approach=self._stops_for_each_chunk)
        self.outputs.play()

    def join(self, chunk: ActionChunk, now: int) -> None:
        """A chunk whose rows are all past changes nothing, and the running one then runs out."""
        if not self.timeline.join(now, chunk.observed, chunk.rows):
            return
        self.outputs.play()
        for name, seam in self.timeline.seams.items():
            self._jumps[name].add(seam.jump)
            self._turns[name].add(seam.turn)
            self._last_seams.update({f"seam_jump.{name}": seam.jump, f"seam_turn.{name}": seam.turn})

    def tick(self, now: int) -> None:
        self.outputs.tick(now)
        if self._ticked is not None and now >= self._ticked:
            self._periods.add((now - self._ticked) / 1e6)
        self._ticked = now

    def finish(self, now: int) -> None:
        self.outputs.finish(now)
        self.timeline.stop()

    def hold(self, reached: int, now: int) -> None:
        if self.is_moving:
            self.outputs.hold(reached, now)
            self.timeline.stop()

    def figures(self) -> dict[str, object]:
        figures: dict[str, object] = {**self._periods.summary("command_period_ms"), **self._last_seams}
        for name in self.timeline.groups:
            figures[f"position_limit_hits.{name}"] = self.timeline.position_hits[name]
            figures[f"speed_limit_hits.{name}"] = self.timeline.speed_hits[name]
            figures.update(self._jumps[name].summary(f"seam_jump.{name}"))
            figures.update(self._turns[name].summary(f"seam_turn.{name}"))
        return figures
