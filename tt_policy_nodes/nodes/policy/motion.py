"""The one place that decides how motion starts, goes on and stops. Every command passes through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tt_policy_nodes.control.curve import Curve
from tt_policy_nodes.control.groups import Group, by_route
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.playback import SLOWEST
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.row_grid import RowGrid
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
from tt_policy_nodes.nodes.policy.routes import Stop
from tt_policy_nodes.nodes.policy.supervisor import Supervisor
from tt_policy_nodes.policy.embodiment import Embodiment

_LONGEST_PAUSE = SECOND // 4
_GRAPH_PERIOD = SECOND // 2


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
        self._description, self._inputs = description, inputs
        self._stops_for_each_chunk = settings.join == "stop_and_go"
        commanded = [group for group in groups if group.action.route]
        grid = RowGrid(embodiment, robot.fps)
        # A replay's commands are compared with those of earlier releases, so they stay as the rows have them.
        has_kinks = settings.join == "rtc" and not settings.open_loop and not grid.is_filled
        self.timeline = Timeline(
            commanded, grid.rate, settings.blend_time, settings.ease_in_speed, has_kinks, grid.lead
        )
        spans = {name: np.abs(key.high - key.low) for name, key in embodiment.actions.items()}
        travel = {group.name: spans[group.name] / np.abs(group.action.factors) for group in commanded}
        travel |= {group.name: group.steps.spans for group in commanded if group.steps}
        routes = {} if settings.dry_run else by_route(robot, commanded)
        self.outputs = RobotOutputs(host, routes, self.timeline, inputs, travel)
        self.supervisor = Supervisor(self.outputs, self.timeline, inputs, only_reports=settings.open_loop)
        self._may_yield = True  # at rest only once, or an arm that sags under its load would be let down step by step
        self._jumps = {group.name: Recent() for group in commanded}
        self._turns = {group.name: Recent() for group in commanded}
        self._last_seams: dict[str, float] = {}
        self._periods = Recent(2000)
        self._ticked: int | None = None
        self._looked = 0  # at the graph
        self.has_let_go = False  # somebody else commands the robot
        self._inherited: Mapping[str, np.ndarray] = {}  # their last commands, until the next start

    @property
    def is_moving(self) -> bool:
        return self.timeline.end is not None

    @property
    def is_stopping(self) -> bool:
        return not self.is_moving and not self.outputs.are_settled

    def has_run_out(self, now: int) -> bool:
        if self.timeline.end is None or now <= self.timeline.end:
            return False
        return not self._stops_for_each_chunk or all(output.has_finished for output in self.outputs.trajectories)

    def limits_differ(self, limits: Mapping[str, Limits]) -> bool:
        return any(not new.equals(self.timeline.limits[name]) for name, new in limits.items())

    def keep_time(self, now: int) -> str | None:
        """After a jump of the clock, or a long pause, nobody knows how far the controllers have got. Gives the cause
        if that has stopped a motion."""
        if self._ticked is None or 0 <= (pause := now - self._ticked) <= _LONGEST_PAUSE:
            return None
        was_moving = self.is_moving
        self.lose_time(self._ticked, now)
        cause = f"No command was sent for {pause / SECOND:.2f} s: the CPU is too busy, or the clock has jumped."
        return cause if was_moving and self.outputs.of_group else None

    def lose_time(self, reached: int, now: int) -> None:
        self._ticked = now
        self.supervisor.forget_time()
        for output in self.outputs:
            output.lose_time(reached, now)
        if self.is_moving and (self.outputs.of_group or now < reached):
            self._stop(Stop(reached, lost_time=True), now)

    def look_at_graph(self, now: int) -> None:
        self._looked = now
        for output in () if self.has_let_go else self.outputs:  # a topic that we listen to must keep its type
            output.look_at_graph()

    def supervise(self, now: int, is_enabled: bool) -> None:
        self._description.note_wrapping(self._inputs.wrapping_joints())
        for name, new in self._description.limits.items():
            if new is not self.timeline.limits[name] and (not self.is_moving or new.equals(self.timeline.limits[name])):
                self.timeline.limits[name] = new
        if abs(now - self._looked) >= _GRAPH_PERIOD:
            self.look_at_graph(now)
        for output in self.outputs:
            output.poll(now)
        self.timeline.pace = min(max(self.outputs.scaling, SLOWEST), 1.0)
        if is_enabled and not self.has_let_go:
            self.supervisor.check(now)

    def resting_place(self, group: Group, now: int) -> np.ndarray | None:
        """The command that is still in force, a person's included, or else the measured pose."""
        output, measured = self.outputs.of_group.get(group.name), self._inputs.measured(group.name, now)
        if output and (inherited := self._inherited.get(group.name)) is not None:
            inherited = inherited if measured is None else np.where(np.isnan(inherited), measured, inherited)
            if not np.isnan(inherited).any():
                output.displace(group, inherited, now)
        command = output.command(group, now) if output else None
        return measured if command is None else command

    def start(self, chunk: ActionChunk, now: int) -> bool:
        """Set off from where the controllers are. False, and no change, while that is in doubt.

        Raises InputError, before any command, if the robot is out of limits or not measured.
        """
        lead = self.outputs.lead
        if self.is_stopping or self._prepare(now, lead) is None:
            return False
        rest = {}
        for name, group in self.timeline.groups.items():
            if (place := self.resting_place(group, now)) is not None:
                if problem := self._description.cannot_start(group, place):
                    raise InputError(problem)
                rest[name] = place
            elif group.is_placed:
                raise InputError(f"There is no fresh measurement of {name} to start from.")
        wait = max((output.approach_time(rest, now) for output in self.outputs.trajectories), default=0)
        self.timeline.start(now + lead + wait, chunk.rows, rest, approach=self._stops_for_each_chunk)
        self._may_yield, self._inherited = True, {}
        for output in self.outputs:
            output.play(now, is_start=True)
        return True

    def join(self, chunk: ActionChunk, observed: int, now: int) -> bool:
        """False, and no change, while it is in doubt where the controllers are.

        A chunk whose rows are all past changes nothing either, and the running one then runs out.
        """
        lead = self.outputs.lead
        if now < self.timeline.departure or (playing := self._prepare(now, lead)) is None:
            return False
        if self.timeline.join(now + lead, observed, chunk.rows, playing):
            for output in self.outputs:
                output.play(now, is_start=False)
            for name, seam in self.timeline.seams.items():
                self._jumps[name].add(seam.jump)
                self._turns[name].add(seam.turn)
                self._last_seams.update({f"seam_jump.{name}": seam.jump, f"seam_turn.{name}": seam.turn})
        return True

    def tick(self, now: int) -> None:
        for output in self.outputs:
            output.tick(now)
        if self._ticked is not None and now > self._ticked:
            self._periods.add((now - self._ticked) / 1e6)
        self._ticked = now

    def finish(self, now: int) -> None:
        for output in self.outputs:
            output.finish(now)
        self.timeline.stop()

    def hold(self, now: int) -> None:
        """Stop, and take the command back to a robot that has not followed it."""
        astray = self.supervisor.astray
        if self.is_moving:
            self._stop(Stop(now, yields=bool(astray) or self.supervisor.seems_blocked(now)), now)
        elif astray and self.outputs.are_settled:
            for group, position in astray:
                output = self.outputs.of_group[group.name]
                (output.give_way if self._may_yield else output.displace)(group, position, now)
            self._may_yield = False
        self.supervisor.astray = []

    def release(self, now: int) -> None:
        """Complete the stop, and then leave the robot alone."""
        self._may_yield, self._inherited = True, {}
        self.supervisor.look_away()
        for output in self.outputs:
            output.release(now)

    def let_go(self, now: int) -> None:
        """Leave the robot to a person at once. A second hold could overwrite their command, so none follows."""
        for output in self.outputs:
            output.let_go(now)
        self.timeline.stop()
        self.release(now)
        self.has_let_go = True

    def take_back(self, commands: Mapping[str, np.ndarray]) -> None:
        """The next motion starts from `commands` of streamed groups, and from the measured position at a NaN."""
        self.has_let_go, self._inherited = False, commands

    def flush(self, now: int) -> None:
        for output in self.outputs:
            output.flush(now)

    def figures(self) -> dict[str, object]:
        figures: dict[str, object] = {**self._periods.summary("command_period_ms"), **self._last_seams}
        for name in self.timeline.groups:
            figures[f"position_limit_hits.{name}"] = self.timeline.position_hits[name]
            figures[f"speed_limit_hits.{name}"] = self.timeline.speed_hits[name]
            figures.update(self._jumps[name].summary(f"seam_jump.{name}"))
            figures.update(self._turns[name].summary(f"seam_turn.{name}"))
        for link in (output.link for output in self.outputs.trajectories):
            topic = link.publisher.topic
            figures[f"feedback.{topic}"] = "controller_state" if link.is_watched else "joints"
            figures[f"speed_scaling.{topic}"] = link.playback.scaling
            figures[f"splice_ms.{topic}"] = link.lead / 1e6
            figures[f"clock_offset_ms.{topic}"] = link.skew.offset / 1e6
        return figures

    def _prepare(self, now: int, lead: int) -> dict[str, Curve] | None:
        playing: dict[str, Curve] = {}
        for output in self.outputs.trajectories:
            if (curves := output.prepare(now, lead)) is None:
                return None
            playing.update(curves)
        return playing

    def _stop(self, stop: Stop, now: int) -> None:
        for output in self.outputs:
            output.stop(stop, now)
        self.timeline.stop()
