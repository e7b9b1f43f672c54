"""From the state of the vehicle and its surroundings, tick after tick, to the model's raw input tensors."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.errors import CheckpointError, InputError
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig
from tt_policy_nodes.planner.geometry import Pose, forward_axes, slerp
from tt_policy_nodes.planner.scene.lights import Lamp
from tt_policy_nodes.planner.scene.neighbors import ROWS, STEP, Neighbors, Objects, Selection
from tt_policy_nodes.planner.scene.road import Road

_MOVING = 0.2  # m/s; below it the yaw rate says nothing about the steering
_MAX_YAW_RATE = 0.95  # rad/s
_POINTS = {"lane_len": 20, "route_len": 20, "polygon_len": 40, "line_string_len": 20}


@dataclass(frozen=True)
class Vehicle:
    """In metres. The defaults are those of Autoware's sample vehicle."""

    wheel_base: float = 2.79
    wheel_tread: float = 1.64
    front_overhang: float = 1.0
    rear_overhang: float = 1.1
    left_overhang: float = 0.128
    right_overhang: float = 0.128

    @property
    def length(self) -> float:
        return self.front_overhang + self.wheel_base + self.rear_overhang

    @property
    def width(self) -> float:
        return self.left_overhang + self.wheel_tread + self.right_overhang

    @property
    def centre(self) -> float:
        """How far the middle of the body lies ahead of `base_link`."""
        return self.length / 2 - self.rear_overhang


@dataclass(frozen=True, eq=False)
class Ego:
    stamp: int  # ns
    pose: Pose  # of base_link
    velocity: tuple[float, float] = (0.0, 0.0)  # this and the next in base_link
    acceleration: tuple[float, float] = (0.0, 0.0)
    yaw_rate: float = 0.0
    turn_report: int = 1  # 1 off, 2 left, 3 right

    @property
    def speed(self) -> float:
        return math.hypot(*self.velocity)


@dataclass(frozen=True, eq=False)
class Route:
    lanelets: Sequence[int]  # ids in driving order
    goal: Pose


@dataclass(frozen=True, eq=False)
class SceneSnapshot:
    tensors: dict[str, np.ndarray]  # what `DiffusionPlanner.plan` takes, with a start of zeros
    ego: Ego
    frame: Pose  # of the tensors and of the plan
    shift: float  # how far `frame` lies ahead of base_link
    centre: float  # how far the middle of the body lies ahead of `frame`
    neighbors: list[Hashable]  # the id in each used slot
    next_light: int | None  # the group of the first lane ahead on the route that has one
    selection: Selection | None = None  # more about `neighbors`
    unknown_lights: Sequence[int] = ()  # the groups ahead on the route of which nothing is known

    def count(self, name: str) -> int:
        """The used slots of a tensor."""
        return int(self.tensors[name][:, -1].any(axis=1).sum())


class SceneBuilder:
    """Keeps the histories. Call `record` at every tick, and `build` at those that are to give a plan."""

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle = vehicle
        self.neighbors = Neighbors()
        self.shift_x = False  # plan for the middle of the body instead of base_link
        self.interpolate = False  # take the ego's history by its stamps instead of by ticks
        self._ego: deque[Ego] = deque(maxlen=ROWS)

    @property
    def shift(self) -> float:
        """How far the frame of the tensors lies ahead of base_link."""
        return self.vehicle.centre if self.shift_x else 0.0

    def clear(self) -> None:
        self._ego.clear()
        self.neighbors.clear()

    def record(self, ego: Ego, objects: Objects | None) -> None:
        """`objects` is None where neighbours are to be ignored."""
        self._ego.append(ego)
        if objects is None:
            self.neighbors.clear()
        else:
            self.neighbors.update(objects)
            self.neighbors.release_before(ego.stamp)

    def build(
        self, config: PlannerConfig, road: Road, route: Route, lights: Mapping[int, Sequence[Lamp]]
    ) -> SceneSnapshot:
        if not self._ego:
            raise InputError("A scene needs at least one recorded tick.")
        ego, shift = self._ego[-1], self.shift
        frame = ego.pose.moved_forward(shift)
        ahead = road.route_ahead(route.lanelets, frame, config.route_num)
        neighbors = self.neighbors.select(frame, ego.stamp, config.agent_num)
        reports = [tick.turn_report for tick in self._ego]
        small = {
            "ego_agent_past": self._ego_history(frame, shift),
            "ego_current_state": self._current_state(ego),
            "ego_shape": (self.vehicle.wheel_base, self.vehicle.length, self.vehicle.width),
            "turn_indicators": reports[:1] * (ROWS - len(reports)) + reports,
            "goal_pose": frame.local_poses(route.goal.position, route.goal.rotation[:, 0]),
        }
        shapes = config.input_shapes()
        tensors = {
            **{name: np.array(values, np.float32) for name, values in small.items()},
            **{
                name: np.zeros(shapes[name], np.float32) for name in ("static_objects", "sampled_trajectories", "delay")
            },
            **road.tensors(frame, ahead, lights, config),
            "neighbor_agents_past": neighbors.tensor,
        }
        groups = [group for index in ahead if (group := road.lanelets[index].traffic_light) is not None]
        unknown = [group for group in dict.fromkeys(groups) if group not in lights]
        next_light, centre = next(iter(groups), None), self.vehicle.centre - shift
        return SceneSnapshot(tensors, ego, frame, shift, centre, neighbors.ids, next_light, neighbors, unknown)

    def _ego_history(self, frame: Pose, shift: float) -> np.ndarray:
        positions = np.array([tick.pose.position for tick in self._ego])
        quaternions = np.array([tick.pose.quaternion for tick in self._ego])
        positions += shift * forward_axes(quaternions)
        if self.interpolate:
            stamps = np.array([tick.stamp - self._ego[-1].stamp for tick in self._ego])
            times = np.arange(1 - ROWS, 1) * STEP
            high = np.minimum(np.searchsorted(stamps, times), len(stamps) - 1)
            high[-1] = len(stamps) - 1
            low = np.maximum(high - 1, 0)
            share = np.clip((times - stamps[low]) / np.maximum(stamps[high] - stamps[low], 1), 0, 1)[:, None]
            share[-1] = 1
            positions = positions[low] + share * (positions[high] - positions[low])
            quaternions = slerp(quaternions[low], quaternions[high], share)
        history = np.tile([0.0, 0.0, 1.0, 0.0], (ROWS, 1))
        history[: len(positions)] = frame.local_poses(positions, forward_axes(quaternions))
        return history

    def _current_state(self, ego: Ego) -> tuple[float, ...]:
        yaw_rate = steering = 0.0
        if ego.speed >= _MOVING:
            yaw_rate = min(max(ego.yaw_rate, -_MAX_YAW_RATE), _MAX_YAW_RATE)
            steering = math.atan(yaw_rate * self.vehicle.wheel_base / ego.speed)
        return (0.0, 0.0, 1.0, 0.0, *ego.velocity, *ego.acceleration, steering, yaw_rate)


def require_autoware_shapes(config: PlannerConfig) -> None:
    """Refuses a model that was trained on lines of other lengths than those that a scene is built of."""
    for name, points in _POINTS.items():
        if getattr(config, name) != points:
            raise CheckpointError(f"The model's {name} is {getattr(config, name)}, and Autoware's lines have {points}.")


def solver_start(
    scene: SceneSnapshot,
    config: PlannerConfig,
    temperatures: Sequence[float],
    noise: np.random.Generator,
    previous: np.ndarray | None = None,
    delay_steps: int = 0,
) -> np.ndarray:
    """`sampled_trajectories` for a batch. The ego's rows begin as its `previous` paths [batch, 80, 7] in the map."""
    start = np.zeros((len(temperatures), config.agent_num + 1, config.future_len + 1, 4), np.float32)
    for entry, temperature in zip(start, temperatures, strict=True):
        if temperature:
            used = entry[: 1 + len(scene.neighbors)]  # the other rows have no effect
            used[:] = temperature * noise.standard_normal(used.shape, np.float32)
    if previous is not None:
        prefix = previous[:, : min(max(delay_steps, 0), config.future_len // 2) + 1]
        local = scene.frame.local_poses(prefix[..., :3], forward_axes(prefix[..., 3:]))
        start[:, 0, : prefix.shape[1]] = (local - config.state_mean[0]) / config.state_std[0]
    return start
