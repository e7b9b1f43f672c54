"""A task, as its client and the node both know it. The fields are those of action/RunTask.action."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

GOAL_FIELDS = ("instruction", "time_limit", "start_pose", "rest_time", "detached")
FEEDBACK_FIELDS = ("state", "message", "elapsed", "remaining")
RESULT_FIELDS = ("reason", "message", "elapsed")


class Reason(str, Enum):
    """Why a task has ended."""

    SUCCESS = "success"
    AT_REST = "at_rest"
    FAILURE = "failure"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"
    REPLACED = "replaced"
    CLIENT_LOST = "client_lost"
    DISABLED = "disabled"
    FAULT = "fault"
    REFUSED = "refused"


@dataclass(frozen=True)
class TaskGoal:
    instruction: str = ""
    time_limit: float = 0.0
    start_pose: str = ""
    rest_time: float = 0.0
    detached: bool = False


@dataclass(eq=False)
class Task:
    goal: TaskGoal
    state: str = ""  # empty once it has ended
    reason: str = ""  # a `Reason`'s value. Empty until it has ended
    message: str = ""
    elapsed: float = 0.0
    remaining: float = math.inf
    doubt: str = ""  # why its client may be dead. The robot holds until that is settled
    on_end: Callable[[], None] = field(default=lambda: None, repr=False)

    @property
    def has_succeeded(self) -> bool:
        return self.reason in (Reason.SUCCESS, Reason.AT_REST)

    def finish(self, reason: Reason, message: str) -> None:
        self.state, self.reason, self.message = "", reason.value, message
        self.on_end()


class TaskServer(Protocol):
    def start(self, task: Task) -> None:
        """Replaces the running task. A PolicyNodesError refuses this one, and leaves that as it is."""

    def end(self, reason: Reason, message: str) -> None:
        """Hold the robot, and finish the running task."""
