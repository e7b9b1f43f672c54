"""The node's own commands, as they go into the log of commands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tt_policy_nodes.control.curve import Curve
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.stopping import approach
from tt_policy_nodes.nodes.policy.chunks import ActionChunk
from tt_policy_nodes.nodes.policy.command_log import CommandLog
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion


class MotionLog(CommandLog):
    def __init__(self, robot: Robot, groups: Sequence[Group], inputs: RobotInputs, motion: Motion) -> None:
        super().__init__(robot, groups, inputs)
        self._motion = motion
        self._unrouted = [group for group in groups if not group.action.route]
        self._departure: int | None = None  # of the chunk that the unrouted groups play

    @property
    def is_driven(self) -> bool:
        """By the policy or by a person."""
        return self._motion.is_moving or self._motion.has_let_go

    def note_chunk(self, chunk: ActionChunk, now: int) -> None:
        """A group without a controller has no command but its rows in ~/action_chunk."""
        timeline = self._motion.timeline
        if timeline.end is None or timeline.departure == self._departure:  # the chunk came too late to be played
            return
        self._departure = timeline.departure
        for group in self._unrouted:
            rows = chunk.rows[group.name]
            times = timeline.origin + np.round(np.arange(len(rows)) * timeline.step).astype(np.int64)
            self.play_rows(group, now, times, rows)

    def note_motion(self, now: int) -> None:
        motion = self._motion
        watched = [output for output in motion.outputs.trajectories if output.link.is_watched]
        for each in watched:
            self.note_reports(each.link, each.groups, now)
        if motion.has_let_go:
            return
        for output in motion.outputs:
            for group in () if output in watched else output.groups:
                track, command = self.tracks[group.name], output.command(group, now)
                if group.action.gripper_action and motion.is_moving:
                    track.set(now, motion.timeline.command(group.name, now))
                elif group.action.trajectory_topic and command is None:
                    track.set(now, track.unknown)
                elif command is not None:
                    (track.add_sample if group.action.trajectory_topic else track.set)(now, command)
        if self._departure is not None and not motion.is_moving:
            self._departure = None
            self.stop(self._unrouted, now)

    def note_letting_go(self, now: int, is_enabled: bool) -> None:
        """Our last commands stay in force, if they still were."""
        self._departure = None
        for track in () if is_enabled else self.tracks.values():
            track.set(now, track.unknown)
        for group in self.groups:
            track = self.tracks[group.name]
            position, velocity = track.motion(now)[0], track.motion(now - 1)[1]
            self.stop([group], now)
            if group.action.trajectory_topic and not np.isnan(position).any():  # it brakes, as the hold tells it
                goal, length = approach(position, velocity, position[None], self._motion.timeline.limits[group.name])
                slopes = np.array([velocity, 0 * velocity])
                track.play(now, Curve(np.array([now, now + length]), np.array([position, goal]), "cubic", slopes))
