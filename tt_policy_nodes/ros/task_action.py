"""Tasks as the action `~/run_task`, whose type only colcon's build has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.node import Node
from rclpy.task import Future

from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.tasks import FEEDBACK_FIELDS, GOAL_FIELDS, RESULT_FIELDS, Reason, Task, TaskGoal
from tt_policy_nodes.ros.client_watch import ClientWatch, FeedbackProbe, sender_of

RUN_TASK = "tt_policy_nodes/action/RunTask"


class _Server(ActionServer):
    sender: bytes | None = None  # of the goal that is being served

    def take_data(self) -> Any:
        data = super().take_data()
        if "goal" in data:
            self.sender = sender_of(data["goal"][0])
        return data


@dataclass(frozen=True)
class _Goal:
    handle: Any
    task: Task
    watch: ClientWatch
    ended: Future


class TaskAction:
    """Every goal is accepted, since a rejection cannot carry its cause. One that is refused ends at once."""

    def __init__(self, host: Host, node: Node, action: Any, patience: int, wake: Callable[[], None]) -> None:
        """`patience` is in calls of `poll`. `wake` asks for a turn of rclpy's executor, which sends the results."""
        self._host, self._action, self._patience, self._wake = host, action, patience, wake
        self._goals: dict[bytes, _Goal] = {}
        # Remapping does not reach the topics of an action, unless it is applied to the action's name first.
        name = host.resolve("~/run_task")
        self._server = _Server(
            node, action, name, self._execute, handle_accepted_callback=self._start, cancel_callback=self._cancel
        )
        self._probe = FeedbackProbe(node, action, name)

    def poll(self) -> None:
        self._probe.ping()
        for goal in [goal for goal in self._goals.values() if not goal.task.reason]:
            task, watch = goal.task, goal.watch
            goal.handle.publish_feedback(self._action.Feedback(**_fields(task, FEEDBACK_FIELDS)))
            if not task.goal.detached:
                watch.look()
                task.doubt = watch.doubt
                if watch.loss:
                    self._host.end_task(task, Reason.CLIENT_LOST, watch.loss)

    def _start(self, handle: Any) -> None:
        task, ended = self._host.start_task(TaskGoal(**_fields(handle.request, GOAL_FIELDS))), Future()
        watch = ClientWatch(self._probe, self._server.sender, self._patience)
        self._goals[_id(handle)] = _Goal(handle, task, watch, ended)

        def on_end() -> None:
            ended.set_result(None)
            self._wake()

        task.on_end = on_end
        handle.execute()
        if task.reason:
            on_end()

    def _cancel(self, handle: Any) -> CancelResponse:
        if goal := self._goals.get(_id(handle)):
            self._host.end_task(goal.task, Reason.CANCELLED, "The task was cancelled.")
        return CancelResponse.ACCEPT

    async def _execute(self, handle: Any) -> Any:
        await self._goals[_id(handle)].ended
        task = self._goals.pop(_id(handle)).task
        if task.has_succeeded:
            handle.succeed()
        elif handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        return self._action.Result(**_fields(task, RESULT_FIELDS))


def _id(handle: Any) -> bytes:
    return bytes(handle.goal_id.uuid)


def _fields(holder: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in names}
