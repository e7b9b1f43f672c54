"""The client's side of the task services. It works with a node of either build."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.parameter import Parameter, parameter_value_to_python
from std_srvs.srv import Trigger

from tt_policy_nodes.errors import ConfigError, PolicyNodesError
from tt_policy_nodes.nodes.tasks import Task, TaskGoal
from tt_policy_nodes.ros.peer import Peer
from tt_policy_nodes.ros.task_services import STATUS_FIELDS

_PERIOD = 0.1  # seconds between questions
_REPLY_TIMEOUT = 10.0  # seconds


class TaskClient:
    def __init__(self, peer: Peer, node: str = "groot_policy", timeout: float = 10.0) -> None:
        """Waits for the node for up to `timeout` seconds."""
        self._peer, self._node = peer, peer.resolve(node)
        self._start, self._get, self._cancel = clients = [
            peer.node.create_client(kind, f"{self._node}/{name}_task")
            for kind, name in ((SetParametersAtomically, "start"), (GetParameters, "get"), (Trigger, "cancel"))
        ]
        if not peer.spin_until(lambda: all(client.service_is_ready() for client in clients), timeout):
            served = [name for name, _ in peer.node.get_service_names_and_types() if name.endswith("/start_task")]
            others = sorted({name.rpartition("/")[0] for name in served} - {self._node})
            advice = f"These do: {', '.join(others)}." if others else "Is it running and configured, in this domain?"
            raise ConfigError(f"No node {self._node} takes tasks. {advice}")
        # A goal must not lie in wait at a node that still warms up, and move the robot after we have given up.
        if not peer.spin_until(self._get.call_async(GetParameters.Request()).done, max(timeout, 1.0)):
            raise ConfigError(f"{self._node} does not answer. It may still be loading its model.")

    def run(self, goal: TaskGoal) -> Iterator[Task]:
        """Starts a task, and gives its status ten times a second. The last one has the `reason`.

        Unless the task is detached, it ends when nobody asks for the next status. Raises ConfigError if it is refused.
        """
        if not all(map(_is_unicode, (goal.instruction, goal.start_pose))):
            raise ConfigError("The instruction and the start pose must be UTF-8. Check the terminal's encoding.")
        fields = [Parameter(name, value=value).to_parameter_msg() for name, value in asdict(goal).items()]
        reply = self._call(self._start, SetParametersAtomically.Request(parameters=fields)).result
        if not reply.successful:
            raise ConfigError(reply.reason)
        question = GetParameters.Request(names=[f"{reply.reason}.{name}" for name in STATUS_FIELDS])
        while True:
            values = [parameter_value_to_python(value) for value in self._call(self._get, question).values]
            if None in values:
                raise PolicyNodesError(f"{self._node} does not know the task any more. It has been started again.")
            task = Task(goal, **dict(zip(STATUS_FIELDS, values, strict=True)))
            yield task
            if task.reason:
                return
            time.sleep(_PERIOD)

    def cancel(self) -> bool:
        """End the running task. False if there is none."""
        return self._call(self._cancel, Trigger.Request()).success

    def _call(self, client: Any, request: Any) -> Any:
        reply = client.call_async(request)
        self._peer.spin_until(lambda: reply.done() or not client.service_is_ready(), _REPLY_TIMEOUT)
        if not reply.done():
            raise PolicyNodesError(f"{self._node} has ended, or does not answer. Its log may say why.")
        return reply.result()


def _is_unicode(text: str) -> bool:
    """Python keeps other bytes of a command line as surrogates."""
    return text.encode(errors="replace").decode() == text
