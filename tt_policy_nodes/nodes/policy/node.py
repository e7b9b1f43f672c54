"""`groot_policy`: decides when the policy may move the robot, and when the robot must hold."""

from __future__ import annotations

from contextlib import ExitStack
from xml.etree.ElementTree import Element

from tt_policy_nodes.control.cuts import cut_policy
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.control.row_grid import RowGrid
from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import ConfigError, InputError, PolicyNodesError
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lease import Lease
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy.approach import StartPoses
from tt_policy_nodes.nodes.policy.description import RobotDescription
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.motion_log import MotionLog
from tt_policy_nodes.nodes.policy.parameters import PARAMETERS, PolicySettings
from tt_policy_nodes.nodes.policy.preflight import Preflight
from tt_policy_nodes.nodes.policy.recording import Recorder
from tt_policy_nodes.nodes.policy.replanner import Answer, Replanner
from tt_policy_nodes.nodes.policy.report import Status, StatusReporter
from tt_policy_nodes.nodes.policy.rows import RowMaker, describe_rows
from tt_policy_nodes.nodes.policy.states import TRANSITIONS, Event, PolicyState
from tt_policy_nodes.nodes.policy.status import StatusWording
from tt_policy_nodes.nodes.policy.takeover import Takeover
from tt_policy_nodes.nodes.policy.tasks import Tasks
from tt_policy_nodes.nodes.policy.views import Views
from tt_policy_nodes.nodes.tasks import Reason
from tt_policy_nodes.policy.interface import Policy
from tt_policy_nodes.policy.registry import load_policy, read_embodiment

_LINGER = 1.5  # seconds that the last hold gets at exit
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
        self._inputs = RobotInputs(host, robot, embodiment, self._groups, self._advance, self._continuous_joints)
        self._description = RobotDescription(host, robot, self._groups, self._on_description)
        self._motion = Motion(host, robot, embodiment, self._groups, self._inputs, self._description)
        self._views = Views(host, embodiment.cameras, self._groups)
        self._report = StatusReporter(host, self._inputs, self._views, self._figures)
        self._lease = Lease(device, "the policy is enabled")
        self._commands = commands = MotionLog(robot, self._groups, self._inputs, self._motion)
        grid, rows = RowGrid(embodiment, robot.fps), RowMaker(self.policy, robot, self._groups, self._continuous_joints)
        self._replanner = Replanner(
            host, device, self.policy, grid, self._groups, rows, self._inputs, self._motion, commands, self._views,
            self._handle,
        )  # fmt: skip
        self._takeover = Takeover(host, self._motion, commands, lambda: self.enabled, self._on_takeover)
        poses = StartPoses(host, robot, embodiment, self._motion, self._inputs, device.has_values)
        self._tasks = Tasks(host, poses, self._motion, self._inputs, self._begin_run, self._supervise, self._handle)
        self._wording = StatusWording(host, device, self._inputs, self._motion, self._tasks, settings.dry_run)
        self._preflight = Preflight(
            settings, robot, embodiment, self._groups, self._description, self._inputs, self._motion.outputs
        )

        self._state = PolicyState.AUTOSTART if settings.autostart else PolicyState.DISABLED
        self._cause = ""  # of the last transition, for the status
        self._is_closed = False
        self._last_time = 0
        self._must_hold = False  # as of `_last_time`
        self._instruction = ""
        self._instruction_error: str | None = None  # why the last one on the topic was refused
        self._holds = 0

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
            self._replanner.start_over(self._last_time)
        self._replanner.play_waiting(self._last_time)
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
        self._replanner.start_over(self._host.now())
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
        self._replanner.start_over(now)
        self._set_instruction(instruction)

    def _on_deactivate(self) -> None:
        self._tasks.end(Reason.DISABLED, "The node was deactivated.")
        self._replanner.cancel()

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
        if self._motion.limits_differ(self._description.limits) or self._replanner.has_waiting_chunk:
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
        self._inputs.clear()
        self._replanner.start_over(None)
        self._last_time = self._host.now()

    # Changes of state

    def _supervise(self) -> None:
        """Before anything is sent. Input messages come too often for this, and send nothing."""
        now = self._host.now()
        self._keep_time(now)
        self._motion.supervise(now, self.enabled)
        self._replanner.follow_speed_scaling()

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
            self._replanner.cancel()
            self._replanner.observe_after(now)
            self._lease.release()
            self._recorder.end_episode(now)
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
        self._replanner.ask_soon()
        return True, " ".join(["Enabled.", *warnings])

    def _hold(self, cause: str, now: int, event: Event = Event.HOLD, was_moving: bool = False) -> None:
        self._replanner.withhold()
        if not self._may_command:
            return
        if was_moving or self._motion.is_moving:
            self._holds += 1
            self._replanner.cancel()
            self._replanner.observe_after(now)  # the next chunk skips no rows, so it must have seen the robot at rest
        self._motion.hold(now)
        self._handle(event if self._settings.auto_resume else Event.FAULT, now, cause)
        self._report.update(self._status(), self._instruction)

    # Inference

    def _advance(self, infer: bool = True) -> str | None:
        """Bring the state up to now, and ask for a chunk if one is due. Gives the inputs that are missing for that."""
        self._last_time = now = self._host.now()
        self._keep_time(now)
        missing = " ".join(self._inputs.problems(now)) or (None if self._instruction else _NO_INSTRUCTION)
        if cause := missing or self._replanner.overdue(now) or self._instruction_error or self._cannot_command():
            self._hold(cause, now)
        elif self._motion.has_run_out(now) and not self._tasks.approach:
            self._on_chunk_end(now)
        self._must_hold = bool(cause) or self._takeover.is_on
        infer = infer and self._host.is_active and not self._tasks.approach
        waits_for_rest = self._motion.is_moving and self._settings.join == "stop_and_go"
        if self._motion.is_stopping and self.enabled and not cause:
            self._replanner.observe_after(now)
            waits_for_rest = True
        if infer and not (missing or waits_for_rest or self._is_closed):
            self._ask(now, may_command=not cause)
        return missing

    def _cannot_command(self) -> str | None:
        if not self._may_command:
            return None
        fault = self._description.problem or self._motion.supervisor.fault
        return fault or self._inputs.blindness("hold") or self._tasks.doubt

    def _on_chunk_end(self, now: int) -> None:
        if self._settings.join == "stop_and_go":
            self._motion.finish(now)
            self._replanner.observe_after(now)
            self._replanner.ask_soon()
        else:
            event, cause = self._replanner.why_run_out(now)
            self._hold(cause, now, event)

    def _ask(self, now: int, may_command: bool) -> None:
        if (observation := self._replanner.due_observation(now)) is None:
            return
        if self._state is PolicyState.AUTOSTART:
            enabled, reply = self._enable(now)
            if not enabled:
                self._handle(Event.CANNOT_START, now, reply)
        may_command = may_command and self._may_command and not self._cannot_command()
        self._replanner.ask(now, observation, self._instruction, may_command, self._on_answer)

    def _on_answer(self, answer: Answer) -> None:
        self._supervise()
        self._advance(infer=False)  # a stop that is due must come before the answer is used
        self._replanner.take(answer, self._last_time, must_keep_up=self._state is PolicyState.TOO_SLOW)
        if self._replanner.frame_error:
            self._tasks.on_broken_frame(self._last_time, self._replanner.frame_error)
        self._advance()

    # Diagnostics

    def _status(self, missing: str | None = None) -> Status:
        missing = missing or (None if self._motion.is_moving else self._replanner.frame_error)
        problem = self._replanner.overdue(self._last_time) or self._instruction_error
        return self._wording.status(self._state, self._cause, missing, problem)

    def _figures(self) -> dict[str, object]:
        return {
            "backend": self._device.backend,
            "join": self._settings.join,
            "holds": self._holds,
            "takeover": self._takeover.is_on,
            **self._replanner.figures(),
            **self._motion.figures(),
        }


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
