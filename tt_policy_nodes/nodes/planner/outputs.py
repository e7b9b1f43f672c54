"""Plans as Autoware's messages."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import Message, duration, has_field, header, make, message_class, stamp
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.planner.array_encoder import ArrayEncoder
from tt_policy_nodes.nodes.planner.guidance import TERMS
from tt_policy_nodes.nodes.planner.inputs import MAP_FRAME
from tt_policy_nodes.nodes.planner.parameters import FactorSettings
from tt_policy_nodes.planner import Plan
from tt_policy_nodes.planner.scene.builder import SceneSnapshot
from tt_policy_nodes.planner.scene.neighbors import STEP
from tt_policy_nodes.planner.scene.snapping import Snap
from tt_policy_nodes.planner.trajectory import Trajectory

_MODULE = "diffusion_planner"
_SLOW_DOWN, _STOP = 2, 3  # PlanningFactor's behaviours
_CANDIDATE = "autoware_internal_planning_msgs/msg/CandidateTrajectory"
_POINT = "autoware_planning_msgs/msg/TrajectoryPoint"


@dataclass(frozen=True, eq=False)
class PlanResult:
    """One tick's result. The lists have an item for each batch entry, but for `neighbors`."""

    scene: SceneSnapshot
    neighbors: Sequence[Message]  # the TrackedObject in each used slot
    plans: Sequence[Plan]
    trajectories: Sequence[Trajectory]
    turn_commands: Sequence[int]

    @cached_property
    def neighbor_paths(self) -> np.ndarray:
        """[neighbours, 80, 7] in the map, each at its object's own height."""
        paths = self.scene.frame.map_poses(self.plans[0].prediction[1 : 1 + len(self.neighbors)])
        heights = [tracked.kinematics.pose_with_covariance.pose.position.z for tracked in self.neighbors]
        paths[..., 2] = np.array(heights)[:, None]
        return paths


class Outputs:
    def __init__(self, host: Host, generator_id: bytes) -> None:
        self._host = host
        self._generator_id = make("unique_identifier_msgs/msg/UUID", uuid=generator_id)
        self._trajectory = host.publisher("~/output/trajectory", autoware.TRAJECTORY, Qos())
        self._candidates = host.publisher("~/output/trajectories", autoware.CANDIDATE_TRAJECTORIES, Qos())
        self._objects = host.publisher("~/output/predicted_objects", autoware.PREDICTED_OBJECTS, Qos())
        self._turn = host.publisher("~/output/turn_indicators", autoware.TURN_INDICATORS_COMMAND, Qos())
        self._light = host.publisher("~/output/debug/traffic_signal", autoware.TRAFFIC_LIGHT_GROUP, Qos())
        self._factors = host.publisher(f"/planning/planning_factors/{_MODULE}", autoware.PLANNING_FACTOR_ARRAY, Qos())
        self._steps = host.publisher("~/debug/denoising_steps", "std_msgs/msg/Float32MultiArray", Qos())
        self._guidance = host.publisher("~/debug/guidance_status", autoware.STRING_STAMPED, Qos())
        self._inference_time = host.publisher("~/debug/inference_time_ms", "std_msgs/msg/Float64", Qos())
        self._total_time = host.publisher("~/debug/processing_time_ms", autoware.FLOAT64_STAMPED, Qos())
        self._times = host.publisher("~/debug/processing_time_detail_ms", autoware.PROCESSING_TIME_TREE, Qos())
        self._snapped = host.publisher("~/debug/snapped_pose", "geometry_msgs/msg/PoseStamped", Qos())
        self._snap_time = host.publisher("~/debug/snap_interpolation_time", autoware.FLOAT64_STAMPED, Qos())

    def publish_plan(self, result: PlanResult) -> None:
        time = result.scene.ego.stamp
        head = header(time, MAP_FRAME)
        points = [_trajectory_points(trajectory) for trajectory in result.trajectories]
        commands = [make(self._turn.type, stamp=stamp(time), command=command) for command in result.turn_commands]
        self._candidates.publish(self._candidate_trajectories(head, points, commands))  # first: the vehicle follows it
        self._trajectory.publish(make(self._trajectory.type, header=head, points=points[0]))
        self._turn.publish(commands[0])
        self._objects.send(_predicted_objects(head, result))
        factors = self._planning_factors(result.trajectories[0], points[0])
        self._factors.publish(make(self._factors.type, header=header(self._host.now(), MAP_FRAME), factors=factors))

    def publish_solver(self, result: PlanResult, is_guided: bool) -> None:
        entries = [
            f"[{index}]" + "".join(f"\n  - {term}" for term in TERMS if term in plan.guided_by)
            for index, plan in enumerate(result.plans if is_guided else ())
        ]
        text = "Guidance Status:\n" + "\n".join(entries)
        self._guidance.publish(make(self._guidance.type, stamp=stamp(result.scene.ego.stamp), data=text))

        steps = np.stack([plan.denoising_steps for plan in result.plans], axis=1)
        axes = [
            {"label": label, "size": steps.shape[axis], "stride": int(np.prod(steps.shape[axis:]))}
            for axis, label in enumerate(("step", "batch", "time", "dim"))
        ]
        self._steps.publish(make(self._steps.type, layout={"dim": axes}, data=steps))

    def publish_next_light(self, group_id: int | None, fresh: Mapping[int, Message]) -> None:
        if group_id is None:
            self._light.publish(make(self._light.type))
        else:
            unknown = make(self._light.type, traffic_light_group_id=group_id, elements=[{}])
            self._light.publish(fresh.get(group_id, unknown))

    def publish_snap(self, snap: Snap, time: int) -> None:
        """At a height of 0, as in Autoware."""
        pose = _pose([*snap.pose.position[:2].tolist(), 0.0, *snap.pose.quaternion.tolist()])
        self._snapped.publish(make(self._snapped.type, header=header(time, MAP_FRAME), pose=pose))
        self._snap_time.publish(make(self._snap_time.type, stamp=stamp(time), data=snap.seconds))

    def publish_times(self, parts: Mapping[str, float], total: float) -> None:
        """In milliseconds."""
        self._inference_time.publish(make(self._inference_time.type, data=parts["inference"]))
        self._total_time.publish(make(self._total_time.type, stamp=stamp(self._host.now()), data=total))
        nodes = [
            {"id": index + 1, "parent_id": min(index, 1), "name": name, "processing_time": time}
            for index, (name, time) in enumerate({"on_timer": total, **parts}.items())
        ]
        self._times.publish(make(self._times.type, nodes=nodes))

    def _candidate_trajectories(self, head: Message, points: list[list[Message]], commands: list[Message]) -> Message:
        candidates, generators = [], []
        for index, command in enumerate(commands):
            candidates.append({"header": head, "generator_id": self._generator_id, "points": points[index]})
            if has_field(_CANDIDATE, "turn_indicators_command"):
                candidates[-1]["turn_indicators_command"] = command
            name = {"data": f"DiffusionPlanner_batch_{index}"}
            generators.append({"generator_id": self._generator_id, "generator_name": name})
        return make(self._candidates.type, candidate_trajectories=candidates, generator_info=generators)

    def _planning_factors(self, trajectory: Trajectory, points: list[Message]) -> list[dict[str, object]]:
        def factor(behavior: int, speeds: Sequence[tuple[int, float]]) -> dict[str, object]:
            controls = [
                {"pose": points[index].pose, "velocity": speed, "distance": trajectory.distance_to(index)}
                for index, speed in speeds
            ]
            return {"module": _MODULE, "is_driving_forward": True, "behavior": behavior, "control_points": controls}

        settings, factors = FactorSettings(self._host.parameters), []
        stop = trajectory.stop(settings.stop_velocity_threshold, settings.stop_keep_duration_threshold)
        if settings.enable_stop and stop is not None:
            factors.append(factor(_STOP, [(stop, 0.0)]))
        if settings.enable_slowdown and (ends := trajectory.slowdown(settings.slowdown_accel_threshold)):
            factors.append(factor(_SLOW_DOWN, [(index, float(trajectory.speeds[index])) for index in ends]))
        return factors


def _trajectory_points(trajectory: Trajectory) -> list[Message]:
    rows = zip(trajectory.poses.tolist(), trajectory.speeds.tolist(), trajectory.accelerations.tolist(), strict=True)
    return [
        _point_at(number)(pose=_pose(row), longitudinal_velocity_mps=speed, acceleration_mps2=acceleration)
        for number, (row, speed, acceleration) in enumerate(rows, start=1)
    ]


@cache
def _geometry(name: str) -> Callable[..., Message]:
    return message_class(f"geometry_msgs/msg/{name}")


def _pose(row: Sequence[float]) -> Message:
    return _geometry("Pose")(_geometry("Point")(*row[:3]), _geometry("Quaternion")(*row[3:]))


@cache
def _point_at(step: int) -> Callable[..., Message]:
    """Its time and its defaults are filled in once, which saves most of `make`'s work."""
    return partial(message_class(_POINT), **vars(make(_POINT, time_from_start=duration(step * STEP))))


def _predicted_objects(head: Message, result: PlanResult) -> bytes:
    encoder, step = ArrayEncoder(), duration(STEP)
    selection = result.scene.selection
    if selection is None or selection.resampled is None:
        states = [(it.kinematics.pose_with_covariance, it.kinematics.twist_with_covariance) for it in result.neighbors]
    else:
        states = [_moved(it, *row) for it, row in zip(result.neighbors, selection.resampled.tolist(), strict=True)]
    objects = [
        {
            "object_id": tracked.object_id,
            "existence_probability": tracked.existence_probability,
            "classification": tracked.classification,
            "shape": tracked.shape,
            "kinematics": {
                "initial_pose_with_covariance": pose,
                "initial_twist_with_covariance": twist,
                "initial_acceleration_with_covariance": tracked.kinematics.acceleration_with_covariance,
                "predicted_paths": [{"path": encoder.poses(path), "time_step": step, "confidence": 1.0}],
            },
        }
        for tracked, (pose, twist), path in zip(result.neighbors, states, result.neighbor_paths, strict=True)
    ]
    return encoder.encode(make(autoware.PREDICTED_OBJECTS, header=head, objects=objects))


def _moved(tracked: Message, x: float, y: float, yaw: float, speed: float) -> tuple[Message, Message]:
    """An object's pose and twist at the plan's stamp, with its observation's height, turn rate and covariances."""
    pose, twist = tracked.kinematics.pose_with_covariance, tracked.kinematics.twist_with_covariance
    half = math.remainder(yaw, math.tau) / 2
    place = _pose([x, y, pose.pose.position.z, 0.0, 0.0, math.sin(half), math.cos(half)])
    motion = _geometry("Twist")(_geometry("Vector3")(speed, 0.0, 0.0), twist.twist.angular)
    return type(pose)(place, pose.covariance), type(twist)(motion, twist.covariance)
