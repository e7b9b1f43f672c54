"""Runs that end: tasks, and `max_run_time` for every run. A task enables the policy, and its end disables it."""

from __future__ import annotations

import math
from collections.abc import Callable

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.approach import Approach, StartPoses
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.parameters import PolicySettings
from tt_policy_nodes.nodes.policy.rest import RestWatch
from tt_policy_nodes.nodes.policy.states import Event, PolicyState
from tt_policy_nodes.nodes.tasks import Reason, Task

_REPEATED = 2 * SECOND  # a true on ~/success this soon after the last is the same report


class Tasks:
    def __init__(
        self,
        host: Host,
        poses: StartPoses,
        motion: Motion,
        inputs: RobotInputs,
        begin_run: Callable[[str], None],
        supervise: Callable[[], None],
        handle: Callable[[Event, int, str], None],
    ) -> None:
        """The three functions are the node's."""
        self._host, self._poses, self._motion, self._inputs = host, poses, motion, inputs
        self._begin_run, self._supervise, self._handle = begin_run, supervise, handle
        self._settings = PolicySettings(host.parameters)
        self._task: Task | None = None
        self._rest: RestWatch | None = None
        self._has_set_off = False  # the task's policy has moved the robot, or a person has
        self._last_true: int | None = None  # on ~/success, unless a false has followed
        self._is_true_old = False  # it has been repeated since before the task began
        self._ticked = self._elapsed = 0  # the run's time is added up, since the clock may go back
        self._held_since: int | None = None  # in the run's time
        self.approach: Approach | None = None  # until the robot is at the start pose, the policy waits
        self.last_end = ""  # why the last run ended, for the status
        host.serve_tasks(self, self._settings.client_timeout)
        host.set_bool_service("~/report_success", self._on_report)
        host.subscribe("~/success", "std_msgs/msg/Bool", Qos("auto", 10), self._on_success)

    @property
    def doubt(self) -> str | None:
        """Why the robot must hold for the sake of the task's client."""
        return self._task.doubt or None if self._task else None

    def start(self, task: Task) -> None:
        goal, now = task.goal, self._host.now()
        if not goal.instruction.strip():
            raise InputError("A task needs an instruction.")
        for name in ("time_limit", "rest_time"):
            if not getattr(goal, name) >= 0:
                raise InputError(f"{name} must be 0 or more seconds, not {getattr(goal, name)}.")
        approach = self._poses.approach(goal.start_pose.strip(), now) if goal.start_pose.strip() else None
        self._begin_run(goal.instruction)
        self._finish(Reason.REPLACED, "A new task has taken its place.")
        self._task, self.approach, self._has_set_off, self._is_true_old = task, approach, False, True
        if goal.rest_time:
            self._rest = RestWatch(self._motion.timeline, self._inputs, self._settings.rest_tolerance)
        self._restart_clock(now)
        task.state, task.remaining = "approaching" if self.approach else "running", self._limit()[0]
        self._host.log.info(f"A task begins: {goal.instruction}")

    def end(self, reason: Reason, message: str) -> None:
        """For a request from outside, which may come after the node was held up."""
        self._supervise()
        self._end(reason, message)

    def close(self) -> None:
        if failure := self._host.failure:
            self._finish(Reason.FAULT, f"The node has failed: {failure}")
        self._end(Reason.DISABLED, "The node is ending.")

    def on_event(self, event: Event, before: PolicyState, after: PolicyState, cause: str) -> None:
        """Every transition of the node comes here, after it is made."""
        if after.is_enabled and not before.is_enabled:
            self._restart_clock(self._host.now())
        elif before.is_enabled and not after.is_enabled:
            self._finish(Reason.FAULT if event is Event.FAULT else Reason.DISABLED, cause or "The policy was disabled.")
        elif self._task and event in (Event.HOLD, Event.LATE, Event.CANNOT_START):
            self._on_hold(cause)

    def on_broken_frame(self, now: int, cause: str) -> None:
        """A camera that sends nothing else would keep a task waiting for ever, so that counts as a hold."""
        if self._task and not (self.approach or self._motion.is_moving or self._motion.has_let_go):
            self._handle(Event.CANNOT_START, now, cause)

    def tick(self, now: int, state: PolicyState, cause: str) -> None:
        """Before anything is sent. `cause` is that of the node's last transition."""
        passed, self._ticked = max(now - self._ticked, 0), now
        if not state.is_enabled:
            return
        self._elapsed += passed
        limit, name = self._limit()
        if task := self._task:
            task.elapsed, task.remaining = self._elapsed / SECOND, max(limit - self._elapsed / SECOND, 0.0)
            self._follow(task, now, passed, state, cause)
        if task and self._rest and self._rest.rested >= task.goal.rest_time * SECOND:
            self._end(Reason.AT_REST, f"The robot has rested for {task.goal.rest_time:g} s.")
        elif self._elapsed >= limit * SECOND:
            self._end(Reason.TIME_LIMIT, f"{name} of {limit:g} s is over.")

    def go_to_start(self, now: int) -> bool:
        """Call it while nothing holds the robot. True when that has just arrived."""
        if self.approach is None:
            return False
        try:
            has_arrived = self.approach.advance(now)
        except InputError as error:
            self._end(Reason.FAULT, f"The start pose '{self.approach.name}' was not reached. {error}")
            return False
        if has_arrived:
            self.approach = None
        elif self._motion.is_moving:
            self._handle(Event.START, now, "")
        return has_arrived

    def _follow(self, task: Task, now: int, passed: int, state: PolicyState, cause: str) -> None:
        is_taken_over = self._motion.has_let_go
        is_held = state is not PolicyState.RUNNING and not is_taken_over
        is_stuck = bool(self._motion.supervisor.warning) and not self._settings.open_loop  # and only being nudged
        is_playing = self._motion.is_moving and not (self.approach or is_stuck)
        self._has_set_off |= is_playing or is_taken_over
        if not (is_held or is_stuck):
            self._held_since = None
        if self.approach and is_taken_over:
            self.approach.interrupt()
        if self._rest and is_playing:
            self._rest.look(now, passed)
        elif self._rest and (is_held or is_taken_over):
            self._rest.rested = 0
        going = "approaching" if self.approach else "running"
        task.state = "takeover" if is_taken_over else "holding" if is_held else going
        task.message = cause if is_held else ""

    def _on_hold(self, cause: str) -> None:
        """Only a cause that is still there ends the task, and not the wait for a chunk after it is gone."""
        if self.approach:
            self.approach.interrupt()
        if self._held_since is None or self.doubt:
            self._held_since = self._elapsed
        if not self.doubt and self._elapsed - self._held_since >= self._settings.max_hold_time * SECOND:
            self._end(Reason.FAULT, f"The robot has held for {self._settings.max_hold_time:g} s. {cause}")

    def _limit(self) -> tuple[float, str]:
        own = self._task.goal.time_limit if self._task else 0
        return min((own or math.inf, "The time limit"), (self._settings.max_run_time or math.inf, "max_run_time"))

    def _restart_clock(self, now: int) -> None:
        self._ticked, self._elapsed, self._held_since, self.last_end = now, 0, None, ""

    def _end(self, reason: Reason, message: str) -> None:
        self._finish(reason, message)
        event, cause = (Event.FAULT, message) if reason is Reason.FAULT else (Event.DISABLE, "")
        self._handle(event, self._host.now(), cause)

    def _finish(self, reason: Reason, message: str) -> None:
        task, self._task, self.approach, self._rest = self._task, None, None, None
        if task or reason is Reason.TIME_LIMIT:
            self.last_end = f"The last run ended with {reason.value}. {message}"
            self._host.log.info(self.last_end)
        if task:
            task.finish(reason, message)

    def _on_report(self, has_succeeded: bool) -> tuple[bool, str]:
        if self._task is None:
            return False, "No task is running."
        reason = Reason.SUCCESS if has_succeeded else Reason.FAILURE
        self.end(reason, f"~/report_success has reported {reason.value}.")
        return True, "The task has ended."

    def _on_success(self, message: Message) -> None:
        """A detector may publish all the time. So false means "not yet", and a true may still be the last task's."""
        now = self._host.now()
        is_repeated = message.data and self._last_true is not None and abs(now - self._last_true) < _REPEATED
        self._last_true, self._is_true_old = now if message.data else None, self._is_true_old and is_repeated
        if not (message.data and self._task and self._has_set_off):
            return
        if self._is_true_old:
            self._host.log.warning("~/success has been true since before this task, and is ignored until false.", 10.0)
        else:
            self.end(Reason.SUCCESS, "~/success has reported success.")
