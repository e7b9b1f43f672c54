"""Trains the demo's toy Diffusion Planner to estimate clean trajectories, through the package's own network."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from training.car_demonstrations import Moment, demonstrate
from training.fitting import SEED, WIDTH, Schedule, Tensors, fit, for_each
from tt_policy_nodes.backends.torch_backend import TorchOps
from tt_policy_nodes.demo.car_body import VEHICLE
from tt_policy_nodes.demo.car_traffic import OTHER_LENGTH, OTHER_WIDTH
from tt_policy_nodes.driving import town
from tt_policy_nodes.planner import Bucket
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig, parse_config
from tt_policy_nodes.planner.checkpoint.state_dict import tensor_shapes
from tt_policy_nodes.planner.entities import HISTORY_ROWS, read_scene
from tt_policy_nodes.planner.geometry import Pose, forward_axes
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.network.denoiser import to_planes
from tt_policy_nodes.planner.network.forward import Layout, PlannerNetwork
from tt_policy_nodes.planner.network.solver import noise_levels, schedule
from tt_policy_nodes.planner.scene.builder import Ego, Route, SceneBuilder
from tt_policy_nodes.planner.scene.lights import Lamp
from tt_policy_nodes.planner.scene.neighbors import STEP, Objects
from tt_policy_nodes.planner.scene.road import Road

SCHEDULE = Schedule(rounds=7, samples=4096, passes=3, rate=3e-3)
_SLOTS = Bucket(neighbors=1, lanes=1, route_lanes=3, polygons=1, line_strings=1, static_objects=0)  # each costs time
_STEPS, _CURVES = 10, 10
_LAST = "decoder.dit.final_layer.proj.4"
_SIGNAL_FROM = 25.0  # metres before a turn


def train(folder: Path) -> None:
    random, arguments = np.random.default_rng(SEED), _arguments()
    learner = Learner(parse_config(arguments))
    fit(
        "car",
        learner.weights,
        lambda count: learner.encode([demonstrate(random) for _ in range(count)]),
        learner.losses,
        SCHEDULE,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "args.json").write_text(json.dumps(arguments) + "\n")
    torch.save({"model": {name: x.detach().half() for name, x in learner.tensors().items()}}, folder / "best_model.pth")


def _arguments() -> dict[str, Any]:
    def normaliser(columns: int, metres: tuple[int, ...] = (0, 1)) -> dict[str, list[float]]:
        return {"mean": [0.0] * columns, "std": [10.0 if column in metres else 1.0 for column in range(columns)]}

    return {
        "major_version": 5,
        "hidden_dim": WIDTH,
        "num_heads": 2,
        "encoder_mixer_depth": 1,
        "encoder_fusion_depth": 2,
        "decoder_depth": 2,
        "agent_num": _SLOTS.neighbors,
        "static_objects_num": 1,
        "lane_num": _SLOTS.lanes,
        "route_num": _SLOTS.route_lanes,
        "polygon_num": _SLOTS.polygons,
        "line_string_num": _SLOTS.line_strings,
        "use_ego_history": False,
        "use_turn_indicators": False,
        "state_normalizer": normaliser(4),
        "observation_normalizer": {
            **dict.fromkeys(("ego_agent_past", "line_strings"), normaliser(4)),
            **dict.fromkeys(("lanes", "route_lanes"), normaliser(33)),
            **dict.fromkeys(("lanes_speed_limit", "route_lanes_speed_limit"), normaliser(1)),
            **dict.fromkeys(("ego_current_state", "static_objects"), normaliser(10)),
            "neighbor_agents_past": normaliser(11, (0, 1, 6, 7)),
            "polygons": normaliser(3),
            "goal_pose": {"mean": [0.0] * 4, "std": [40.0, 40.0, 1.0, 1.0]},
        },
    }


class Learner:
    def __init__(self, config: PlannerConfig) -> None:
        self._config = config
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "map.osm").write_text(town.osm(), encoding="utf-8")
            self._road = Road(read_osm(Path(folder, "map.osm")))
        # Speeds come from the distances between points, so the last layer is learnt as a sum of smooth curves.
        shares = torch.linspace(0, 1, config.future_len + 1)
        waves = torch.sin(torch.pi * shares[:, None] ** 0.8 * torch.arange(1, _CURVES - 1))
        self._curves = torch.column_stack([torch.ones_like(shares), 3 * shares, waves / torch.arange(1, _CURVES - 1)])
        shapes = tensor_shapes(config) | {f"{_LAST}.weight": (4 * _CURVES, 4 * WIDTH), f"{_LAST}.bias": (4 * _CURVES,)}
        self.weights = {name: _initial(name, shape).requires_grad_() for name, shape in shapes.items()}
        self._times = schedule(_STEPS)[0].tolist()

    def tensors(self) -> Tensors:
        last = {name: self.weights[name].unflatten(0, (_CURVES, 4)) for name in (f"{_LAST}.weight", f"{_LAST}.bias")}
        return self.weights | {name: torch.tensordot(self._curves, x, 1).flatten(0, 1) for name, x in last.items()}

    def encode(self, moments: list[Moment]) -> Tensors:
        """The network's inputs as the node makes them, and what it should answer."""
        layout, encoded = self._network()[1], []
        for moment in moments:
            builder, course = SceneBuilder(VEHICLE), moment.course
            ego, other = _poses(moment.ego), _poses(moment.other)
            size = np.array([[OTHER_WIDTH, OTHER_LENGTH]])
            for row in range(HISTORY_ROWS):
                objects = Objects(row * STEP, [0], other[row : row + 1], np.zeros((1, 3)), size, np.zeros(1))
                builder.record(Ego(row * STEP, Pose.of(ego[0])), objects)
            route = Route([lane.id for lane in course.lanes], Pose.of(_poses(course.poses([course.goal]))[0]))
            scene = builder.build(self._config, self._road, route, {town.LIGHT: [Lamp(moment.light, 1, 1.0)]})
            inputs = layout.call(read_scene(scene.tensors, self._config, 1)).inputs
            inputs = {name: inputs[name] for name in layout.pack.shapes}

            future = np.stack([ego, other[HISTORY_ROWS - 1 :]])
            future = scene.frame.local_poses(future[..., :3], forward_axes(future[..., 3:])) / self._config.state_std
            along = course.places(moment.ego[:1, :2])[0][0] - course.stop_line
            turn = course.turn if -_SIGNAL_FROM < along < course.lanes[-2].length else "straight"
            turn_class = torch.tensor({"straight": 1, "left": 2, "right": 3}[turn])
            encoded.append(
                {**inputs, "target": to_planes(torch.from_numpy(future).float(), future.shape[1]), "turn": turn_class}
            )
        return {name: torch.stack([each[name] for each in encoded]) for name in encoded[0]}

    def losses(self, batch: Tensors) -> torch.Tensor:
        """Mean squares: of the estimates at the solver's first time and at another, and of the turn head."""
        network, layout = self._network()
        denoiser, times = network.denoiser, [self._times[0], self._times[int(torch.randint(1, _STEPS + 1, ()))]]
        modulations = [denoiser.modulation(time) for time in times]
        alpha, sigma = (torch.from_numpy(x).float()[:, None, None] for x in noise_levels(np.array(times)))
        target = batch["target"][:, None]
        temperatures = torch.rand(len(target), 2, 1, 1)  # the node's default is 0
        noisy = alpha * target + sigma * temperatures * torch.randn(len(target), 2, *target.shape[2:])
        noisy = torch.lerp(target, noisy, denoiser.future)

        def one(inputs: Tensors) -> Tensors:
            values = {**inputs, **layout.encode.run(inputs)}
            context = layout.context(values)
            estimates = [denoiser(x, each, context) for x, each in zip(inputs["noisy"], modulations, strict=True)]
            logits = network.turn_head(inputs["target"], values["token_shares"] @ values["encoding"])
            return {"estimates": torch.stack(estimates), "logits": logits[0]}

        # Without the ego's past these are the same for every sample, and are computed once.
        shared = {name: batch[name][0] for name in ("ego", "ego_shape", "turn_indicator")}
        own = {name: x for name, x in batch.items() if name not in shared}
        results = for_each(lambda inputs: one(shared | inputs), own | {"noisy": noisy})
        seconds = torch.linspace(0, 8, denoiser.steps).repeat(4)
        importance = denoiser.future * torch.tensor([[1.0], [0.1]]) / (1 + seconds**2)  # the car drives the start only
        errors = ((results["estimates"] - target) * importance).square().mean((0, 2, 3)) * 100
        turn = functional.mse_loss(results["logits"], 3 * functional.one_hot(batch["turn"], 5).float()) / 1000
        return torch.cat([errors, turn[None]])

    def _network(self) -> tuple[PlannerNetwork, Layout]:
        """Built anew for each step, because building folds the weights."""
        network = PlannerNetwork(TorchOps(), self._config, self.tensors(), [], 1, steps=2, guided=False)
        return network, Layout(network, _SLOTS)


def _poses(poses: np.ndarray) -> np.ndarray:
    """x, y and yaw as positions and quaternions."""
    zeros = np.zeros((len(poses), 3))
    return np.column_stack([poses[:, :2], zeros, np.sin(poses[:, 2] / 2), np.cos(poses[:, 2] / 2)])


def _initial(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    if len(shape) == 1:
        return torch.ones(shape) if name.endswith("weight") else torch.zeros(shape)
    quiet = any(part in name for part in ("adaLN", "out_proj", "mlp.fc2", "mlp2.fc2", "preproj.fc2", _LAST))
    return torch.randn(shape) / shape[-1] ** 0.5 * (0.2 if quiet else 1.0)
