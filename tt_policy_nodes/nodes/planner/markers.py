"""What the planner sees and plans, as standard markers. Nothing is built for a topic without subscribers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial

import numpy as np

from tt_policy_nodes.messages.codec import SECOND, Message, duration, header, make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.planner.array_encoder import ArrayEncoder
from tt_policy_nodes.nodes.planner.inputs import MAP_FRAME
from tt_policy_nodes.nodes.planner.outputs import PlanResult
from tt_policy_nodes.nodes.planner.parameters import DebugSettings
from tt_policy_nodes.planner.scene.builder import SceneSnapshot
from tt_policy_nodes.planner.scene.lights import Light
from tt_policy_nodes.planner.scene.road import LIGHT_COLUMN

_Colour = tuple[float, float, float, float]

_MARKER, _MARKERS = "visualization_msgs/msg/Marker", "visualization_msgs/msg/MarkerArray"
_LINE_STRIP, _LINE_LIST, _SPHERE_LIST = 4, 5, 7
_DELETE_ALL = 3
_LIFT = 0.1  # m above the ego's ground plane
_FULL_SPEED = 15.0  # m/s; the fast end of the plan's colours

# Autoware's own colours, for the three topics that it has too.
_ROUTE, _LANE, _BOUND = (0.8, 0.8, 0.8, 0.8), (0.1, 0.1, 0.7, 0.8), (0.9, 0.65, 0.0, 0.8)
_SPHERES = ((0.1, 0.9, 0.9, 0.8), (0.9, 0.1, 0.9, 0.8))
_LINE_STRINGS = (("stop_line", (1.0, 0.65, 0.0, 0.8)), ("road_border", (0.8, 0.0, 0.2, 0.8)))
_LIGHTS = {Light.GREEN: (0.0, 1.0, 0.0, 0.8), Light.AMBER: (1.0, 1.0, 0.0, 0.8), Light.RED: (1.0, 0.0, 0.0, 0.8)}

_UNKNOWN_LIGHT, _EGO, _CANDIDATE = (0.5, 0.5, 0.5, 0.8), (1.0, 1.0, 1.0, 1.0), (1.0, 1.0, 1.0, 0.5)
_NEIGHBORS = ((0.2, 0.7, 1.0, 0.9), (1.0, 0.4, 0.8, 0.9), (0.7, 0.5, 1.0, 0.9))  # vehicle, pedestrian, bicycle
_SPEED_COLOURS = np.array([(1.0, 0.1, 0.1), (1.0, 0.9, 0.1), (0.1, 0.9, 0.3)])  # from standing to full speed

# A box of side 1 and a stroke from its middle to its front, as the ends of line segments.
_BOX = np.array([(1, 1), (1, -1), (1, -1), (-1, -1), (-1, -1), (-1, 1), (-1, 1), (1, 1), (0, 0), (1, 0)]) / 2


class Markers:
    def __init__(self, host: Host) -> None:
        self._host = host
        names = ("route", "lane", "linestring", "light", "plan", "neighbor", "denoising")
        self._publishers = {name: host.publisher(f"~/debug/{name}_marker", _MARKERS, Qos(depth=10)) for name in names}

    def publish_scene(self, scene: SceneSnapshot) -> None:
        settings = DebugSettings(self._host.parameters)
        if settings.publish_debug_route:
            self._publish("route", scene, partial(_draw_lanes, "route_lanes", _ROUTE), lifetime=0.2)
        if settings.publish_debug_map:
            self._publish("lane", scene, partial(_draw_lanes, "lanes", _LANE), lifetime=0.2)
        if settings.publish_debug_linestrings:
            self._publish("linestring", scene, _draw_line_strings, lifetime=0.2)
        self._publish("light", scene, _draw_lights)

    def publish_plan(self, result: PlanResult) -> None:
        for name, draw in (("plan", _draw_plan), ("neighbor", _draw_neighbors), ("denoising", _draw_denoising)):
            self._publish(name, result.scene, partial(draw, result))

    def _publish(
        self, name: str, scene: SceneSnapshot, draw: Callable[[_Drawing], None], lifetime: float | None = None
    ) -> None:
        if self._publishers[name].has_subscribers():
            drawing = _Drawing(scene, lifetime)
            draw(drawing)
            self._publishers[name].send(drawing.encode())


class _Drawing:
    """Without a `lifetime`, it replaces the last drawing and outlasts a slow plan."""

    def __init__(self, scene: SceneSnapshot, lifetime: float | None) -> None:
        self.scene = scene
        self._encoder = ArrayEncoder()
        head = header(scene.ego.stamp, MAP_FRAME)
        self._blank = make(_MARKER, header=head, lifetime=duration(round((lifetime or 2.0) * SECOND)))
        self._markers = [] if lifetime else [make(_MARKER, header=head, action=_DELETE_ALL)]

    def in_map(self, points: np.ndarray, lift: float = _LIFT) -> np.ndarray:
        return self.scene.frame.map_points(points) + np.array([0, 0, lift])

    def add(self, space: str, index: int, kind: int, points: np.ndarray, colour: _Colour, size: float) -> Message:
        marker = copy.copy(self._blank)
        marker.ns, marker.id, marker.type, marker.points = space, index, kind, self._encoder.points(points)
        marker.color = _colour(*colour)
        across = size if kind == _SPHERE_LIST else 0.0
        marker.scale = make("geometry_msgs/msg/Vector3", x=size, y=across, z=across)
        self._markers.append(marker)
        return marker

    def encode(self) -> bytes:
        return self._encoder.encode(make(_MARKERS, markers=self._markers))


def _colour(red: float, green: float, blue: float, alpha: float = 1.0) -> Message:
    return make("std_msgs/msg/ColorRGBA", r=red, g=green, b=blue, a=alpha)


def _lanes(scene: SceneSnapshot, name: str) -> tuple[np.ndarray, list[Light]]:
    lanes = scene.tensors[name][: scene.count(name)]
    return lanes, [Light(index) for index in lanes[:, 0, LIGHT_COLUMN : LIGHT_COLUMN + len(Light)].argmax(axis=1)]


def _draw_lanes(name: str, colour: _Colour, drawing: _Drawing) -> None:
    lanes, lights = _lanes(drawing.scene, name)
    centres, spheres = drawing.in_map(lanes[..., :2]), drawing.in_map(lanes[..., :2], 2 * _LIFT)
    lefts, rights = (drawing.in_map(lanes[..., :2] + lanes[..., column : column + 2]) for column in (4, 6))
    for slot, light in enumerate(lights):
        drawing.add("sphere", slot, _SPHERE_LIST, spheres[slot], _SPHERES[slot % 2], 0.5)
        drawing.add("lane", slot, _LINE_STRIP, centres[slot], _LIGHTS.get(light, colour), 0.3)
        drawing.add("lane_lb", slot, _LINE_STRIP, lefts[slot], _BOUND, 0.3)
        drawing.add("lane_rb", slot, _LINE_STRIP, rights[slot], _BOUND, 0.3)


def _draw_line_strings(drawing: _Drawing) -> None:
    lines = drawing.scene.tensors["line_strings"][: drawing.scene.count("line_strings")]
    for slot, (kind, points) in enumerate(
        zip(lines[:, 0, 2:].argmax(axis=1), drawing.in_map(lines[..., :2]), strict=True)
    ):
        space, colour = _LINE_STRINGS[kind]
        drawing.add(space, slot, _LINE_STRIP, points, colour, 0.2)


def _draw_lights(drawing: _Drawing) -> None:
    """A ball over the start of each lane that has a light, in the colour that the model is told."""
    lanes, lights = _lanes(drawing.scene, "lanes")
    starts = drawing.in_map(lanes[:, 2, :2], lift=2.0)  # a little way in, where turning lanes have parted
    for light, colour in {**_LIGHTS, Light.UNKNOWN: _UNKNOWN_LIGHT}.items():
        if slots := [slot for slot, shown in enumerate(lights) if shown == light]:
            drawing.add(f"light_{light.name.lower()}", 0, _SPHERE_LIST, starts[slots], colour, 1.5)


def _draw_plan(result: PlanResult, drawing: _Drawing) -> None:
    lift = np.array([0, 0, 4 * _LIFT])
    _, length, width = result.scene.tensors["ego_shape"]
    drawing.add("ego", 0, _LINE_LIST, drawing.in_map(_BOX * (length, width) + (result.scene.centre, 0)), _EGO, 0.15)
    first, *others = result.trajectories
    stops = np.linspace(0, _FULL_SPEED, len(_SPEED_COLOURS))
    colours = np.column_stack([np.interp(first.speeds, stops, channel) for channel in _SPEED_COLOURS.T])
    plan = drawing.add("plan", 0, _LINE_STRIP, first.poses[:, :3] + lift, _EGO, 0.8)
    plan.colors = [_colour(*colour) for colour in colours.tolist()]
    for index, other in enumerate(others, start=1):
        drawing.add("candidate", index, _LINE_STRIP, other.poses[:, :3] + lift, _CANDIDATE, 0.25)


def _draw_neighbors(result: PlanResult, drawing: _Drawing) -> None:
    now = result.scene.tensors["neighbor_agents_past"][: len(result.neighbors), -1]
    x, y, cos, sin, _, _, width, length = now[:, :8].T[..., None]
    along, across = _BOX[:, 0] * length, _BOX[:, 1] * width
    boxes = drawing.in_map(np.stack([x + cos * along - sin * across, y + sin * along + cos * across], axis=-1))
    paths = drawing.in_map(result.plans[0].prediction[1 : 1 + len(now), :, :2])
    for slot, kind in enumerate(now[:, 8:].argmax(axis=1)):
        drawing.add("neighbor", slot, _LINE_LIST, boxes[slot], _NEIGHBORS[kind], 0.15)
        drawing.add("prediction", slot, _LINE_STRIP, paths[slot], _NEIGHBORS[kind], 0.15)


def _draw_denoising(result: PlanResult, drawing: _Drawing) -> None:
    """From faint violet for the first step to white for the last."""
    steps = drawing.in_map(result.plans[0].denoising_steps[..., :2], 3 * _LIFT)
    for index, share in enumerate(np.linspace(0, 1, len(steps)).tolist()):
        drawing.add("denoising", index, _LINE_STRIP, steps[index], (0.5 + share / 2, share, 1.0, 0.3 + share / 2), 0.08)
