"""Asks the policy for chunks, one at a time, and hands each to the motion. The node says when it may do either."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.row_grid import RowGrid
from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import InputError, PolicyNodesError, ServerLostError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.diagnostics import Recent
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK, ActionChunk, chunk_message
from tt_policy_nodes.nodes.policy.inference import Request
from tt_policy_nodes.nodes.policy.inputs import Observation, RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.motion_log import MotionLog
from tt_policy_nodes.nodes.policy.parameters import PolicySettings
from tt_policy_nodes.nodes.policy.rows import RowMaker
from tt_policy_nodes.nodes.policy.schedule import ReplanSchedule
from tt_policy_nodes.nodes.policy.sources import BrokenFrameError
from tt_policy_nodes.nodes.policy.states import Event
from tt_policy_nodes.nodes.policy.views import EncodedViews, Views
from tt_policy_nodes.policy.chunking import Overlap
from tt_policy_nodes.policy.interface import Policy

Answer = Future[tuple[ActionChunk, EncodedViews]]

_MAX_SKEW = SECOND // 20  # by which an observation may be later than the request for it


class Replanner:
    def __init__(
        self,
        host: Host,
        device: Device,
        policy: Policy,
        grid: RowGrid,
        groups: Sequence[Group],
        rows: RowMaker,
        inputs: RobotInputs,
        motion: Motion,
        commands: MotionLog,
        views: Views,
        handle: Callable[[Event, int, str], None],
    ) -> None:
        """`handle` is the node's, and hears of starts and faults."""
        self._host, self._device, self._policy, self._grid, self._groups = host, device, policy, grid, groups
        self._rows, self._inputs, self._motion, self._commands, self._views = rows, inputs, motion, commands, views
        self._handle = handle
        self._settings = PolicySettings(host.parameters)
        self._schedule = ReplanSchedule(grid.rows, grid.rate, self._settings.replan_interval, grid.lead)
        self._publisher = host.publisher("~/action_chunk", ACTION_CHUNK, Qos(depth=10))
        self._request: Request | None = None
        self._waiting: tuple[Request, ActionChunk] | None = None  # until it is known where the controllers are
        self._observed: int | None = None  # the next observation must be later than this
        self._sequence = 0
        self._latency, self._inference_time = Recent(), Recent()
        self.frame_error: str | None = None  # why the last observation could not be used

    # Asking

    def due_observation(self, now: int) -> Observation | None:
        """What to ask with, if it is time for that and nothing is pending."""
        if self._request or self._waiting:
            return None
        end = self._motion.timeline.end
        is_due = self._schedule.is_due(now, None if end is None else end - self._motion.outputs.lead)
        return self._inputs.observe(self._observed) if is_due else None

    def ask(
        self, now: int, observation: Observation, instruction: str, may_command: bool, done: Callable[[Answer], None]
    ) -> None:
        """`done` must pass the answer on to `take`."""
        overlap = self._overlap(now, observation)
        self._request = Request(now, observation, instruction, overlap, self._views.subscribed(), may_command)
        self._observed = observation.time
        self._schedule.asked(now)
        self._host.infer(partial(self._request.run, self._policy, self._rows, self._device.has_values), done)

    def follow_speed_scaling(self) -> None:
        self._schedule.pace = self._motion.timeline.pace

    def ask_soon(self) -> None:
        """Do not wait out `replan_interval`."""
        self._schedule.forget_time()

    def withhold(self) -> None:
        """The pending chunk is still published, and moves nothing."""
        self._waiting = None
        if self._request:
            self._request.may_command = False

    def cancel(self) -> None:
        """Nothing is sent of the pending chunk."""
        self._waiting = None
        if self._request:
            self._request.cancelled = True

    def observe_after(self, time: int | None) -> None:
        self._observed = time

    def start_over(self, after: int | None) -> None:
        """Nothing that was seen until `after` leads to a chunk. None is for a clock that went back."""
        self.cancel()
        self.ask_soon()
        self.observe_after(after)

    def _overlap(self, now: int, observation: Observation) -> Overlap | None:
        motion, settings = self._motion, self._settings
        # In a dry run the robot has not followed the last chunk, so there is nothing to continue.
        if not motion.is_moving or settings.join != "rtc" or settings.dry_run:
            return None
        observed = _on_our_clock(observation.time, now)
        rows = self._schedule.overlap(now + motion.outputs.lead, observed, motion.timeline.origin)
        return Overlap(elapsed=rows[0], frozen=rows[1], rate=settings.rtc_ramp_rate) if rows else None

    # Playing

    @property
    def has_waiting_chunk(self) -> bool:
        return self._waiting is not None

    def take(self, answer: Answer, now: int, must_keep_up: bool) -> None:
        """With `must_keep_up`, the chunk is played only if it would last until the next."""
        request, self._request, self.frame_error = self._request, None, None
        assert request is not None
        try:
            chunk, views = answer.result()
        except BrokenFrameError as error:
            self._inputs.discard(error)
            self.frame_error = f"{error.frame.camera.name}: {error}"
            self.ask_soon()
        except ServerLostError as error:
            self._handle(Event.FAULT, now, f"The device server was lost. {error}")
        except PolicyNodesError as error:
            self._handle(Event.FAULT, now, f"A chunk was dropped. {error}")
        else:
            self._inference_time.add(chunk.inference_time * 1e3)
            self._schedule.answered(max(now - request.asked, 0))
            if self._device.has_values and not request.cancelled:
                self._use(request, chunk, now, must_keep_up)
                for publisher, data in views:
                    publisher.send(data)

    def play_waiting(self, now: int) -> None:
        if self._waiting is None:
            return
        request, chunk = self._waiting
        try:
            if self._motion.is_moving:
                is_done = self._motion.join(chunk, _on_our_clock(chunk.observed, request.asked), now)
            elif is_done := self._motion.start(chunk, now):
                self._handle(Event.START, now, "")
        except InputError as error:
            is_done = True
            self._handle(Event.CANNOT_START, now, str(error))
        if is_done:
            self._waiting = None
            self._commands.note_chunk(chunk, now)

    def _use(self, request: Request, chunk: ActionChunk, now: int, must_keep_up: bool) -> None:
        age, delay = now - chunk.observed, max(now - request.asked, self._schedule.delay)
        if request.may_command:
            if must_keep_up and not self._schedule.keeps_up(age, delay):
                self._handle(Event.HOLD, now, self._missed_deadline(delay))  # or it would stop and go, unasked
            else:
                self._waiting = request, chunk
                self.play_waiting(now)
        self._publisher.publish(chunk_message(chunk, self._groups, self._grid.rate, self._sequence, self._grid.lead))
        self._sequence += 1
        self._latency.add(age / 1e6)

    # Why there is no chunk

    def overdue(self, now: int) -> str | None:
        limit = self._settings.inference_timeout
        if self._request and now - self._request.asked > limit * SECOND:
            return f"Inference has missed its deadline of {limit:g} s (inference_timeout)."
        return None

    def why_run_out(self, now: int) -> tuple[Event, str]:
        """For a chunk that has ended before the next could be joined to it."""
        if self._waiting:
            return Event.HOLD, "The chunk ran out while a controller had not confirmed the last one."
        if self._request and not self.frame_error:
            return Event.LATE, self._missed_deadline(max(now - self._request.asked, self._schedule.delay))
        cause = self.frame_error or self._inputs.why_nothing_new(now)
        return Event.HOLD, f"The chunk ran out for want of a new observation. {cause}"

    def figures(self) -> dict[str, object]:
        times = self._inference_time.summary("inference_ms") | self._latency.summary("latency_ms")
        return {"chunks": self._sequence, **times}

    def _missed_deadline(self, delay: int) -> str:
        return (
            f"Missed the deadline: the next chunk is not ready when the last runs out. Inference takes at least "
            f"{delay / 1e6:.0f} ms, and twice that plus the cameras' delay must fit into a chunk's "
            f"{self._schedule.horizon / 1e6:.0f} ms. Use a faster back end, or join:=stop_and_go."
        )


def _on_our_clock(observed: int, asked: int) -> int:
    """The stamps of a robot whose clock is ahead would put every row too late."""
    return observed if observed - asked <= _MAX_SKEW else asked
