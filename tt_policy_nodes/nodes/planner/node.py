"""The planner node's tick: check the inputs, extend the histories, build a scene, plan, publish."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tt_policy_nodes.device import Device, DeviceManager
from tt_policy_nodes.errors import ConfigError, InputError, PolicyNodesError, ServerLostError
from tt_policy_nodes.messages.codec import SECOND, Message
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lease import Lease
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner import parameters as declared
from tt_policy_nodes.nodes.planner import status
from tt_policy_nodes.nodes.planner.backlog import TickBacklog
from tt_policy_nodes.nodes.planner.guidance import GuidanceSwitches
from tt_policy_nodes.nodes.planner.inputs import Inputs
from tt_policy_nodes.nodes.planner.maps import Maps
from tt_policy_nodes.nodes.planner.markers import Markers
from tt_policy_nodes.nodes.planner.model import ModelChoice, choose_model, is_multi_step
from tt_policy_nodes.nodes.planner.outputs import Outputs, PlanResult
from tt_policy_nodes.nodes.planner.parameters import (
    InputSettings,
    ModelSettings,
    PlanSettings,
    ResamplingSettings,
    SnapSettings,
)
from tt_policy_nodes.nodes.planner.readers import Tracked, read_lamps
from tt_policy_nodes.planner import DiffusionPlanner, Guidance, Plan
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.scene.builder import (
    Ego,
    Route,
    SceneBuilder,
    SceneSnapshot,
    require_autoware_shapes,
    solver_start,
)
from tt_policy_nodes.planner.scene.road import RANGE, Road
from tt_policy_nodes.planner.scene.snapping import PreviousPlan
from tt_policy_nodes.planner.trajectory import TurnSignal, ego_trajectory

_GAP = 1.0  # s beyond the period; after a longer wait between two ticks, the histories would mislead
_LATE = 1.0  # s; a plan that takes longer is reported at every tick


class _NoPlan(Exception):
    """This tick gets no plan. The arguments are the diagnostic's message and its `cause`."""


@dataclass(frozen=True, eq=False)
class _Tick:
    """What a plan needs beside the histories."""

    road: Road
    route: Route
    unknown: list[int]  # the route's lanelets that the map lacks


@dataclass(eq=False)
class _PendingPlan:
    """A plan that is under way."""

    scene: SceneSnapshot
    neighbors: list[Message]
    guidance: Guidance
    warnings: list[str]
    asked_at: int  # on the node's clock
    began: float  # on the wall clock
    times: dict[str, float] = field(default_factory=dict)  # ms
    is_cancelled: bool = False


class PlannerNode:
    NAME = "diffusion_planner_node"
    PARAMETERS = declared.PARAMETERS

    def __init__(
        self,
        host: Host,
        parameters: Parameters,
        device: Device,
        load: Callable[..., DiffusionPlanner] = DiffusionPlanner.load,
    ) -> None:
        self._host, self._device, self._load = host, device, load
        self._lease = Lease(device, "the planner is planning")
        self._noise = np.random.default_rng(parameters.seed)
        self._scenes = SceneBuilder(declared.vehicle_of(parameters))
        self._guidance = GuidanceSwitches(host)
        self._period = 1 / PlanSettings(parameters).planning_frequency_hz
        self._backlog = TickBacklog[_Tick](round(self._period * SECOND))
        self._unknown_switches = parameters.ignored_switches  # perhaps features of a later Autoware
        self._job: _PendingPlan | None = None
        self._recorded: tuple[int, int] | None = None  # the clock and the odometry's stamp at the last recorded tick
        self._previous: PreviousPlan | None = None
        self._turn_signals: list[TurnSignal] = []
        self._status = status.TickReporter(host, device.backend, self._backlog)

        self._check(parameters)
        self._log_defaults(parameters)
        self._maps = Maps(host, parameters)
        self._model = choose_model(parameters)
        self._planner = self._loaded(self._model, replaces=None)
        self._configure(parameters)

        self._inputs = Inputs(host)
        self._outputs = Outputs(host, generator_id=self._noise.bytes(16))
        self._markers = Markers(host)
        host.on_parameters(self._on_parameters)
        host.on_clock_jump(self._on_clock_jump)
        host.on_deactivate(self._on_deactivate)
        host.timer(self._period, self._tick)

    def close(self) -> None:
        """Nothing is published: Autoware stops the vehicle when trajectories no longer come."""
        self._lease.release()

    def _tick(self) -> None:
        began = time.perf_counter()
        self._backlog.drop()
        try:
            road, ego, route, tracked = self._read_inputs()
            self._record(ego, tracked)
            tick = _Tick(road, route, _unknown_lanelets(road, route))
            if self._job is None:
                self._plan(tick, began)
            else:
                self._backlog.defer(tick, self._host.now())
                if (waited := (self._host.now() - self._job.asked_at) / SECOND) > _LATE:
                    raise _NoPlan(
                        status.SLOW, f"The plan has been running on {self._device.backend} for {waited:.1f} s."
                    )
        except _NoPlan as refusal:
            self._status.report(Level.WARN, *refusal.args)
            if self._job is None:
                self._lease.release()

    def _read_inputs(self) -> tuple[Road, Ego, Route, Tracked | None]:
        if not self._host.is_active:
            raise _NoPlan(status.INACTIVE, "Activate it through ~/change_state.")
        if self._maps.road is None:
            raise _NoPlan(status.NO_MAP, self._maps.problem or f"Waiting for {self._maps.topic}.")
        if missing := self._inputs.missing():
            raise _NoPlan(status.NO_INPUT, f"Waiting for {', '.join(missing)}.")
        try:
            present = self._maps.road, self._inputs.ego(), self._inputs.route(), self._inputs.tracked()
        except InputError as error:
            raise _NoPlan(status.INVALID_INPUT, str(error)) from None
        if cause := self._inputs.too_old():
            self._clear_histories()
            raise _NoPlan(status.OLD_INPUT, cause)
        return present

    def _record(self, ego: Ego, tracked: Tracked | None) -> None:
        """Histories advance at every tick, also while a plan is under way, so a slow back end does not stretch them."""
        now = self._host.now()
        if self._recorded:
            gap = (now - self._recorded[0]) / SECOND - self._period
            if gap > _GAP or ego.stamp < self._recorded[1]:
                self._host.log.warning("Time has jumped, so the histories start anew.", every=5.0)
                self._cancel_job()
                self._clear_histories()
        self._recorded = now, ego.stamp
        self._scenes.record(self._snapped(ego), tracked.objects if tracked else None)

    def _snapped(self, ego: Ego) -> Ego:
        limits, shift = SnapSettings(self._host.parameters), self._scenes.shift
        if not (limits.enable and self._previous):
            return ego
        frame, segments = ego.pose.moved_forward(shift), limits.max_search_segment_count
        snap = self._previous.snap(frame, segments, limits.max_position_error_m, limits.max_yaw_error_deg)
        if snap is None:
            return ego
        self._outputs.publish_snap(snap, ego.stamp)
        return replace(ego, pose=snap.pose.moved_forward(-shift))

    def _plan(self, tick: _Tick, began: float) -> None:
        settings, planner, config = PlanSettings(self._host.parameters), self._planner, self._planner.config
        lights = self._inputs.fresh_lights()
        lamps = {key: read_lamps(group) for key, group in lights.items()}
        scene = self._scenes.build(config, tick.road, tick.route, lamps)
        temperatures = settings.temperature[: self._model.batch_size]
        previous = self._previous.paths if self._previous else None
        start = solver_start(scene, config, temperatures, self._noise, previous, settings.delay_step)
        guidance = self._guidance.at_speed(scene.ego.speed)
        neighbors = scene.selection.observations if scene.selection else []
        warnings = self._input_warnings(scene, tick.unknown)
        job = self._job = _PendingPlan(scene, neighbors, guidance, warnings, self._host.now(), began)
        job.times["preprocess"] = _milliseconds_since(began)

        def work() -> list[Plan]:
            called = time.perf_counter()
            plans = planner.plan_batch({**scene.tensors, "sampled_trajectories": start}, guidance)
            job.times["inference"] = _milliseconds_since(called)
            return plans

        self._host.infer(work, partial(self._finish, job))
        self._outputs.publish_next_light(scene.next_light, lights)
        self._markers.publish_scene(scene)
        if scene.unknown_lights:
            text = (
                f"The route has the traffic light {_listed(scene.unknown_lights)}, and no fresh signal for it has come"
            )
            self._host.log.warning(f"{text} on {self._inputs.lights_topic}.", every=5.0, key="lights")

    def _input_warnings(self, scene: SceneSnapshot, unknown: Sequence[int]) -> list[str]:
        warnings = self._inputs.in_other_frames()
        if self._unknown_switches:
            warnings.append(f"Unknown to this node, and so off although set: {', '.join(self._unknown_switches)}.")
        if self._maps.problem:
            warnings.append(self._maps.problem)
        if unknown:
            skipped = _listed(unknown)
            warnings.append(f"These lanelets of the route are not lanes of the map and are skipped: {skipped}.")
        if not scene.count("route_lanes"):
            warnings.append(f"No lane of the route is within {RANGE:g} m of the vehicle.")
        return warnings

    def _finish(self, job: _PendingPlan, future: Future[list[Plan]]) -> None:
        self._job = None
        if isinstance(error := future.exception(), ServerLostError):
            self._status.report(Level.ERROR, status.NO_SERVER, str(error))
            self._lease.release()
            self._previous = None
        elif not job.is_cancelled:
            self._take_lease()
            self._publish(job, future)
        if error or self._inputs.too_old():
            self._backlog.drop()
        if waiting := self._backlog.finished(job.asked_at, self._host.now()):
            self._plan(waiting, time.perf_counter())

    def _take_lease(self) -> None:
        """Called when the server has just answered, so that no tick waits for one that hangs."""
        if isinstance(self._device, DeviceManager):
            return  # no other program can reach it, and its owner may load models at any time
        try:
            self._lease.acquire()
        except PolicyNodesError as error:
            self._host.log.warning(f"Planning without a lease on the device: {error}", every=5.0, key="lease")

    def _publish(self, job: _PendingPlan, future: Future[list[Plan]]) -> None:
        resumed = time.perf_counter()
        try:
            plans = future.result()
            result = self._postprocess(job, plans) if self._device.has_values else None
        except PolicyNodesError as error:
            self._status.report(Level.ERROR, str(error), scene=job.scene)
            return

        if result:
            self._outputs.publish_plan(result)
        job.times["postprocess"] = _milliseconds_since(resumed)
        total = _milliseconds_since(job.began)
        self._status.latency.add(total)
        self._outputs.publish_times(job.times, total)
        if result is None:
            self._status.report(
                Level.WARN, status.NO_VALUES, "The mock card computes no values, so none are published.", job.scene
            )
            return
        if job.warnings:
            self._status.report(Level.WARN, status.DOUBTFUL_INPUT, " ".join(job.warnings), job.scene)
        else:
            self._status.report(Level.OK, "OK", scene=job.scene)
        if is_multi_step(self._host.parameters):
            self._outputs.publish_solver(result, job.guidance.is_on)
        self._markers.publish_plan(result)

    def _postprocess(self, job: _PendingPlan, plans: list[Plan]) -> PlanResult:
        settings, scene, ego = PlanSettings(self._host.parameters), job.scene, job.scene.ego
        for plan in plans:
            used = (plan.prediction[: 1 + len(job.neighbors)], plan.turn_indicator_logit, plan.denoising_steps)
            if not all((np.abs(values) < 1e30).all() for values in used):  # speeds must fit float32 too
                raise InputError("The plan holds values that are not finite, so it is not published.")

        window = settings.velocity_smoothing_window
        stop_below = settings.stopping_threshold if ego.velocity[0] > np.finfo(float).eps else None
        paths = np.array([plan.prediction[0] for plan in plans])
        trajectories = [ego_trajectory(path, scene.frame, window, stop_below, scene.shift) for path in paths]
        self._previous = PreviousPlan(scene.frame, scene.frame.map_poses(paths))

        self._turn_signals += [TurnSignal() for _ in plans[len(self._turn_signals) :]]
        keep_offset, hold = settings.turn_indicator_keep_offset, settings.turn_indicator_hold_duration
        commands = [
            signal.command(plan.turn_indicator_logit, ego.stamp, ego.turn_report, keep_offset, hold)
            for signal, plan in zip(self._turn_signals, plans, strict=False)
        ]
        return PlanResult(scene, job.neighbors, plans, trajectories, commands)

    def _clear_histories(self) -> None:
        self._scenes.clear()
        self._backlog.drop()
        self._recorded, self._previous, self._turn_signals = None, None, []

    def _cancel_job(self) -> None:
        if self._job:
            self._job.is_cancelled = True

    def _on_clock_jump(self) -> None:
        self._cancel_job()
        self._clear_histories()
        self._inputs.forget_lights()

    def _on_deactivate(self) -> None:
        self._cancel_job()
        self._clear_histories()
        self._lease.release()

    def _on_parameters(self, parameters: Parameters, changed: set[str]) -> None:
        """All that can fail comes first, so that a refused change leaves everything as it was."""
        self._check(parameters)
        road = self._maps.prepared(parameters, changed)
        names_model = changed & {parameter.name for parameter in declared.MODEL}
        if names_model and (model := choose_model(parameters)) != self._model:
            self._lease.release()
            self._planner, self._model = self._loaded(model, replaces=self._planner), model
            self._previous = None
            self._cancel_job()
        self._backlog.drop()
        self._maps.use(road)
        self._configure(parameters)
        self._inputs.filter_again()
        self._guidance.follow(parameters)
        if "shift_x" in changed:
            self._previous = None
            self._cancel_job()  # its plan is for the other frame
        self._log_unused([parameter.name for parameter in declared.UNUSED if parameter.name in changed])

    def _check(self, parameters: Parameters) -> None:
        size, count = ModelSettings(parameters).batch_size, len(PlanSettings(parameters).temperature)
        if count < size:
            raise ConfigError(f"batch_size is {size}, but temperature has {count}. Give one for each entry.")
        for switch in declared.UNSUPPORTED:
            if parameters[switch.name]:
                raise ConfigError(f"This node does not implement {switch.name}. {switch.description}")
        self._guidance.check(parameters)

    def _loaded(self, model: ModelChoice, replaces: DiffusionPlanner | None) -> DiffusionPlanner:
        require_autoware_shapes(read_config(model.files.args.expanduser()))
        return self._load(
            model.files,
            self._device,
            batch_size=model.batch_size,
            steps=model.steps,
            later_revision=model.later_revision,
            replaces=replaces,
        )

    def _configure(self, parameters: Parameters) -> None:
        inputs, resampling = InputSettings(parameters), ResamplingSettings(parameters)
        self._scenes.shift_x, self._scenes.interpolate = inputs.shift_x, inputs.use_time_interpolation
        self._scenes.neighbors.max_extrapolation = resampling.max_extrapolation_time if resampling.enable else None

    def _log_defaults(self, parameters: Parameters) -> None:
        self._log_unused([parameter.name for parameter in declared.UNUSED if parameters.is_given(parameter.name)])
        if absent := [size.name for size in declared.VEHICLE if not parameters.is_given(size.name)]:
            self._host.log.warning(f"Not set, so taken from Autoware's sample vehicle: {', '.join(absent)}.")

    def _log_unused(self, names: Sequence[str]) -> None:
        if names:
            self._host.log.info(f"These parameters are unused here: {', '.join(names)}.")


def _unknown_lanelets(road: Road, route: Route) -> list[int]:
    unknown = road.unknown(route.lanelets)
    if len(unknown) == len(route.lanelets):
        cause = f"None of the route's lanelets is a lane of the map: {_listed(unknown)}."
        raise _NoPlan(status.NO_ROUTE, cause if unknown else "The route is empty.")
    return unknown


def _milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3


def _listed(ids: Sequence[int]) -> str:
    return ", ".join(map(str, ids[:5])) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")
