"""Models with made-up inputs. Time depends only on their sizes, and they are plausible enough to compare values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.planner import Bucket, DiffusionPlanner
from tt_policy_nodes.planner.checkpoint.config import MASKS, STEP_SECONDS, PlannerConfig
from tt_policy_nodes.policy.embodiment import StateKey
from tt_policy_nodes.policy.interface import Checkpoint
from tt_policy_nodes.policy.registry import open_checkpoint

SCENES = {"empty": Bucket(0, 12, 3, 0, 0, 0), "typical": Bucket(20, 60, 6, 2, 24, 0), "full": Bucket()}
INSTRUCTION = "pick up the red cube and put it in the bowl"
_ROAD = ("lanes", "route_lanes", "polygons", "line_strings")


@dataclass(frozen=True)
class Workload:
    model: str  # its key in `DeviceManager.costs()`
    title: str
    run: Callable[[], dict[str, np.ndarray]]  # gives named results, each in one unit
    scene: dict[str, np.ndarray] | None = None
    _: KW_ONLY
    call: Callable[..., object]  # what is timed
    # Those of call n. Each has its own frames or road, as on a machine that moves, so nothing kept can serve it.
    arguments: Callable[[int], tuple[Any, ...]]
    checkpoint: tuple[Checkpoint, str, str | None] | None = None  # a policy's, with its embodiment and its data config


def policy_workload(
    device: DeviceManager, checkpoint: str, embodiment: str | None, size: tuple[int, int], **settings: Any
) -> Workload:
    opened = open_checkpoint(checkpoint)
    robot = opened.embodiment(embodiment, settings.get("data_config"))
    policy = opened.load(device, embodiment=robot.tag, camera_sizes=dict.fromkeys(robot.cameras, size), **settings)
    random = np.random.default_rng(0)
    video = {
        name: random.integers(0, 256, (len(robot.video_history), size[1], size[0], 3), np.uint8)
        for name in robot.cameras
    }

    def within(key: StateKey) -> np.ndarray:
        return random.uniform(key.low, key.high, (len(robot.state_history), key.width))

    state = {name: within(key) for name, key in robot.state.items()}

    def run() -> dict[str, np.ndarray]:
        policy.reset(seed=0)
        return {f"{name}, dataset units": rows for name, rows in policy.act(video, state, INSTRUCTION).items()}

    def arguments(number: int) -> tuple[Any, ...]:
        return {name: clip + np.uint8(number % 256) for name, clip in video.items()}, state, INSTRUCTION

    title = f"{opened.title}, {robot.tag}, {len(video) * len(robot.video_history)} image(s) of {size[0]}x{size[1]}"
    source = opened, robot.tag, settings.get("data_config")
    return Workload(opened.name, title, run, call=policy.act, arguments=arguments, checkpoint=source)


def planner_workloads(device: DeviceManager, model: str, scenes: list[str]) -> list[Workload]:
    """A scene is one of `SCENES`, or the path of an .npz file of raw tensors whose names may start with `in_`."""
    planner = DiffusionPlanner.load(model, device)

    def workload(name: str) -> Workload:
        if name in SCENES:
            scene = made_up_scene(planner.config, SCENES[name])
        else:
            with np.load(name) as arrays:
                scene = {key.removeprefix("in_"): arrays[key] for key in arrays}

        def run() -> dict[str, np.ndarray]:
            return {"ego, metres": planner.plan(scene).prediction[0, :, :2]}

        def arguments(number: int) -> tuple[Any, ...]:
            return ({**scene, **{key: scene[key] * np.float32(1 + number / 1e5) for key in _ROAD}},)

        return Workload("planner", f"Planner, {name}", run, scene, call=planner.plan, arguments=arguments)

    return [workload(name) for name in scenes]


def made_up_scene(config: PlannerConfig, counts: Bucket) -> dict[str, np.ndarray]:
    """Everything runs straight along x, and the ego drives at 8 m/s."""
    random = np.random.default_rng(0)
    scene = {
        name: np.zeros(shape, bool if name in MASKS else np.float32) for name, shape in config.input_shapes().items()
    }

    def lay_out(name: str, count: int, spacing: float, columns: list[float]) -> None:
        used = scene[name][:count]
        used[..., 2 : 2 + len(columns)] = columns
        used[..., :2] = random.uniform(-60, 60, (len(used), 1, 2))
        used[..., 0] += spacing * np.arange(used.shape[1])

    lay_out("neighbor_agents_past", counts.neighbors, 0.5, [1, 0, 5, 0, 1.8, 4.5, 1])
    lay_out("polygons", counts.polygons, 0.5, [1])
    lay_out("line_strings", counts.line_strings, 2, [0, 1])
    for name, count in (("lanes", counts.lanes), ("route_lanes", counts.route_lanes)):
        lay_out(name, count, 1.5, [1.5, 0, 0, 1.75, 0, -1.75, 0, 0, 0, 0, 1])
        scene[f"{name}_speed_limit"][:count], scene[f"{name}_has_speed_limit"][:count] = 13.9, True
    scene["static_objects"][: counts.static_objects] = [20, 5, 1, 0, 1, 1, 1, 0, 0, 0]
    scene["ego_agent_past"][:, 0] = 8 * STEP_SECONDS * np.arange(1 - config.time_len, 1)
    scene["ego_agent_past"][:, 2] = 1
    scene["ego_current_state"][[2, 4]] = 1, 8
    scene["goal_pose"][:], scene["ego_shape"][:], scene["turn_indicators"][:] = (80, 0, 1, 0), (2.8, 4.9, 1.9), 1
    return {name: values[None] for name, values in scene.items()}
