"""Scoring bags: the plans that are recorded in them, or those that our node makes of their inputs."""

from __future__ import annotations

import json
import logging
import math
import os
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import ConfigError, DeviceError, InputError, PolicyNodesError, choices
from tt_policy_nodes.fleet import Seat
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner.parameters import VEHICLE, vehicle_of
from tt_policy_nodes.planner.maps.archive import read_archive
from tt_policy_nodes.planner.maps.lanelets import LaneletMap
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.lights import light_for
from tt_policy_nodes.replay import Replayer
from tt_policy_nodes.replay.arguments import node_setups
from tt_policy_nodes.scoring import open_loop, sources
from tt_policy_nodes.scoring.birds_eye import BirdsEye, Moment
from tt_policy_nodes.scoring.displacement import displacements
from tt_policy_nodes.scoring.limits import checked_limits
from tt_policy_nodes.scoring.measures import HORIZONS, OPEN_LOOP, lacking
from tt_policy_nodes.scoring.recording import AHEAD, Plans, Recording
from tt_policy_nodes.scoring.result import Measure, Place, Score, contacts_by_object, measures_of
from tt_policy_nodes.scoring.road import RoadRules
from tt_policy_nodes.scoring.shapes import body, placed

PathLike = str | os.PathLike[str]

PLANS = ("ours", "recorded")
_SHORTEST = HORIZONS[0]
_UNSEEN = 0.05  # of a drive; the topics of a bag begin and end a little apart
_OF_OBJECTS = ("collisions", "rear_contacts", "clearance")
_OF_THE_MAP = ("road_border", "off_road", "red_lights", "speeding")

log = logging.getLogger(__name__)


class Scorer:
    """A context manager that holds the map and, for our plans, the model. docs/scoring.md explains the settings."""

    def __init__(
        self,
        params_files: PathLike | Sequence[PathLike] = (),
        *,
        ros_args: Sequence[str] = (),
        plans: str | None = None,
        topic: str | None = None,
        map_path: PathLike | None = None,
        limits: Mapping[str, float | None] | None = None,
        warm_up: float = 3.0,
        horizon: float = math.inf,
        pictures: bool = False,
        seat: Seat | None = None,
    ) -> None:
        """It checks all settings. The model is loaded at the first run, on a fleet's `seat` if there is one."""
        if plans not in (None, *PLANS):
            raise ConfigError(f"plans cannot be '{plans}'. {choices(plans, PLANS)}")
        if not 0 <= warm_up < math.inf:
            raise ConfigError(f"The warm-up must be seconds that are not negative, not {warm_up}.")
        if not horizon >= _SHORTEST:
            raise ConfigError(f"The horizon must be at least {_SHORTEST:g} s, not {horizon}.")
        if topic and plans == "ours":
            raise ConfigError("A topic names recorded plans, so it cannot be given for ours.")
        self._limits, self._horizon = checked_limits(limits, OPEN_LOOP), horizon
        self._topic, self._warm_up, self._pictures, self._seat = topic, warm_up, pictures, seat or Seat()
        self._files = params_files
        self._ros_args = list(ros_args)
        if map_path is not None:  # for the node by name, so that no section of a file wins
            (setup,) = node_setups(self._files, ros_args, ["planner"])
            self._ros_args += ["-p", f"{setup.name}:map_path:={json.dumps(str(map_path), ensure_ascii=False)}"]
        (self.setup,) = node_setups(self._files, self._ros_args, ["planner"])
        self.makes_plans = plans == "ours" or (not plans and not topic and sources.names_a_model(self.setup.values))
        parameters = Parameters(self.setup.node.PARAMETERS, self.setup.values)
        self._vehicle = vehicle_of(parameters)
        self._guessed = [size.name for size in VEHICLE if not parameters.is_given(size.name)]
        self.map_path: str = parameters["map_path"]
        self._map = read_osm(self.map_path) if self.map_path else None
        self._replayer: Replayer | None = None

    def __enter__(self) -> Scorer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load(self) -> None:
        if self.makes_plans and not self._replayer:
            self._replayer = Replayer(self._files, ros_args=self._ros_args, nodes=["planner"], **self._seat._asdict())

    def close(self) -> None:
        if self._replayer:
            self._replayer.close()
        self._replayer = None

    def run(self, bag: PathLike) -> Score:
        """What is wrong with the bag is in the result. Only the model's and the device's errors are raised."""
        self.load()
        result = Score(str(bag))
        try:
            with ExitStack() as cleanup:
                source = cleanup.enter_context(Bag(bag))
                topics = sources.input_topics(source, self.setup)
                made = self._replayed(bag, result, cleanup) if self._replayer else source
                topic = sources.plans_topic(made, self.setup, self._topic)
                result.summary = result.summary or f"recorded on {topic}"
                recording = Recording(source, topics, made, topic)
                lanelet_map = self._map or _recorded_map(source, topics.get("vector_map"))
                result.problems += [*source.damage, *recording.problems]
            self._judge(recording, lanelet_map, result)
        except DeviceError:
            raise
        except PolicyNodesError as error:
            result.problems.append(str(error))
        except Exception as error:  # a full disk, or a fault of ours that this bag brings out
            log.exception("Scoring %s failed.", bag)
            result.problems.append(f"{type(error).__name__}: {error}")
        return result

    def _replayed(self, bag: PathLike, result: Score, cleanup: ExitStack) -> Bag:
        assert self._replayer
        output = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tt-policy-")), "plans")
        replayed = self._replayer.run(bag, output)
        if self._replayer.device_error:
            raise self._replayer.device_error
        result.summary, result.warnings = "made by our node", replayed.warnings
        result.backend, result.backend_name = replayed.backend, replayed.backend_name
        result.precision, result.setup = replayed.precision, replayed.setup
        if replayed.problems:
            raise InputError("\n".join(replayed.problems))
        return cleanup.enter_context(Bag(output))

    def _judge(self, recording: Recording, lanelet_map: LaneletMap | None, result: Score) -> None:
        start = int(recording.odometry.stamps[0])
        result.duration = (int(recording.odometry.stamps[-1]) - start) / SECOND
        frames = {what: frame.lstrip("/") for what, frame in recording.frames.items() if frame}
        if len(set(frames.values())) > 1:
            raise InputError(f"The frames differ: {', '.join(f'{what} in {it!r}' for what, it in frames.items())}.")
        plans = recording.plans(start + round(self._warm_up * SECOND))
        if plans is None or np.isnan(recording.odometry.at(plans.stamps)).all():
            raise InputError(
                f"No plan is stamped within the {result.duration:.1f} s of odometry and after the warm-up of "
                f"{self._warm_up:g} s. Give a longer bag or a shorter --warm-up, and stamps of one clock."
            )
        result.summary = f"{len(plans.stamps)} plans in {result.duration:.1f} s, {result.summary}"
        if self._guessed and not self._replayer:  # the node says so itself
            result.warnings.append(f"Not set, so taken from Autoware's sample vehicle: {', '.join(self._guessed)}.")

        readings, result.plans = displacements(plans, recording.odometry)
        result.warnings += [readings[f"fde_{each}s"].detail for each in HORIZONS if not result.plans[f"{each}s"]]
        whole, plans = plans, plans.up_to(self._horizon)
        readings |= open_loop.smoothness(plans)
        if encounters := open_loop.encounters_of(plans, recording, self._vehicle):
            readings |= encounters.readings()
            if (unseen := np.mean(recording.sighting_before(recording.odometry.stamps) < 0)) > _UNSEEN:
                result.warnings.append(
                    f"No objects were recorded for {unseen:.0%} of the drive, so none are hit there."
                )
        else:
            readings |= dict.fromkeys(_OF_OBJECTS, lacking("The bag has no tracked objects for the plans' times."))
        points = np.concatenate([whole.poses.reshape(-1, 3), recording.odometry.poses])[:, :2]
        road = RoadRules(lanelet_map, points[~np.isnan(points[:, 0])]) if lanelet_map else None
        if road:
            readings |= open_loop.rules(plans, recording, road, self._vehicle)
        else:
            readings |= dict.fromkeys(_OF_THE_MAP, lacking("The bag has no map. Give one with --map."))

        def place(plan: int, step: int) -> Place:
            return int(plans.stamps[plan]), (int(plans.stamps[plan]) - start) / SECOND, int(AHEAD[step]) / SECOND

        result.measures = measures_of(readings, OPEN_LOOP, self._limits, place)
        result.contacts = contacts_by_object(encounters.contacts if encounters else [], place)
        if self._pictures:
            result.illustrate(partial(self._picture, BirdsEye(road), road, whole, recording))

    def _picture(
        self, view: BirdsEye, road: RoadRules | None, plans: Plans, recording: Recording, measure: Measure
    ) -> np.ndarray:
        """The vehicle where the plan has it, among the objects and lights of that time."""
        assert measure.stamp is not None and measure.ahead is not None
        plan = int(np.searchsorted(plans.stamps, measure.stamp))
        step = int(np.searchsorted(AHEAD, round(measure.ahead * SECOND)))
        times, outline = measure.stamp + AHEAD, body(self._vehicle)
        driven, (sighting,) = recording.odometry.at(times), recording.sighting_before(times[step, None])
        others = []
        if sighting >= 0:
            others = recording.obstacles[sighting].outlines((times[step] - recording.object_stamps[sighting]) / SECOND)
        groups = {line.group for line in road.stop_lines} if road else ()
        moment = Moment(
            placed(outline, plans.poses[plan, step]),
            others,
            plans.poses[plan, :, :2],
            {group: light_for(recording.signals.at(group, times[step]), "") for group in groups},
            driven[:, :2],
            None if np.isnan(driven[step, 0]) else placed(outline, driven[step]),
            f"{measure.time:.2f} s + {measure.ahead:.1f} s",
        )
        return view.draw(moment)


def score(bag: PathLike, params_files: PathLike | Sequence[PathLike] = (), **settings: Any) -> Score:
    """Score one bag: `assert score(bag, limits={"ade_3s": 0.5})`. `settings` are Scorer's."""
    with Scorer(params_files, **settings) as scorer:
        return scorer.run(bag)


def _recorded_map(bag: Bag, topic: str | None) -> LaneletMap | None:
    """The last one."""
    last = deque(bag.records([topic]) if topic else (), maxlen=1)
    return read_archive(last[0].message.decode().data) if last else None
