"""The node's map: from the topic or from a file, and replaced while the node runs."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import Encoded
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner.inputs import LATCHED
from tt_policy_nodes.nodes.planner.parameters import InputSettings
from tt_policy_nodes.planner.maps.archive import read_archive
from tt_policy_nodes.planner.maps.lanelets import within_memory
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.road import Road


class Maps:
    """A message that cannot be read leaves the earlier map in use, and says so in `problem`."""

    def __init__(self, host: Host, parameters: Parameters) -> None:
        self._host = host
        self._message: Encoded | None = None  # the last one, for when map_path is cleared
        self._is_reading = False
        self.topic = host.subscribe("~/input/vector_map", autoware.LANELET_MAP_BIN, LATCHED, self._store, True).topic
        self.road: Road | None = None
        self.problem: str | None = None
        self.use(self.prepared(parameters, {"map_path"}))

    def prepared(self, parameters: Parameters, changed: set[str]) -> Road | None:
        """The road for new parameters. Nothing changes until it is passed to `use`."""
        settings = InputSettings(parameters)
        if not changed & {"map_path", "map_use_waypoints"}:
            return _with_step(self.road, settings.line_string_max_step_m) if self.road else None
        if settings.map_path:
            with within_memory(f"The map {settings.map_path}"):
                return Road(read_osm(settings.map_path, settings.map_use_waypoints), settings.line_string_max_step_m)
        return _read_message(self._message, settings.line_string_max_step_m) if self._message else None

    def use(self, road: Road | None) -> None:
        if road and (not self.road or road.source is not self.road.source):
            self._host.log.info(f"Loaded a map with {len(road.lanelets)} lanes.")
            self.problem = None
        self.road = road

    def _store(self, message: Encoded) -> None:
        self._message = message
        if InputSettings(self._host.parameters).map_path:
            self._host.log.info(f"The map on {self.topic} is not used, because map_path is set.")
        elif not self._is_reading:  # else only the newest is read next, so that maps cannot pile up
            self._read(message)

    def _read(self, message: Encoded) -> None:
        """A large map takes seconds, for which the thread that serves the topics must not stand still."""
        self._is_reading = True
        work = partial(_read_message, message, InputSettings(self._host.parameters).line_string_max_step_m)
        self._host.infer(work, partial(self._on_read, message))

    def _on_read(self, message: Encoded, result: Future[Road]) -> None:
        self._is_reading = False
        if (settings := InputSettings(self._host.parameters)).map_path:
            return
        if self._message is not None and self._message is not message:
            self._read(self._message)
        try:
            road = result.result()
        except InputError as error:
            self.problem = f"{self.topic}: {error}" + (" The earlier map stays in use." if self.road else "")
            self._host.log.error(self.problem)
        else:
            self.use(_with_step(road, settings.line_string_max_step_m))


def _with_step(road: Road, step: float) -> Road:
    with within_memory("The map"):
        return road if road.line_string_max_step == step else Road(road.source, step)


def _read_message(message: Encoded, line_string_max_step: float) -> Road:
    with within_memory(f"The map message of {len(message.data) >> 20} MiB"):
        return Road(read_archive(message.decode().data), line_string_max_step)
