"""Sending a timeline's motion to the controllers, and holding them when it stops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.nodes.host import ActionClient, Host
from tt_policy_nodes.nodes.policy import controllers

_HOLD_TIME = 0.1  # seconds in which a trajectory controller comes to rest
_HOLD_OVERSHOOT = 4 / 27  # the controller's cubic overshoots a hold by this * speed * hold time
_MOVED = 0.1  # a held joint further than this from its command has been moved by something else
_LOOK_AHEAD = 0.1  # seconds: a joint velocity is cut this long before it would reach a position limit
_GRIPPER_DEADBAND = 0.05  # of the gripper's travel: each goal interrupts the last, so noise must not make goals


@dataclass
class _Gripper:
    group: Group
    client: ActionClient
    deadband: float
    goal: float | None = None


class RobotOutputs:
    def __init__(
        self,
        host: Host,
        routes: Mapping[tuple[str, str], Sequence[Group]],
        timeline: Timeline,
        measured: Callable[[str, int], np.ndarray | None],
        travel: Mapping[str, np.ndarray],
    ) -> None:
        """`travel` is the range of each group's training data, in ROS units."""
        self._timeline, self._measured = timeline, measured
        self._trajectories: list[tuple[Publisher, Sequence[Group]]] = []
        self._streams: list[tuple[Publisher, str, Sequence[Group]]] = []
        self._grippers: list[_Gripper] = []
        self._last: dict[str, np.ndarray] = {}  # the command in force at each controller, if it is ours
        self._interrupted = False
        for (route, topic), groups in routes.items():
            if route == "trajectory_topic":
                self._trajectories.append((host.publisher(topic, controllers.TRAJECTORY, Qos()), groups))
            elif route == "gripper_action":
                deadband = _GRIPPER_DEADBAND * float(travel[groups[0].name][0])
                self._grippers.append(
                    _Gripper(groups[0], host.action_client(topic, controllers.GRIPPER_COMMAND), deadband)
                )
            else:
                self._streams.append(
                    (host.publisher(topic, controllers.stream_type(route, groups), Qos()), route, groups)
                )

    @property
    def has_streams(self) -> bool:
        return bool(self._streams)

    def problem(self) -> str | None:
        for gripper in self._grippers:
            if not gripper.client.is_ready():
                return f"Nobody serves the action {gripper.group.action.gripper_action}."
        return None

    def unsubscribed_topics(self) -> list[str]:
        """The command topics that no controller listens to."""
        publishers = [entry[0] for entry in self._trajectories] + [entry[0] for entry in self._streams]
        return [publisher.topic for publisher in publishers if not publisher.has_subscribers()]

    def resting_place(self, group: Group, now: int) -> np.ndarray | None:
        """Where a motion from rest begins: at the command that is still in force, or else at the measured pose."""
        last, measured = self._last.get(group.name), self._measured(group.name, now)
        if last is None:
            return measured
        # A stream repeats its hold. A trajectory's hold was sent once, and others may have moved the arm since.
        unsure = self._interrupted and group.action.trajectory_topic
        return measured if unsure and measured is not None and np.abs(measured - last).max() > _MOVED else last

    def play(self) -> None:
        """The timeline has a new motion."""
        for publisher, groups in self._trajectories:
            publisher.publish(controllers.trajectory(groups, self._timeline.curves))

    def tick(self, now: int) -> None:
        timeline = self._timeline
        if timeline.end is not None:
            for _, _, groups in self._streams:
                self._last.update({group.name: self._command(group, now) for group in groups})
            for gripper in self._grippers:
                self._grip(gripper, float(timeline.command(gripper.group.name, now)[0]))
        self._stream(now)

    def finish(self, now: int) -> None:
        """The motion has run to its end, as planned."""
        self._last = {name: self._timeline.command(name, now) for name in self._timeline.groups}
        for gripper in self._grippers:
            self._grip(gripper, float(self._last[gripper.group.name][0]))
        self._zero_velocities()
        self._interrupted = False

    def hold(self, reached: int, now: int) -> None:
        """Stop a motion that has been played up to `reached`. Grippers keep their goal, and so what they carry."""
        for publisher, groups in self._trajectories:
            self._last.update({group.name: self._timeline.command(group.name, reached) for group in groups})
            seconds = min(self._time_to_hold(group, reached) for group in groups)
            publisher.publish(controllers.hold_trajectory(groups, self._last, round(seconds * SECOND)))
        self._zero_velocities()
        self._stream(now)
        self._interrupted = True

    def release(self) -> None:
        """Send nothing more, and assume nothing of where the robot will be."""
        self._last = {}
        for gripper in self._grippers:
            gripper.goal = None

    def _stream(self, now: int) -> None:
        for publisher, route, groups in self._streams:
            if groups[0].name in self._last:
                publisher.publish(controllers.stream_message(route, groups, self._last, now))

    def _command(self, group: Group, now: int) -> np.ndarray:
        command = self._timeline.command(group.name, now)
        if group.kind != "joint_velocities" or (position := self._measured(group.name, now)) is None:
            return command
        limits, ahead = self._timeline.limits[group.name], position + command * _LOOK_AHEAD
        blocked = np.where(command > 0, ahead > limits.high, ahead < limits.low) & (command != 0)
        self._timeline.position_hits[group.name] += int(blocked.any())
        return np.where(blocked, 0.0, command)

    def _grip(self, gripper: _Gripper, position: float) -> None:
        if gripper.goal is None or abs(position - gripper.goal) > gripper.deadband:
            gripper.goal = position
            gripper.client.send({"command": {"position": position, "max_effort": gripper.group.action.max_effort}})

    def _zero_velocities(self) -> None:
        for name, value in self._last.items():
            if self._timeline.groups[name].is_velocity:
                self._last[name] = np.zeros_like(value)

    def _time_to_hold(self, group: Group, reached: int) -> float:
        position, velocity = self._timeline.curves[group.name].at(reached)
        limits = self._timeline.limits[group.name]
        room = np.where(velocity > 0, limits.high - position, position - limits.low)
        moving = np.abs(velocity) > 1e-9
        longest = (room[moving] / (_HOLD_OVERSHOOT * np.abs(velocity[moving]))).min(initial=_HOLD_TIME)
        return max(float(longest), 0.001)
