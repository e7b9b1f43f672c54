"""The car's world: the scenario that a seed decides, in the simulation that `tt-policy drive` runs."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.demo import car_picture
from tt_policy_nodes.demo.car_body import VEHICLE
from tt_policy_nodes.demo.car_traffic import RED, Traffic
from tt_policy_nodes.demo.world import MODELS, Outcome, World
from tt_policy_nodes.driving import town
from tt_policy_nodes.driving.judge import PERIOD, STANDING
from tt_policy_nodes.driving.simulation import Simulation
from tt_policy_nodes.driving.stage import Stage
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.checkpoint.files import find_model
from tt_policy_nodes.planner.scene.builder import require_autoware_shapes

_NODE = "diffusion_planner_node"
_OVERDUE = 0.3 * SECOND  # the age of a plan


class CarWorld(World):
    KIND = "planner"
    MODEL = MODELS / "car"

    def __init__(self, host: Host, seed: int) -> None:
        super().__init__(host, seed)
        self.traffic = Traffic(seed)
        stage = Stage(self.traffic.scenario(), town.lanelet_map())
        self._simulation = Simulation(host, stage, VEHICLE, stage.scenario.limits, lambda name: f"{_NODE}/{name}")
        self.car = self._simulation.car
        self._waited = 0.0
        # The demo's bag has what its worlds subscribe to.
        host.subscribe(f"{_NODE}/output/trajectory", autoware.TRAJECTORY, Qos(), lambda _: None, lazy=True)
        host.timer(PERIOD, self._step)

    @classmethod
    def prepare(cls, folder: Path, model: str) -> dict[str, Any]:
        files = find_model(model)
        require_autoware_shapes(read_config(files.args))
        (folder / "map.osm").write_text(town.osm(), encoding="utf-8")
        return {
            "model.base_model_directory": str(files.args.parent.resolve()),
            "map_path": str(folder / "map.osm"),
            "debug_params.publish_debug_map": True,
            **asdict(VEHICLE),
        }

    @property
    def seconds(self) -> float:
        """Since the first plan."""
        return self._simulation.seconds

    @property
    def turn_report(self) -> int:
        return self._simulation.turn_report

    def is_waiting(self) -> bool:
        path = self._simulation.path
        return path is not None and self.host.now() - path.stamp > _OVERDUE

    def picture(self) -> np.ndarray:
        moment, light = self._simulation.moment(), self._simulation.colours[town.LIGHT]
        return car_picture.draw(self.traffic.course, light, moment.ego, moment.others[0], moment.plan)

    def _step(self) -> None:
        simulation = self._simulation
        simulation.step()
        self.has_begun = simulation.path is not None
        self._waited += PERIOD * (simulation.colours[town.LIGHT] == RED and self.car.speed < STANDING)
        if simulation.judge.ending and not self.outcome:
            score, turn = simulation.score(), self.traffic.course.turn
            way = "went straight on" if turn == "straight" else f"turned {turn}"
            praise = f"The car kept its lane and its distance, obeyed the light and {way} to its goal."
            measures = {"lane_margin": score["lane_margin"], "gap": score["clearance"], "seconds_at_red": self._waited}
            known = {name: value for name, value in measures.items() if value is not None}
            self.outcome = Outcome(score.passed, praise if score else score.summary, self.seconds, known)
