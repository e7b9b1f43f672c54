"""A stream of commands to a controller that applies each as it comes, and does not report what it commands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tt_policy_nodes.control.curve import Curve, still
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.stopping import braked, pose_glide, ramp_to_zero
from tt_policy_nodes.control.timeline import Timeline, speed_limited
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import controllers
from tt_policy_nodes.nodes.policy.controller_activity import Lifecycle
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.routes import Output, Stop
from tt_policy_nodes.rotations import aligned, unit

_LOOK_AHEAD = 0.1  # seconds: a joint velocity is cut this long before it would reach a position limit
_REPEAT = SECOND // 10  # for how long a last command is repeated, since its subscriber may be best effort


class StreamOutput(Output):
    def __init__(
        self, host: Host, route: tuple[str, str], groups: Sequence[Group], timeline: Timeline, inputs: RobotInputs
    ) -> None:
        super().__init__(host, groups, timeline, inputs)
        self._route, self._topic = route
        self._publisher = host.publisher(self._topic, controllers.stream_type(self._route, groups), Qos())
        self._last: dict[str, np.ndarray] = {}  # the command in force at the controller
        self._stops: dict[str, Curve] = {}  # of the groups that are still coming to rest
        self._is_ours = False  # the last command is repeated at rest
        self._repeat_until: int | None = None  # even if it is not
        self._ticked: int | None = None
        self._period = SECOND / self._settings.command_rate  # as it really is: a simulator's clock may be coarser
        self._wanted_type = self._publisher.type
        self._lifecycle = None if self._settings.open_loop else Lifecycle(host, self._publisher.topic)

    @property
    def is_settled(self) -> bool:
        return not self._stops and (self._is_ours or self._repeat_until is None)

    @property
    def message_type(self) -> str:
        return self._publisher.type

    @property
    def is_interrupted(self) -> bool:
        return bool(self._lifecycle and self._lifecycle.problem)

    def look_at_graph(self) -> None:
        if self._route != "twist_topic" or any("stamped" in it.action.model_fields_set for it in self.groups):
            return
        # A recorder takes whatever we publish, so one subscriber to the stamped type decides.
        read = {each.type for each in self._host.subscribers_of(self._topic)}
        known = (it for it in (controllers.TWIST_STAMPED, controllers.TWIST) if it in read)
        self._wanted_type = next(known, self._publisher.type)
        is_quiet = self._timeline.end is None and not self._stops and self._repeat_until is None
        if self._wanted_type != self._publisher.type and is_quiet:  # whoever reads the old type has had its zeros
            self._host.withdraw(self._publisher)
            self._publisher = self._host.publisher(self._topic, self._wanted_type, Qos())

    def warnings(self) -> list[str]:
        wanted = {each.type for each in self._host.subscribers_of(self._topic)}
        if wanted and self._publisher.type not in wanted:
            return [f"{self._publisher.topic} is read as {min(wanted)}, and carries {self._publisher.type}."]
        return [] if self._publisher.has_subscribers() else [f"No controller listens on {self._publisher.topic}."]

    def poll(self, now: int) -> None:
        if self._lifecycle:
            self._lifecycle.poll(now)

    def problem(self, now: int) -> str | None:
        if self._wanted_type != self._publisher.type:
            return f"{self._publisher.topic} is now read as {self._wanted_type}."
        return self._lifecycle.problem if self._lifecycle else None

    def command(self, group: Group, now: int) -> np.ndarray | None:
        return self._last.get(group.name)

    def displace(self, group: Group, position: np.ndarray, now: int) -> None:
        self._last[group.name] = position
        self._stops.pop(group.name, None)
        self._is_ours = self._is_ours and any(each.is_velocity for each in self.groups)

    def give_way(self, group: Group, position: np.ndarray, now: int) -> None:
        if self._is_ours:
            self._stop_group(group, Stop(now, yields=True), now)
        else:
            self.displace(group, position, now)

    def play(self, now: int, is_start: bool) -> None:
        self._is_ours, self._repeat_until = True, None
        for group in self.groups:
            if group.is_placed and group.name not in self._last:  # so that a start outside the limits is no step
                measured = self._inputs.measured(group.name, now)
                self._last.update({} if measured is None else {group.name: measured})

    def tick(self, now: int) -> None:
        elapsed = self._elapsed(now)
        if self._timeline.end is not None:
            self._last.update({it.name: self._towards(it, self._planned(it, now), elapsed) for it in self.groups})
        elif self._must_pause(now):
            self._stops, self._repeat_until = {}, None
            return
        for group in self.groups:
            if stop := self._stops.get(group.name):
                value = stop.at(now)[0]
                value = np.append(value[:3], unit(value[3:])) if group.kind == "pose" else value
                self._last[group.name] = self._towards(group, self._cut(group, value, now), elapsed)
                self._repeat_until = now + _REPEAT
                if now >= stop.times[-1] and np.abs(self._last[group.name] - value).max() < 1e-6:
                    self._last[group.name] = value
                    del self._stops[group.name]
        if self._repeat_until is not None and now > self._repeat_until:
            self._repeat_until = None
        if self._is_ours or self._repeat_until is not None:
            self._publish(now)

    def finish(self, now: int) -> None:
        for group in self.groups:
            if group.is_velocity:
                self._stop_group(group, Stop(now), now)
            else:
                self._stops[group.name] = still(now, self._timeline.command(group.name, now))

    def stop(self, stop: Stop, now: int) -> None:
        for group in self.groups:
            self._stop_group(group, stop, now)
        self._repeat_until = None if self._settings.open_loop else now + _REPEAT
        if not self._must_pause(now):
            self._publish(now)

    def lose_time(self, reached: int, now: int) -> None:
        self._stops = {name: curve.retimed(reached, now, 1) for name, curve in self._stops.items()}
        self._ticked, self._repeat_until = now, None if self._repeat_until is None else now + _REPEAT
        if self._lifecycle:
            self._lifecycle.lose_time(now)

    def flush(self, now: int) -> None:
        if moving := [it.name for it in self.groups if it.is_velocity and it.name in self._stops]:
            self._last.update({name: np.zeros_like(self._last[name]) for name in moving})
            self._stops = {}
            self._publish(now)

    def release(self, now: int) -> None:
        self._is_ours = False

    def let_go(self, now: int) -> None:
        velocities = [it.name for it in self.groups if it.is_velocity and it.name in self._last]
        if velocities and (self._is_ours or self._repeat_until is not None):
            self._last.update({name: np.zeros_like(self._last[name]) for name in velocities})
            self._publish(now)
        self._last, self._stops, self._repeat_until = {}, {}, None
        self.release(now)

    def _stop_group(self, group: Group, stop: Stop, now: int) -> None:
        if (last := self._last.get(group.name)) is None:
            return
        timeline, limits = self._timeline, group.value_limits(self._timeline.limits[group.name])
        running = still(now, last)
        if limits.has_dynamics and timeline.end is not None:
            # From the last command's own time, so that the next one continues it.
            reached = stop.reached if stop.lost_time else min(stop.reached, self._ticked or now)
            running = timeline.curve_at(group.name, reached).retimed(reached, now if stop.lost_time else reached, 1)
            now = now if stop.lost_time else reached
        goal = self._supervised(group, now, last) if stop.yields and group.is_placed else np.full(len(last), np.nan)
        if group.is_velocity and np.isinf(limits.speed).all() and not limits.has_dynamics:
            self._last[group.name] = np.zeros_like(last)
        elif group.is_velocity:
            self._stops[group.name] = ramp_to_zero(running, now, limits, timeline.step)
        elif group.kind == "pose" and not np.isnan(goal).any():
            self._stops[group.name] = pose_glide(last, goal, now, limits)
        elif limits.has_dynamics or not np.isnan(goal).all():
            self._stops[group.name] = braked(running, now, limits, timeline.step, goal)

    def _elapsed(self, now: int) -> int:
        """Since the last command. A very late tick counts as one on time, so that the command does not leap."""
        elapsed = round(self._period) if self._ticked is None else max(now - self._ticked, 0)
        usual, self._ticked = self._period, now
        self._period += 0.2 * (min(elapsed, 3 * usual) - usual) if elapsed else 0
        return elapsed if elapsed <= 2 * usual else round(usual)

    def _towards(self, group: Group, wanted: np.ndarray, elapsed: int) -> np.ndarray:
        """The last guard of the speed limit. The plan keeps it, so this acts only after a pause or out of bounds."""
        last, speed = self._last.get(group.name), self._timeline.limits[group.name].speed
        if last is None or group.is_velocity or self._settings.open_loop or np.isinf(speed).all():
            return wanted
        if not elapsed:
            return last
        rows = np.array([last, wanted])
        rows = aligned(rows, last) if group.kind == "pose" else rows
        return speed_limited(group, np.array([0, elapsed]), rows, speed * (1 + 1e-9))[1]

    def _planned(self, group: Group, now: int) -> np.ndarray:
        return self._cut(group, self._timeline.command(group.name, now), now)

    def _cut(self, group: Group, command: np.ndarray, now: int) -> np.ndarray:
        if group.kind != "joint_velocities" or (position := self._inputs.measured(group.name, now)) is None:
            return command
        limits, ahead = self._timeline.limits[group.name], position + command * _LOOK_AHEAD
        blocked = np.where(command > 0, ahead > limits.high, ahead < limits.low) & (command != 0)
        self._timeline.position_hits[group.name] += int(blocked.any())
        return np.where(blocked, 0.0, command)

    def _must_pause(self, now: int) -> bool:
        """A controller that comes back would apply our position whole, wherever the robot is. Zeros must go on."""
        if self._settings.open_loop or any(group.is_velocity for group in self.groups):
            return False
        unmeasured = (group.is_placed and not self._inputs.is_measured(group.name, now) for group in self.groups)
        return self.is_interrupted or any(unmeasured)

    def _publish(self, now: int) -> None:
        if all(group.name in self._last for group in self.groups):
            message = controllers.stream_message(self._route, self.groups, self._last, now, self._publisher.type)
            self._publisher.publish(message)
