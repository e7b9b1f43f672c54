"""A controller for each route of the robot file, as ros2_control would have, in front of the model's servos."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from tt_policy_nodes.control.groups import Group, by_route
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.demo.arm_controller import TrajectoryController
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, Message, has_field, header, make
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.controllers import TRAJECTORY
from tt_policy_nodes.sim.parts import Parts
from tt_policy_nodes.sim.servos import Servos, coupled

# The target of a velocity waits for a blocked joint, once it leads by this distance plus these seconds of travel.
_MOST_WINDUP, _LONGEST_LEAD = 0.1, 0.2


@dataclass(frozen=True)
class Route:
    kind: str  # one of robot.ROUTES
    topic: str  # in full
    servos: Servos
    is_velocity: np.ndarray  # for each joint
    state_topic: str | None  # a trajectory controller's


def mirrored_routes(parts: Parts, robot: Robot, groups: Sequence[Group], resolve: Callable[[str], str]) -> list[Route]:
    routes = []
    for (kind, name), sharing in by_route(robot, groups).items():
        for group in (group for group in sharing if not group.has_joints):
            parts.note(
                f"actions.{group.name} sends the kind {group.kind} to {name}, and only joints are simulated. "
                f"Remove its '{kind}' from a copy of the robot file."
            )
        columns = [(joint, group) for group in sharing if group.has_joints for joint in group.columns]
        servos = Servos(parts, [joint for joint, _ in columns], [f"actions.{group.name}" for _, group in columns])
        topic, states = resolve(name), [group.action.controller_state for group in sharing]
        state = next((it for it in states if isinstance(it, str)), f"{topic.rpartition('/')[0]}/controller_state")
        is_velocity = np.array([group.is_velocity for _, group in columns])
        routes.append(Route(kind, topic, servos, is_velocity, None if False in states else resolve(state)))
    commanded = [joint for route in routes for joint in route.servos.joints if joint is not None]
    for joint in commanded:
        for other in (other for other in coupled(parts.model, joint) if other in commanded and other > joint):
            names = " and ".join(f"'{parts.model.joint(it).name}'" for it in (joint, other))
            parts.note(f"The robot file commands both {names}, of which one mimics the other.")
    if not routes:
        parts.note("The robot file gives no action a controller, so nothing would move.")
    return routes


class Controller:
    """It keeps its last target, as a gripper's action server does. `on_command` is called before one takes effect."""

    def __init__(self, host: Host, route: Route, data: mujoco.MjData, on_command: Callable[[], None]) -> None:
        self.route, self._host, self._data, self._on_command = route, host, data, on_command
        self._addresses = data.model.jnt_qposadr[route.servos.joints]
        self.restart()

    def restart(self) -> None:
        self._target = self.route.servos.commanded(self._data)

    def take(self, values: Sequence[float] | np.ndarray) -> None:
        self._target = self._checked(values)

    def drive(self, time: int, step: int) -> None:
        """Set the servos for the step that ends at `time`."""
        self.route.servos.command(self._data, self._target)

    def report(self, now: int) -> None:
        """Publish what the real one would."""

    def _checked(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        names = self.route.servos.names
        if len(values) != len(names) or not np.isfinite(values).all():
            raise InputError(f"It needs one finite value for each of {', '.join(names)}, and has {list(values)}.")
        self._on_command()
        return np.array(values, float)


class ForwardController(Controller):
    """Positions are the servos' targets, and velocities move those."""

    def __init__(self, host: Host, route: Route, data: mujoco.MjData, on_command: Callable[[], None]) -> None:
        super().__init__(host, route, data, on_command)
        host.subscribe(route.topic, "std_msgs/msg/Float64MultiArray", Qos(), lambda message: self.take(message.data))

    def restart(self) -> None:
        super().restart()
        self._velocities = np.zeros(len(self._target))

    def take(self, values: Sequence[float] | np.ndarray) -> None:
        row = self._checked(values)
        self._target = np.where(self.route.is_velocity, self._target, row)
        self._velocities = np.where(self.route.is_velocity, row, 0.0)

    def drive(self, time: int, step: int) -> None:
        if self._velocities.any():
            lead = (self._target - self._data.qpos[self._addresses]) * np.sign(self._velocities)
            is_blocked = lead > _MOST_WINDUP + _LONGEST_LEAD * np.abs(self._velocities)
            self._target = self._target + np.where(is_blocked, 0.0, self._velocities) * step / SECOND
        super().drive(time, step)


class JointTrajectoryController(Controller):
    def __init__(self, host: Host, route: Route, data: mujoco.MjData, on_command: Callable[[], None]) -> None:
        super().__init__(host, route, data, on_command)
        self._states = host.publisher(route.state_topic, CONTROLLER_STATE, Qos()) if route.state_topic else None
        self._scaling = {"speed_scaling_factor": 1.0} if has_field(CONTROLLER_STATE, "speed_scaling_factor") else {}
        host.subscribe(route.topic, TRAJECTORY, Qos(), self._follow)

    def restart(self) -> None:
        super().restart()
        self._player = TrajectoryController(self.route.servos.names, self._target)

    def drive(self, time: int, step: int) -> None:
        self.route.servos.command(self._data, self._player.command(time))

    def report(self, now: int) -> None:
        if self._states:
            reference = {"positions": self._player.command(now), "velocities": self._player.command(now, 1)}
            points = {"reference": reference, "feedback": {"positions": self._data.qpos[self._addresses]}}
            names = self.route.servos.names
            self._states.publish(
                make(CONTROLLER_STATE, header=header(now), joint_names=names, **points, **self._scaling)
            )

    def _follow(self, trajectory: Message) -> None:
        self._on_command()
        self._player.follow(trajectory, self._host.now())


CONTROLLERS = {
    "trajectory_topic": JointTrajectoryController,
    "command_topic": ForwardController,
    "gripper_action": Controller,
}
