"""Tasks as services of ROS's own types, which every install has. The action's fields go by name, as parameters do."""

from __future__ import annotations

import secrets
from typing import Any

from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.node import Node
from rclpy.parameter import Parameter as RosParameter
from std_srvs.srv import Trigger

from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.parameters import Parameter
from tt_policy_nodes.nodes.tasks import FEEDBACK_FIELDS, GOAL_FIELDS, RESULT_FIELDS, Reason, Task, TaskGoal

STATUS_FIELDS = tuple(dict.fromkeys((*FEEDBACK_FIELDS, *RESULT_FIELDS)))
_KEPT = 100  # tasks whose results can still be asked for


class TaskServices:
    def __init__(self, host: Host, node: Node, patience: int) -> None:
        """A client that has not asked for its task in `patience` calls of `poll` counts as dead."""
        self._host, self._patience = host, patience
        self._tasks: dict[str, Task] = {}  # by id, oldest first
        self._silence = 0
        node.create_service(SetParametersAtomically, "~/start_task", self._start)
        node.create_service(GetParameters, "~/get_task", self._get)
        node.create_service(Trigger, "~/cancel_task", self._cancel)

    def poll(self) -> None:
        self._silence += 1
        task = self._host.task
        if task and self._silence >= self._patience and not task.goal.detached and task in self._tasks.values():
            self._host.end_task(task, Reason.CLIENT_LOST, "The client no longer asks ~/get_task for this task.")

    def _start(self, request: Any, response: Any) -> Any:
        try:
            task = self._host.start_task(_goal(request.parameters))
        except ConfigError as error:
            response.result.reason = str(error)
            return response
        if task.reason == Reason.REFUSED:
            response.result.reason = task.message
            return response
        task_id = secrets.token_hex(4)  # a count would start again with the node
        self._tasks, self._silence = dict([*self._tasks.items(), (task_id, task)][-_KEPT:]), 0
        response.result.successful, response.result.reason = True, task_id
        return response

    def _get(self, request: Any, response: Any) -> Any:
        response.values = [RosParameter("value", value=self._value(it)).get_parameter_value() for it in request.names]
        return response

    def _value(self, name: str) -> object:
        """A field without an id is the newest task's, and is no sign of life, so that anybody may watch."""
        task_id, _, field = name.rpartition(".")
        task = self._tasks.get(task_id) if task_id else self._host.task
        if task_id and task is self._host.task:
            self._silence = 0
        return getattr(task, field) if task and field in STATUS_FIELDS else None

    def _cancel(self, request: Any, response: Any) -> Any:
        task = self._host.task
        response.success = bool(task and self._host.end_task(task, Reason.CANCELLED, "The task was cancelled."))
        response.message = "Cancelled." if response.success else "No task is running."
        return response


def _goal(parameters: list[Any]) -> TaskGoal:
    fields: dict[str, Any] = {}
    for given in parameters:
        if given.name not in GOAL_FIELDS:
            raise ConfigError(f"A task has no field '{given.name:.40}'. {choices(given.name[:40], GOAL_FIELDS)}")
        if given.name in fields:
            raise ConfigError(f"The field '{given.name}' is given twice.")
        if not 1 <= given.value.type <= 4:
            raise ConfigError(f"The field '{given.name}' needs a type: 1 for bool, 2 integer, 3 double or 4 string.")
        declared = Parameter(given.name, getattr(TaskGoal, given.name), "")
        fields[given.name] = declared.checked(RosParameter.from_parameter_msg(given).value)
    return TaskGoal(**fields)
