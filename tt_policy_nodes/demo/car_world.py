"""The car's world: it publishes what Autoware would, drives by the planner's trajectories, and judges the drive."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.demo import car_body, car_map, car_picture
from tt_policy_nodes.demo.car_body import VEHICLE, Car, clearance, outline
from tt_policy_nodes.demo.car_traffic import OTHER_LENGTH, OTHER_WIDTH, RED, TIME_LIMIT, Traffic
from tt_policy_nodes.demo.world import MODELS, Outcome, World
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, Message, header, make, stamp
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.checkpoint.files import find_model
from tt_policy_nodes.planner.scene.builder import require_autoware_shapes

_NODE = "diffusion_planner_node"
_PERIOD = 0.05  # seconds
_OVERDUE = 0.3 * SECOND  # the age of a plan
_ARRIVED = 2.0  # m before the goal
_OFF, _CAR, _CIRCLE = 1, 1, 1  # Autoware's numbers for a turn report, a label and a lamp's shape


class CarWorld(World):
    KIND = "planner"
    MODEL = MODELS / "car"

    def __init__(self, host: Host, seed: int) -> None:
        super().__init__(host, seed)
        self.traffic = Traffic(seed)
        self.car = Car(self.traffic.start)
        self.seconds = 0.0  # since the first plan
        self.turn_report = _OFF
        self._path: car_body.Path | None = None
        self._has_crossed = False
        self._lane_margin = self._gap = math.inf  # the least so far
        self._waited = 0.0

        def publisher(name: str, type_name: str, latched: bool = False) -> Publisher:
            return host.publisher(f"{_NODE}/input/{name}", type_name, Qos(transient_local=latched))

        self._odometry = publisher("odometry", "nav_msgs/msg/Odometry")
        self._acceleration = publisher("acceleration", "geometry_msgs/msg/AccelWithCovarianceStamped")
        self._objects = publisher("tracked_objects", autoware.TRACKED_OBJECTS)
        self._signals = publisher("traffic_signals", autoware.TRAFFIC_LIGHT_GROUP_ARRAY)
        self._turn = publisher("turn_indicators", autoware.TURN_INDICATORS_REPORT)
        self._frames = host.publisher("car/tf", "tf2_msgs/msg/TFMessage", Qos())
        course = self.traffic.course
        _send(
            publisher("route", autoware.LANELET_ROUTE, latched=True),
            header=header(host.now(), "map"),
            start_pose=_pose(self.car.pose),
            goal_pose=_pose(course.poses(course.goal)),
            segments=[{"preferred_primitive": {"id": lane.id, "primitive_type": "lane"}} for lane in course.lanes],
        )
        host.subscribe(f"{_NODE}/output/trajectory", autoware.TRAJECTORY, Qos(), self._on_trajectory)
        host.subscribe(f"{_NODE}/output/turn_indicators", autoware.TURN_INDICATORS_COMMAND, Qos(), self._on_turn)
        host.timer(_PERIOD, self._step)

    @classmethod
    def prepare(cls, folder: Path, model: str) -> dict[str, Any]:
        files = find_model(model)
        require_autoware_shapes(read_config(files.args))
        (folder / "map.osm").write_text(car_map.osm(), encoding="utf-8")
        return {
            "model.base_model_directory": str(files.args.parent.resolve()),
            "map_path": str(folder / "map.osm"),
            "debug_params.publish_debug_map": True,
            **asdict(VEHICLE),
        }

    def is_waiting(self) -> bool:
        return self._path is not None and self.host.now() - self._path.stamp > _OVERDUE

    def picture(self) -> np.ndarray:
        plan = self._path.points if self._path else None
        light = self.traffic.light(self.seconds)
        return car_picture.draw(self.traffic.course, light, self.car.outline(), self._other_outline(), plan)

    def _on_trajectory(self, trajectory: Message) -> None:
        self._path, self.has_begun = car_body.Path.of(trajectory), True

    def _on_turn(self, command: Message) -> None:
        self.turn_report = command.command or self.turn_report

    def _step(self) -> None:
        if self.has_begun:
            self.seconds += _PERIOD
            self.car.drive(self._path, self.host.now(), _PERIOD)
            self.outcome = self.outcome or self._judge()
        self._publish()

    def _other_outline(self) -> np.ndarray:
        return outline(self.traffic.other_car(self.seconds)[0], OTHER_LENGTH, OTHER_WIDTH)

    def _judge(self) -> Outcome | None:
        course, corners = self.traffic.course, self.car.outline()
        along, left = course.places(np.vstack([self.car.pose[:2], corners, (corners + corners[::-1]) / 2]))
        is_red = self.traffic.light(self.seconds) == RED
        crosses = not self._has_crossed and along.max() > course.stop_line
        self._has_crossed |= crosses
        self._lane_margin = min(self._lane_margin, car_map.LANE_WIDTH / 2 - float(np.abs(left).max()))
        self._gap = min(self._gap, clearance(corners, self._other_outline()))
        self._waited += _PERIOD * (is_red and self.car.speed < 0.1)

        def outcome(success: bool, text: str) -> Outcome:
            measures = {"lane_margin": self._lane_margin, "gap": self._gap, "seconds_at_red": self._waited}
            return Outcome(success, text, self.seconds, measures)

        if self._gap <= 0:
            return outcome(False, "The car hit the car ahead.")
        if self._lane_margin < 0:
            return outcome(False, f"The car left its lane {along[0]:.0f} m along the route.")
        if crosses and is_red:
            return outcome(False, "The car ran the red light.")
        if along[0] >= course.goal - _ARRIVED:
            way = "went straight on" if course.turn == "straight" else f"turned {course.turn}"
            return outcome(True, f"The car kept its lane and its distance, obeyed the light and {way} to its goal.")
        if self.seconds >= TIME_LIMIT:
            return outcome(False, f"The car was still {course.goal - along[0]:.0f} m from its goal.")
        return None

    def _publish(self) -> None:
        now, car = self.host.now(), self.car
        in_map, pose = header(now, "map"), _pose(car.pose)
        twist = {"linear": {"x": car.speed}, "angular": {"z": car.yaw_rate}}
        _send(self._odometry, header=in_map, child_frame_id="base_link", pose={"pose": pose}, twist={"twist": twist})
        acceleration = {"linear": {"x": car.acceleration, "y": car.speed * car.yaw_rate}}
        _send(self._acceleration, header=header(now, "base_link"), accel={"accel": acceleration})
        _send(self._turn, stamp=stamp(now), report=self.turn_report)

        lamp = {"color": self.traffic.light(self.seconds), "shape": _CIRCLE, "confidence": 1.0}
        group = {"traffic_light_group_id": car_map.LIGHT, "elements": [lamp]}
        _send(self._signals, stamp=stamp(now), traffic_light_groups=[group])

        place, speed = self.traffic.other_car(self.seconds)
        other = {
            "existence_probability": 1.0,
            "classification": [{"label": _CAR, "probability": 1.0}],
            "kinematics": {
                "pose_with_covariance": {"pose": _pose(place)},
                "twist_with_covariance": {"twist": {"linear": {"x": speed}}},
            },
            "shape": {"dimensions": {"x": OTHER_LENGTH, "y": OTHER_WIDTH, "z": 1.5}},
        }
        _send(self._objects, header=in_map, objects=[other])
        if self._frames.has_subscribers():
            transform = {"translation": pose["position"], "rotation": pose["orientation"]}
            _send(self._frames, transforms=[{"header": in_map, "child_frame_id": "base_link", "transform": transform}])


def _send(publisher: Publisher, **fields: Any) -> None:
    publisher.publish(make(publisher.type, **fields))


def _pose(pose: np.ndarray) -> dict[str, dict[str, float]]:
    x, y, yaw = pose.tolist()
    return {"position": {"x": x, "y": y}, "orientation": {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}}
