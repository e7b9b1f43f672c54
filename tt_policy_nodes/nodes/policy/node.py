"""`groot_policy`: decides when to infer, and when an answer may move the robot."""

from __future__ import annotations

from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from xml.etree.ElementTree import Element

from tt_policy_nodes.control.cuts import cut_policy
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.control.row_grid import RowGrid
from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import ConfigError, InputError, PolicyNodesError, ServerLostError
from tt_policy_nodes.messages.codec import SECOND, Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.diagnostics import Recent
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lease import Lease
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy.approach import StartPoses
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK, ActionChunk, chunk_message
from tt_policy_nodes.nodes.policy.description import RobotDescription
from tt_policy_nodes.nodes.policy.inference import Request
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.motion_log import MotionLog
from tt_policy_nodes.nodes.policy.parameters import PARAMETERS, PolicySettings
from tt_policy_nodes.nodes.policy.preflight import Preflight
from tt_policy_nodes.nodes.policy.recording import Recorder
from tt_policy_nodes.nodes.policy.report import Status, StatusReporter
from tt_policy_nodes.nodes.policy.rows import RowMaker, describe_rows
from tt_policy_nodes.nodes.policy.schedule import ReplanSchedule
from tt_policy_nodes.nodes.policy.sources import BrokenFrameError
from tt_policy_nodes.nodes.policy.states import TRANSITIONS, Event, PolicyState
from tt_policy_nodes.nodes.policy.status import StatusWording
from tt_policy_nodes.nodes.policy.takeover import Takeover
from tt_policy_nodes.nodes.policy.tasks import Tasks
from tt_policy_nodes.nodes.policy.views import EncodedViews, Views
from tt_policy_nodes.nodes.tasks import Reason
from tt_policy_nodes.policy.chunking import Overlap
from tt_policy_nodes.policy.interface import Policy
from tt_policy_nodes.policy.registry import load_policy, read_embodiment

_LINGER = 1.5  # seconds that the last hold gets at exit
_MAX_SKEW = SECOND // 20  # by which an observation may be later than the request for it
_NO_INSTRUCTION = "There is no instruction. Set the parameter 'instruction', or publish one on ~/instruction."


class PolicyNode:
    NAME = "groot_policy"
    PARAMETERS = PARAMETERS

    def __init__(self, host: Host, parameters: Parameters, device: Device, policy: Policy | None = None) -> None:
        """A `policy` that is already loaded takes the place of the `checkpoint` parameter."""
        self._host, self._device = host, device
        self._settings = settings = PolicySettings(parameters)
        self.robot = robot = load_robot(settings.robot)
        self.policy = cut_policy(robot, policy or _load_policy(robot, parameters, device))
        embodiment = self.policy.embodiment
        if embodiment.rows < 2 and settings.join != "stop_and_go":
            raise ConfigError("Chunks of one row cannot be joined. Set join:=stop_and_go.")
        self._groups = action_groups(robot, embodiment)
        self._grid = grid = RowGrid(embodiment, robot.fps)
        self._inputs = RobotInputs(host, robot, embodiment, self._groups, self._advance, self._continuous_joints)
        self._description = RobotDescription(host, robot, self._groups, self._on_description)
        self._motion = Motion(host, robot, embodiment, self._groups, self._inputs, self._description)
        self._schedule = ReplanSchedule(grid.rows, grid.rate, settings.replan_interval, grid.lead)
        self._rows = RowMaker(self.policy, robot, self._groups, self._continuous_joints)
        self._views = Views(host, embodiment.cameras, self._groups)
        self._report = StatusReporter(host, self._inputs, self._views, self._figures)
        self._chunks = host.publisher("~/action_chunk", ACTION_CHUNK, Qos(depth=10))
        self._lease = Lease(device, "the policy is enabled")
        self._commands = commands = MotionLog(robot, self._groups, self._inputs, self._motion)
        self._takeover = Takeover(host, self._motion, commands, lambda: self.enabled, self._on_takeover)
        poses = StartPoses(host, robot, embodiment, self._motion, self._inputs, device.has_values)
        self._tasks = Tasks(host, poses, self._motion, self._inputs, self._begin_run, self._supervise, self._handle)
        self._wording = StatusWording(host, device, self._inputs, self._motion, self._tasks, settings.dry_run)
        self._preflight = Preflight(
            settings, robot, embodiment, self._groups, self._description, self._inputs, self._motion.outputs
        )

        self._state = PolicyState.AUTOSTART if settings.autostart else PolicyState.DISABLED
        self._cause = ""  # of the last transition, for the status
        self._request: Request | None = None
        self._waiting: tuple[Request, ActionChunk] | None = None  # until it is known where the controllers are
        self._is_closed = False
        self._observed: int | None = None  # the next observation must be later than this
        self._last_time = 0
        self._must_hold = False  # as of `_last_time`
        self._instruction = ""
        self._instruction_error: str | None = None  # why the last one on the topic was refused
        self._frame_error: str | None = None  # why the last observation could not be used
        self._sequence = self._holds = 0
        self._latency, self._inference_time = Recent(), Recent()

        if settings.autostart and host.autostart_refusal:
            self._handle(Event.FAULT, host.now(), host.autostart_refusal)
        self._set_instruction(settings.instruction)
        host.subscribe("~/instruction", "std_msgs/msg/String", Qos("auto", 10), self._on_instruction)
        host.set_bool_service("~/enable", self._on_enable)
        host.on_parameters(lambda new, names: self._set_instruction(PolicySettings(new).instruction))
        host.on_clock_jump(self._on_clock_jump)
        host.on_deactivate(self._on_deactivate)
        host.timer(1 / settings.command_rate, self._tick)
        for line in describe_rows(robot, embodiment, self._groups):
            host.log.info(line)
        if unrouted := [group.name for group in self._groups if not group.action.route]:
            host.log.info(f"No controller is named for {', '.join(unrouted)}: only ~/action_chunk carries them.")
        # Last, since it locks the dataset and starts a process, which only `close` ends.
        self._recorder = Recorder(host, robot, embodiment, self._inputs, commands, self._continuous_joints)

    @property
    def enabled(self) -> bool:
        return self._state.is_enabled

    @property
    def _may_command(self) -> bool:
        return self.enabled and not self._takeover.is_on

    def close(self) -> None:
        self._is_closed = True
        with ExitStack() as steps:  # in reverse, and each even if the fault that ends the node strikes in another
            steps.callback(self._recorder.close)
            steps.callback(lambda: self._motion.flush(self._host.now()))
            steps.callback(self._host.linger, self._has_stopped, _LINGER)
            steps.callback(self._report.publish_state, "disabled")
            steps.callback(self._tasks.close)
            self._supervise()

    def _has_stopped(self) -> bool:
        if self._host.failure is not None:  # the host calls nothing any more
            self._supervise()
            self._motion.tick(self._host.now())
        return not self._motion.is_stopping

    def _continuous_joints(self) -> set[str]:
        return self._description.continuous_joints

    # Callbacks

    def _tick(self) -> None:
        self._supervise()
        self._tasks.tick(self._host.now(), self._state, self._cause)
        missing = self._advance()
        if not self._must_hold and self._tasks.go_to_start(self._last_time):
            self._observe_anew(self._last_time)
        self._play_waiting(self._last_time)
        self._motion.tick(self._last_time)
        self._takeover.tick(self._last_time)
        self._recorder.tick(self._last_time, self._instruction if self.enabled and not self._tasks.approach else "")
        if not self._is_closed:
            self._report.update(self._status(missing), self._instruction)

    def _on_enable(self, enable: bool) -> tuple[bool, str]:
        self._supervise()
        self._advance(infer=False)
        if self._is_closed:
            return not enable, "The node is ending."
        if not enable:
            self._handle(Event.DISABLE, self._last_time)
            return True, "Disabled."
        return (True, "Already enabled.") if self.enabled else self._enable(self._last_time)

    def _on_takeover(self) -> None:
        """It has begun or ended. Either way, the next motion needs an observation from after now."""
        self._observe_anew(self._host.now())
        self._report.update(self._status(self._advance(infer=False)), self._instruction)

    def _begin_run(self, instruction: str) -> None:
        """Enable, or stop the motion that runs, so that all that follows comes of `instruction`. A refusal raises."""
        self._supervise()
        self._advance(infer=False)
        self.policy.check_instruction(instruction)
        now = self._last_time
        if not self.enabled and not (reply := self._enable(now))[0]:
            raise InputError(reply[1])
        self._motion.hold(now)
        self._recorder.end_episode(now)
        self._observe_anew(now)
        self._set_instruction(instruction)

    def _on_deactivate(self) -> None:
        self._tasks.end(Reason.DISABLED, "The node was deactivated.")
        self._cancel_request()

    def _on_instruction(self, message: Message) -> None:
        try:
            self._set_instruction(message.data)
        except InputError as error:
            # A publisher gets no reply, and would not expect the robot to go on with the old task. So this holds it.
            self._instruction_error = f"The last instruction was refused: {error}"
            raise

    def _set_instruction(self, text: str) -> None:
        if text.strip():
            self.policy.check_instruction(text)
        self._instruction, self._instruction_error = text if text.strip() else "", None

    def _on_description(self, urdf: Element) -> None:
        self._supervise()
        now = self._host.now()
        if self._motion.limits_differ(self._description.limits) or self._waiting:
            self._hold("The URDF's limits have changed.", now)
        findings = self._preflight.range_findings(now, with_state=False)
        errors = [finding.text for finding in findings if finding.level == "error"]
        if errors and self.enabled:
            self._handle(Event.FAULT, now, " ".join(errors))
        self._views.describe(urdf)

    def _on_clock_jump(self) -> None:
        was_moving = self._motion.is_moving
        self._motion.lose_time(self._last_time, self._host.now())
        self._hold("The clock went back.", self._host.now(), was_moving=was_moving)
        self._cancel_request()
        self._inputs.clear()
        self._schedule.forget_time()
        self._observed, self._last_time = None, self._host.now()

    # Changes of state

    def _supervise(self) -> None:
        """Before anything is sent. Input messages come too often for this, and send nothing."""
        now = self._host.now()
        self._keep_time(now)
        self._motion.supervise(now, self.enabled)
        self._schedule.pace = self._motion.timeline.pace

    def _keep_time(self, now: int) -> None:
        if cause := self._motion.keep_time(now):
            self._hold(cause, now, was_moving=True)

    def _handle(self, event: Event, now: int, cause: str = "") -> None:
        """Follow TRANSITIONS."""
        if (state := TRANSITIONS[self._state].get(event)) is None:
            return
        if self.enabled and not state.is_enabled:
            self._motion.hold(now)
            self._motion.release(now)
            self._cancel_request()
            self._lease.release()
            self._recorder.end_episode(now)
            self._observed = now
        before, self._state, self._cause = self._state, state, cause
        self._tasks.on_event(event, before, state, cause)

    def _enable(self, now: int) -> tuple[bool, str]:
        if self._is_closed or not self._host.is_active:
            return False, "Not enabled. The node is not active."
        self._motion.look_at_graph(now)
        findings = self._preflight.findings(now)
        if errors := [finding.text for finding in findings if finding.level == "error"]:
            return False, f"Not enabled. {' '.join(errors)}"
        try:
            self._lease.acquire()
        except PolicyNodesError as error:
            return False, f"Not enabled. {error}"
        warnings = [finding.text for finding in findings if finding.level == "warning"]
        warnings += ["A person has taken over, so nothing moves until they hand back."] * self._takeover.is_on
        for warning in warnings:
            self._host.log.warning(warning)
        self._handle(Event.ENABLE, now)
        self._supervise()
        self._schedule.forget_time()
        return True, " ".join(["Enabled.", *warnings])

    def _hold(self, cause: str, now: int, event: Event = Event.HOLD, was_moving: bool = False) -> None:
        self._waiting = None
        if self._request:
            self._request.may_command = False
        if not self._may_command:
            return
        if was_moving or self._motion.is_moving:
            self._holds += 1
            self._cancel_request()
            self._observed = now  # the next chunk skips no rows, so it must have seen the robot at rest
        self._motion.hold(now)
        self._handle(event if self._settings.auto_resume else Event.FAULT, now, cause)
        self._report.update(self._status(), self._instruction)

    def _observe_anew(self, now: int) -> None:
        """Nothing that was seen until now leads to a chunk."""
        self._cancel_request()
        self._schedule.forget_time()
        self._observed = now

    def _cancel_request(self) -> None:
        self._waiting = None
        if self._request:
            self._request.cancelled = True

    # Inference

    def _advance(self, infer: bool = True) -> str | None:
        """Bring the state up to now, and ask for a chunk if one is due. Gives the inputs that are missing for that."""
        self._last_time = now = self._host.now()
        self._keep_time(now)
        missing = " ".join(self._inputs.problems(now)) or (None if self._instruction else _NO_INSTRUCTION)
        if cause := missing or self._overdue(now) or self._instruction_error or self._cannot_command():
            self._hold(cause, now)
        elif self._motion.has_run_out(now) and not self._tasks.approach:
            self._on_chunk_end(now)
        self._must_hold = bool(cause) or self._takeover.is_on
        infer = infer and self._host.is_active and not self._tasks.approach
        waits_for_rest = self._motion.is_moving and self._settings.join == "stop_and_go"
        if self._motion.is_stopping and self.enabled and not cause:
            self._observed, waits_for_rest = now, True
        if infer and not (missing or self._request or self._waiting or waits_for_rest or self._is_closed):
            self._ask(now, may_command=not cause)
        return missing

    def _cannot_command(self) -> str | None:
        if not self._may_command:
            return None
        fault = self._description.problem or self._motion.supervisor.fault
        return fault or self._inputs.blindness("hold") or self._tasks.doubt

    def _overdue(self, now: int) -> str | None:
        limit = self._settings.inference_timeout
        if self._request and now - self._request.asked > limit * SECOND:
            return f"Inference has missed its deadline of {limit:g} s (inference_timeout)."
        return None

    def _on_chunk_end(self, now: int) -> None:
        if self._settings.join == "stop_and_go":
            self._motion.finish(now)
            self._observed = now
            self._schedule.forget_time()
        elif self._waiting:
            self._hold("The chunk ran out while a controller had not confirmed the last one.", now)
        elif self._request and not self._frame_error:
            self._hold(self._missed_deadline(max(now - self._request.asked, self._schedule.delay)), now, Event.LATE)
        else:
            cause = self._frame_error or self._inputs.why_nothing_new(now)
            self._hold(f"The chunk ran out for want of a new observation. {cause}", now)

    def _missed_deadline(self, delay: int) -> str:
        return (
            f"Missed the deadline: the next chunk is not ready when the last runs out. Inference takes at least "
            f"{delay / 1e6:.0f} ms, and twice that plus the cameras' delay must fit into a chunk's "
            f"{self._schedule.horizon / 1e6:.0f} ms. Use a faster back end, or join:=stop_and_go."
        )

    def _ask(self, now: int, may_command: bool) -> None:
        timeline, lead = self._motion.timeline, self._motion.outputs.lead
        is_due = self._schedule.is_due(now, None if timeline.end is None else timeline.end - lead)
        if not is_due or (observation := self._inputs.observe(self._observed)) is None:
            return
        if self._state is PolicyState.AUTOSTART:
            enabled, reply = self._enable(now)
            if not enabled:
                self._handle(Event.CANNOT_START, now, reply)
        overlap = None
        # In a dry run the robot has not followed the last chunk, so there is nothing to continue.
        continues = self._motion.is_moving and self._settings.join == "rtc" and not self._settings.dry_run
        if continues and (
            rows := self._schedule.overlap(now + lead, _on_our_clock(observation.time, now), timeline.origin)
        ):
            overlap = Overlap(elapsed=rows[0], frozen=rows[1], rate=self._settings.rtc_ramp_rate)
        request = Request(
            now,
            observation,
            self._instruction,
            overlap,
            self._views.subscribed(),
            may_command and self._may_command and not self._cannot_command(),
        )
        self._request, self._observed = request, observation.time
        self._schedule.asked(now)
        work = partial(request.run, self.policy, self._rows, self._device.has_values)
        self._host.infer(work, partial(self._on_answer, request))

    def _on_answer(self, request: Request, answer: Future[tuple[ActionChunk, EncodedViews]]) -> None:
        self._supervise()
        self._advance(infer=False)  # a stop that is due must come before the answer is used
        self._request, self._frame_error, now = None, None, self._last_time
        try:
            chunk, views = answer.result()
        except BrokenFrameError as error:
            self._inputs.discard(error)
            self._frame_error = f"{error.frame.camera.name}: {error}"
            self._schedule.forget_time()
        except ServerLostError as error:
            self._handle(Event.FAULT, now, f"The device server was lost. {error}")
        except PolicyNodesError as error:
            self._handle(Event.FAULT, now, f"A chunk was dropped. {error}")
        else:
            self._inference_time.add(chunk.inference_time * 1e3)
            self._schedule.answered(max(now - request.asked, 0))
            if self._device.has_values and not request.cancelled:
                self._use(request, chunk, now)
                for publisher, data in views:
                    publisher.send(data)
        self._advance()

    def _use(self, request: Request, chunk: ActionChunk, now: int) -> None:
        age, delay = now - chunk.observed, max(now - request.asked, self._schedule.delay)
        if request.may_command:
            is_too_slow = self._state is PolicyState.TOO_SLOW and not self._schedule.keeps_up(age, delay)
            if is_too_slow:
                self._handle(Event.HOLD, now, self._missed_deadline(delay))  # or it would stop and go, unasked
            else:
                self._waiting = request, chunk
                self._play_waiting(now)
        self._chunks.publish(chunk_message(chunk, self._groups, self._grid.rate, self._sequence, self._grid.lead))
        self._sequence += 1
        self._latency.add(age / 1e6)

    def _play_waiting(self, now: int) -> None:
        if self._waiting is None:
            return
        request, chunk = self._waiting
        try:
            if self._motion.is_moving:
                is_done = self._motion.join(chunk, _on_our_clock(chunk.observed, request.asked), now)
            elif is_done := self._motion.start(chunk, now):
                self._handle(Event.START, now)
        except InputError as error:
            is_done = True
            self._handle(Event.CANNOT_START, now, str(error))
        if is_done:
            self._waiting = None
            self._commands.note_chunk(chunk, now)

    # Diagnostics

    def _status(self, missing: str | None = None) -> Status:
        missing = missing or (None if self._motion.is_moving else self._frame_error)
        problem = self._overdue(self._last_time) or self._instruction_error
        return self._wording.status(self._state, self._cause, missing, problem)

    def _figures(self) -> dict[str, object]:
        return {
            "backend": self._device.backend,
            "join": self._settings.join,
            "chunks": self._sequence,
            "holds": self._holds,
            "takeover": self._takeover.is_on,
            **self._inference_time.summary("inference_ms"),
            **self._latency.summary("latency_ms"),
            **self._motion.figures(),
        }


def _on_our_clock(observed: int, asked: int) -> int:
    """The stamps of a robot whose clock is ahead would put every row too late."""
    return observed if observed - asked <= _MAX_SKEW else asked


def _load_policy(robot: Robot, parameters: Parameters, device: Device) -> Policy:
    settings = PolicySettings(parameters)
    if not (checkpoint := settings.checkpoint):
        raise ConfigError("No checkpoint is named. Set 'checkpoint' to its folder or hub name.")
    action_groups(robot, read_embodiment(checkpoint, robot.embodiment, robot.data_config))  # before the slow part
    return load_policy(
        checkpoint,
        device,
        embodiment=robot.embodiment,
        camera_sizes=robot.camera_sizes,
        data_config=robot.data_config,
        tokenizer=settings.tokenizer or None,
        max_instruction_tokens=robot.max_instruction_tokens,
        letterbox=robot.letterbox,
        seed=parameters.seed,
    )
