"""Driving scenarios in lockstep, with a model that is loaded once. Every run is the same."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.bags.writer import BagWriter, signals_held
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.driving import town
from tt_policy_nodes.driving.film import write_gif
from tt_policy_nodes.driving.judge import PERIOD
from tt_policy_nodes.driving.scenario import TOWN, Scenario, load_scenario
from tt_policy_nodes.driving.simulation import Simulation
from tt_policy_nodes.driving.stage import Stage
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.files import new_folder, write_text, write_yaml
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Publisher
from tt_policy_nodes.nodes.assembly import device_for
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.nodes.planner.model import choose_model
from tt_policy_nodes.nodes.planner.parameters import vehicle_of
from tt_policy_nodes.planner import DiffusionPlanner
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.replay.arguments import node_setups
from tt_policy_nodes.replay.configuration import described
from tt_policy_nodes.replay.playback import Recorder
from tt_policy_nodes.scoring.birds_eye import BirdsEye
from tt_policy_nodes.scoring.limits import checked_limits
from tt_policy_nodes.scoring.measures import CLOSED_LOOP
from tt_policy_nodes.scoring.result import DriveScore
from tt_policy_nodes.scoring.sources import MODEL_FILES, names_a_model

PathLike = str | os.PathLike[str]

_START = 1_700_000_000 * SECOND
_FIRST_PLAN_TIMEOUT = 10  # seconds, beyond a period
_FILM_STEPS, _MOST_FRAMES = 4, 200  # between two frames, unless there would be more


class Driver:
    """A context manager that holds the device and the model. docs/scoring.md explains the settings."""

    def __init__(
        self,
        params_files: PathLike | Sequence[PathLike] = (),
        *,
        ros_args: Sequence[str] = (),
        model: PathLike | None = None,
        limits: Mapping[str, float | None] | None = None,
        pictures: bool = False,
    ) -> None:
        """`model` takes the place of whatever the parameters name. `limits` win over those of a scenario."""
        (self._setup,) = node_setups(params_files, ros_args, ["planner"])
        self._values = dict(self._setup.values)
        if model is not None:
            self.use_model(model)
        if self._values.get("seed", -1) == -1:
            self._values["seed"] = 0
        self._parameters = Parameters(PlannerNode.PARAMETERS, self._values)
        self._limits, self._pictures = checked_limits(limits, CLOSED_LOOP), pictures
        self._read_map = cache(read_osm)
        self._cleanup = ExitStack()
        self._device: DeviceManager | None = None
        self._planner: DiffusionPlanner | None = None
        if not (self._parameters["wheel_base"] and self._parameters["wheel_tread"]):
            raise ConfigError("wheel_base and wheel_tread must be above 0 for the simulated car.")

    def __enter__(self) -> Driver:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def has_model(self) -> bool:
        return names_a_model(self._values)

    def use_model(self, model: PathLike) -> None:
        """Before the first run."""
        self._values = {name: value for name, value in self._values.items() if name not in MODEL_FILES}
        folder = Path(model).expanduser()
        self._values["model.base_model_directory"] = str(folder.resolve() if folder.is_dir() else model)

    def check_model(self) -> None:
        """Whether its files are there, without loading them."""
        read_config(choose_model(Parameters(PlannerNode.PARAMETERS, self._values)).files.args.expanduser())

    def stage(self, scenario: Scenario | PathLike) -> Stage:
        """Check a scenario against its map. It needs no model, so all can be checked before the first is driven."""
        scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
        try:
            if not (name := scenario.map or self._parameters["map_path"]):
                raise ConfigError(f"map is missing. Give a Lanelet2 file or {TOWN}, or set the parameter map_path.")
            try:
                lanelet_map = town.lanelet_map() if name == TOWN else self._read_map(name)
            except InputError as error:
                raise ConfigError(f"map: {error}") from None
            return Stage(scenario.model_copy(update={"map": name}), lanelet_map)
        except ConfigError as error:
            raise ConfigError(f"In the scenario {scenario.name}, {error}") from None

    def run(self, scenario: Stage | Scenario | PathLike, output: PathLike | None = None) -> DriveScore:
        """`output` is a new folder for the bag, the film, and the files with which the drive can be repeated."""
        stage = scenario if isinstance(scenario, Stage) else self.stage(scenario)
        with ExitStack() as cleanup:
            if output is None:
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tt-policy-")))
            else:
                folder = new_folder(output)
            simulation, result = self._drive(stage, self._write_files(stage.scenario, folder), folder / "bag")
        if stage.scenario.start.speed > (limit := stage.road.speed_limits(stage.start.pose[None, :2])[0]):
            result.warnings.append(f"start.speed is over the speed limit there, which is {limit:.1f} m/s.")
        moments = simulation.moments
        half = stage.route.half_width(stage.goal.along)
        view = BirdsEye(stage.road, stage.route.ids, stage.route.poses([stage.goal.along] * 2, [half, -half])[:, :2])
        if moments and self._pictures:
            result.illustrate(lambda measure: view.draw(moments[round((measure.time or 0) / PERIOD)]))
        if moments and output is not None:
            steps = max(_FILM_STEPS, math.ceil(len(moments) / _MOST_FRAMES))
            frames = [view.draw(moments[index]) for index in np.arange(len(moments))[::-steps][::-1]]
            write_gif(folder / "film.gif", frames, round(steps * PERIOD * 1000))
        return result

    def _write_files(self, scenario: Scenario, folder: Path) -> dict[str, Any]:
        """Gives the node's parameters."""
        assert scenario.map
        map_path = folder / "map.osm" if scenario.map == TOWN else Path(scenario.map).expanduser()
        if scenario.map == TOWN:
            write_text(map_path, town.osm())
        values = {**self._values, "map_path": str(map_path.absolute())}
        node = f"{self._setup.namespace.rstrip('/')}/{self._setup.name}"
        write_yaml(folder / "parameters.yaml", {node: {"ros__parameters": values}})
        content = scenario.model_dump(mode="json", exclude_defaults=True, exclude={"name", "limits"})
        content["map"] = TOWN if scenario.map == TOWN else values["map_path"]
        limits = {name: "none" if it is None else it for name, it in self._limits_for(scenario).items()}
        write_yaml(
            folder / "scenario.yaml", {"name": scenario.name, **content, **({"limits": limits} if limits else {})}
        )
        return values

    def _limits_for(self, scenario: Scenario) -> dict[str, float | None]:
        return checked_limits(scenario.limits, CLOSED_LOOP) | self._limits

    def _drive(self, stage: Stage, values: dict[str, Any], bag: Path) -> tuple[Simulation, DriveScore]:
        setup, parameters, problem = self._setup, Parameters(PlannerNode.PARAMETERS, values), ""
        with ExitStack() as cleanup:
            bus = _Bus(cleanup.enter_context(closing(BagWriter(bag))), _START, stage.scenario.latency)
            host = LockstepHost(bus, setup.name, parameters, setup.namespace, setup.remappings)
            world = LockstepHost(bus, "world", Parameters(()), setup.namespace)
            limits = self._limits_for(stage.scenario)
            simulation = Simulation(world, stage, vehicle_of(parameters), limits, lambda it: host.resolve(f"~/{it}"))
            world.timer(PERIOD, simulation.step)
            cleanup.callback(self._node(host).close)
            stop_if_asked = cleanup.enter_context(signals_held())
            deadline = _START + (_FIRST_PLAN_TIMEOUT + 1 / parameters["planning_frequency_hz"]) * SECOND
            while not simulation.judge.ending:
                stop_if_asked()
                bus.run_until(bus.time + round(PERIOD * SECOND))
                if not simulation.path and bus.time > deadline:
                    problem = f"{host.name} made no plan. Its last status: {bus.last_status(host)}"
                    break
        result = DriveScore.unfinished(stage.scenario.name, problem) if problem else simulation.score()
        assert self._device
        result.backend, result.backend_name = self._device.description, self._device.backend
        result.precision, result.warnings = self._device.effective_precision, bus.warnings
        result.setup = {host.name: described(parameters) | {"map": stage.scenario.map}}
        return simulation, result

    def _node(self, host: LockstepHost) -> PlannerNode:
        if self._device is not None:
            return PlannerNode(host, host.parameters, self._device, self._load)
        with ExitStack() as cleanup:
            self._planner = None
            device = cleanup.enter_context(device_for([host]))
            node = PlannerNode(host, host.parameters, device, self._load)
            device.start()
            self._device, self._cleanup = device, cleanup.pop_all()
        return node

    def _load(self, *arguments: Any, **settings: Any) -> DiffusionPlanner:
        self._planner = self._planner or DiffusionPlanner.load(*arguments, **settings)
        return self._planner


class _Bus(Recorder):
    """Every message is recorded, and reaches its subscribers after the callback that published it."""

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        super().published(host, publisher, data)
        self.schedule(self.time, lambda: self.deliver(publisher.topic, publisher.type, data))

    def is_wanted(self, topic: str) -> bool:
        """Markers cost more than a small model's plan, and a replay of the bag can draw them."""
        return not topic.endswith("_marker")


def drive(
    scenario: Scenario | PathLike,
    params_files: PathLike | Sequence[PathLike] = (),
    output: PathLike | None = None,
    **settings: Any,
) -> DriveScore:
    """Drive one scenario: `assert drive("cut_in", "planner.yaml")`. `settings` are Driver's."""
    with Driver(params_files, **settings) as driver:
        return driver.run(scenario, output)
