"""A scenario under way. It publishes what Autoware would, and the car follows the planner's first candidate.

It sees only a `Host`, so it runs unchanged in lockstep and on rclpy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from tt_policy_nodes.driving.car import Car, Path
from tt_policy_nodes.driving.judge import PERIOD, Judge
from tt_policy_nodes.driving.stage import Script, Stage
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import Message, header, make, stamp
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.planner.scene.lights import Lamp, light_for
from tt_policy_nodes.scoring.birds_eye import Moment
from tt_policy_nodes.scoring.limits import Limits
from tt_policy_nodes.scoring.measures import ARRIVED, CLOSED_LOOP
from tt_policy_nodes.scoring.result import DriveScore, Place, contacts_by_object, measures_of
from tt_policy_nodes.scoring.shapes import BOX, LABELS, SHAPES, along_and_across, front

_RUN_UP = 3.1  # seconds for which a car that starts moving is carried along its route, so that the histories fill
_OFF, _CIRCLE, _SOLID_ON = 1, 1, 2  # Autoware's numbers for a turn report, and for a lamp's shape and status
_HEIGHT = 1.5  # m, of every object


class Simulation:
    """Its clock stands until the first plan. `topic` gives the name of one of the node's topics, as `input/route`."""

    def __init__(self, host: Host, stage: Stage, vehicle: Vehicle, limits: Limits, topic: Callable[[str], str]) -> None:
        self.host, self.stage, self._limits = host, stage, limits
        self.car = Car(stage.start.pose, vehicle)
        self.judge = Judge(stage, self.car, limits)
        self.path: Path | None = None
        self.turn_report = _OFF
        self.moments: list[Moment] = []  # one for each step that was judged
        self._stamps: list[int] = []
        self._steps = -round(_RUN_UP / PERIOD) if stage.scenario.start.speed else 0
        self._scripts_begun = [math.inf if each.actor.begins_within else 0.0 for each in stage.scripts]
        self._lights_begun = {group: math.inf if it.begins_within else 0.0 for group, it in stage.signals.items()}
        self._carry()
        self._move_surroundings()

        def publisher(name: str, type_name: str, latched: bool = False) -> Publisher:
            return host.publisher(topic(f"input/{name}"), type_name, Qos(transient_local=latched))

        self._odometry = publisher("odometry", "nav_msgs/msg/Odometry")
        self._acceleration = publisher("acceleration", "geometry_msgs/msg/AccelWithCovarianceStamped")
        self._objects = publisher("tracked_objects", autoware.TRACKED_OBJECTS)
        self._signals = publisher("traffic_signals", autoware.TRAFFIC_LIGHT_GROUP_ARRAY)
        self._turn = publisher("turn_indicators", autoware.TURN_INDICATORS_REPORT)
        self._frames = host.publisher("car/tf", "tf2_msgs/msg/TFMessage", Qos())
        _send(
            publisher("route", autoware.LANELET_ROUTE, latched=True),
            header=header(host.now(), "map"),
            start_pose=_pose(stage.start.pose, stage.route.height(stage.start.along)),
            goal_pose=_pose(stage.goal.pose, stage.route.height(stage.goal.along)),
            segments=[{"preferred_primitive": {"id": lane, "primitive_type": "lane"}} for lane in stage.route.ids],
        )
        host.subscribe(topic("output/trajectories"), autoware.CANDIDATE_TRAJECTORIES, Qos(), self._on_candidates)
        host.subscribe(topic("output/turn_indicators"), autoware.TURN_INDICATORS_COMMAND, Qos(), self._on_turn)

    @property
    def seconds(self) -> float:
        return self._steps * PERIOD

    def step(self) -> None:
        """Call it every `PERIOD`. After the judge's ending, all goes on moving unwatched."""
        if self.path:
            if self._steps == 0 and not self.moments:
                self._watch()
            self._steps += 1
            if self._steps <= 0:
                self._carry()
            else:
                self.car.drive(self.path, self.host.now(), PERIOD)
            self._move_surroundings()
            if self._steps >= 0 and not self.judge.ending:
                self._watch()
        self._publish()

    def moment(self) -> Moment:
        lights = {group: light_for([Lamp(colour, _CIRCLE, 1.0)], "") for group, colour in self.colours.items()}
        plan = self.path.points if self.path else None
        return Moment(self.car.outline(), self.obstacles.outlines(), plan, lights)

    def score(self) -> DriveScore:
        def place(_: int, step: int) -> Place:
            return self._stamps[step], round(step * PERIOD, 6), None

        # A drive that never arrives lacks its distance, and that must fail by the default limit too.
        limits = {"goal_distance": ARRIVED, **self._limits}
        return DriveScore(
            self.stage.scenario.name,
            self.judge.ending,
            place(0, len(self._stamps) - 1)[1],
            measures_of(self.judge.readings(), CLOSED_LOOP, limits, place),
            contacts=contacts_by_object(self.judge.encounters.contacts, place),
        )

    def _watch(self) -> None:
        self.judge.watch(self.obstacles, self.colours)
        self._stamps.append(self.host.now())
        caption = f"{self.seconds:.1f} s, {self.car.speed:.1f} m/s"
        self.moments.append(replace(self.moment(), caption=caption))

    def _carry(self) -> None:
        start, route, speed = self.stage.start, self.stage.route, self.stage.scenario.start.speed
        self.car.pose = route.poses(start.along + speed * self.seconds, start.left)
        self.car.pose[2] += math.radians(self.stage.scenario.start.turned)
        self.car.speed = speed

    def _move_surroundings(self) -> None:
        stage, now = self.stage, self.seconds
        self.obstacles, self._heights = stage.obstacles(now, self._scripts_begun)
        bumper = front(self.car.vehicle, self.car.pose)
        for index, script in enumerate(stage.scripts if now >= 0 else ()):
            if math.dist(bumper, self.obstacles.poses[index, :2]) <= (script.actor.begins_within or 0):
                self._scripts_begun[index] = min(self._scripts_begun[index], now)
        for line in stage.road.stop_lines if now >= 0 else ():
            within = line.group in stage.signals and stage.signals[line.group].begins_within
            if within and shapely.dwithin(shapely.points(bumper), shapely.linestrings(line.points), within):
                self._lights_begun[line.group] = min(self._lights_begun[line.group], now)
        self.colours = stage.colours(now, self._lights_begun)

    def _on_candidates(self, message: Message) -> None:
        if message.candidate_trajectories and message.candidate_trajectories[0].points:
            self.path = Path.of(message.candidate_trajectories[0])

    def _on_turn(self, command: Message) -> None:
        self.turn_report = command.command or self.turn_report

    def _publish(self) -> None:
        now, car = self.host.now(), self.car
        along = self.judge.along + min(self.seconds, 0) * car.speed
        in_map, pose = header(now, "map"), _pose(car.pose, self.stage.route.height(along))
        twist = {"linear": {"x": car.speed}, "angular": {"z": car.yaw_rate}}
        _send(self._odometry, header=in_map, child_frame_id="base_link", pose={"pose": pose}, twist={"twist": twist})
        acceleration = {"linear": {"x": car.acceleration, "y": car.speed * car.yaw_rate}}
        _send(self._acceleration, header=header(now, "base_link"), accel={"accel": acceleration})
        _send(self._turn, stamp=stamp(now), report=self.turn_report)
        lamp = {"shape": _CIRCLE, "status": _SOLID_ON, "confidence": 1.0}
        groups = [
            {"traffic_light_group_id": group, "elements": [{"color": colour, **lamp}]}
            for group, colour in self.colours.items()
        ]
        _send(self._signals, stamp=stamp(now), traffic_light_groups=groups)
        objects = [self._tracked(row, script) for row, script in enumerate(self.stage.scripts)]
        _send(self._objects, header=in_map, objects=objects)
        if self._frames.has_subscribers():
            transform = {"translation": pose["position"], "rotation": pose["orientation"]}
            _send(self._frames, transforms=[{"header": in_map, "child_frame_id": "base_link", "transform": transform}])

    def _tracked(self, row: int, script: Script) -> dict[str, Any]:
        pose, (length, width) = self.obstacles.poses[row], script.size
        ahead, left = map(float, along_and_across(self.obstacles.rates[row], pose[2]))
        shape: dict[str, Any] = {"dimensions": {"x": length, "y": width, "z": _HEIGHT}}
        if script.actor.shape == "polygon":
            corners = [{"x": x, "y": y} for x, y in (BOX * script.size).tolist()]
            shape = {"dimensions": {"z": _HEIGHT}, "footprint": {"points": corners}}
        return {
            "object_id": {"uuid": (row + 1).to_bytes(16, "big")},
            "existence_probability": 1.0,
            "classification": [{"label": LABELS.index(script.actor.label), "probability": 1.0}],
            "kinematics": {
                "pose_with_covariance": {"pose": _pose(pose, self._heights[row])},
                "twist_with_covariance": {"twist": {"linear": {"x": ahead, "y": left}}},
            },
            "shape": {"type": SHAPES.index(script.actor.shape), **shape},
        }


def _send(publisher: Publisher, **fields: Any) -> None:
    publisher.publish(make(publisher.type, **fields))


def _pose(pose: np.ndarray, height: float) -> dict[str, dict[str, float]]:
    x, y, yaw = pose.tolist()
    return {"position": {"x": x, "y": y, "z": height}, "orientation": {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}}
