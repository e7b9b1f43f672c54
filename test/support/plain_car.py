"""A car that circles a ring road behind another, and publishes what Autoware would. It does not follow the plan."""

from __future__ import annotations

import math

from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, header, make, stamp
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host

_RADIUS, _HALF_WIDTH, _SPEED = 80.0, 1.75, 8.0  # metres, and metres a second
_LANELETS, _STEPS = 12, 8  # around the ring; of each lanelet's borders
_INPUT = "diffusion_planner_node/input"


def ring_road() -> str:
    """A Lanelet2 map with the lanelets 1 to 12."""
    count = _LANELETS * _STEPS
    sides = {"left": (1000, _RADIUS - _HALF_WIDTH), "right": (2000, _RADIUS + _HALF_WIDTH)}
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<osm>"]
    for first, radius in sides.values():
        for index in range(count):
            angle = math.tau * index / count
            tags = _tags(local_x=f"{radius * math.cos(angle):.3f}", local_y=f"{radius * math.sin(angle):.3f}", ele="0")
            lines.append(f'<node id="{first + index}" lat="" lon="">{tags}</node>')
    for lanelet in range(_LANELETS):
        members = ""
        for role, (first, _) in sides.items():
            way = first + 500 + lanelet
            nodes = "".join(f'<nd ref="{first + (lanelet * _STEPS + step) % count}"/>' for step in range(_STEPS + 1))
            lines.append(f'<way id="{way}">{nodes}{_tags(type="road_border")}</way>')
            members += f'<member type="way" role="{role}" ref="{way}"/>'
        tags = _tags(type="lanelet", subtype="road", speed_limit="30")
        lines.append(f'<relation id="{lanelet + 1}">{members}{tags}</relation>')
    return "\n".join([*lines, "</osm>"])


class SimulatedCar:
    def __init__(self, host: Host) -> None:
        self._host, self._started = host, host.now()
        self._odometry = host.publisher(f"{_INPUT}/odometry", "nav_msgs/msg/Odometry", Qos())
        self._acceleration = host.publisher(
            f"{_INPUT}/acceleration", "geometry_msgs/msg/AccelWithCovarianceStamped", Qos()
        )
        self._objects = host.publisher(f"{_INPUT}/tracked_objects", autoware.TRACKED_OBJECTS, Qos())
        self._turn = host.publisher(f"{_INPUT}/turn_indicators", autoware.TURN_INDICATORS_REPORT, Qos())
        route = host.publisher(f"{_INPUT}/route", autoware.LANELET_ROUTE, Qos(transient_local=True))
        segments = [
            {"preferred_primitive": {"id": number + 1, "primitive_type": "lane"}} for number in range(_LANELETS)
        ]
        goal = _motion(math.tau * _RADIUS - 5)[0]["pose"]
        route.publish(make(route.type, header=header(self._started, "map"), goal_pose=goal, segments=segments))
        host.timer(0.05, self._step)

    def _step(self) -> None:
        now = self._host.now()
        travelled = 5 + _SPEED * (now - self._started) / SECOND
        head = header(now, "map")
        pose, twist = _motion(travelled)
        self._odometry.publish(
            make(self._odometry.type, header=head, child_frame_id="base_link", pose=pose, twist=twist)
        )
        inwards = {"accel": {"linear": {"y": _SPEED**2 / _RADIUS}}}
        self._acceleration.publish(make(self._acceleration.type, header=header(now, "base_link"), accel=inwards))
        pose, twist = _motion(travelled + 20)
        car_ahead = {
            "existence_probability": 1.0,
            "classification": [{"label": 1, "probability": 1.0}],  # CAR
            "kinematics": {"pose_with_covariance": pose, "twist_with_covariance": twist},
            "shape": {"dimensions": {"x": 4.5, "y": 1.8, "z": 1.5}},
        }
        self._objects.publish(make(self._objects.type, header=head, objects=[car_ahead]))
        self._turn.publish(make(self._turn.type, stamp=stamp(now), report=1))  # DISABLE


def _motion(travelled: float) -> tuple[dict[str, object], dict[str, object]]:
    angle = travelled / _RADIUS
    yaw = angle + math.pi / 2
    position = {"x": _RADIUS * math.cos(angle), "y": _RADIUS * math.sin(angle)}
    return (
        {"pose": {"position": position, "orientation": {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}}},
        {"twist": {"linear": {"x": _SPEED}, "angular": {"z": _SPEED / _RADIUS}}},
    )


def _tags(**tags: str) -> str:
    return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())
