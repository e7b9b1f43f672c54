"""A simulated gripper's action server."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.action import ActionServer

from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.nodes.policy.controllers import GRIPPER_COMMAND
from tt_policy_nodes.ros.host import LiveHost
from tt_policy_nodes.ros.wire_types import compiled_type


def serve_gripper(host: LiveHost, name: str, take: Callable[[list[float]], None]) -> None:
    """A goal succeeds as soon as `take` has its position, and is aborted if that raises InputError."""
    if (action := compiled_type(GRIPPER_COMMAND)) is None:
        raise ConfigError(
            f"The action {name} needs the ROS package control_msgs, which is not installed. "
            "Install it, or give the gripper a command_topic."
        )

    def execute(goal: Any) -> Any:
        try:
            take([goal.request.command.position])
        except InputError:
            goal.abort()
        else:
            goal.succeed()
        return action.Result()

    ActionServer(host.node, action, name, execute)
