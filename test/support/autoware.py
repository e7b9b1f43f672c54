"""Autoware's input messages, a small map, and the planner node on a clock that the test moves."""

import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import yaml

from support.host import Device, World, values_of
from support.paths import oracle, shared
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import header, make, stamp
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.planner import Plan
from tt_policy_nodes.planner.checkpoint.config import read_config

NODE = "/diffusion_planner_node"
ARGUMENTS = oracle("planner/diffusion_planner.param.json")


def at(x, y, yaw=0.0, z=0.0):
    return [x, y, z, 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)]


def pose(values):
    position, turn = dict(zip("xyz", values[:3], strict=True)), dict(zip("xyzw", values[3:], strict=True))
    return {"position": position, "orientation": turn}


def pose_values(message):
    position, turn = message.position, message.orientation
    return [position.x, position.y, position.z, turn.x, turn.y, turn.z, turn.w]


def _twist(velocity, yaw_rate):
    return {"twist": {"linear": {"x": velocity[0], "y": velocity[1]}, "angular": {"z": yaw_rate}}}


def odometry(time, values, velocity=(5.0, 0.0), yaw_rate=0.0, frame="map"):
    motion = {"pose": {"pose": pose(values)}, "twist": _twist(velocity, yaw_rate)}
    return make("nav_msgs/msg/Odometry", header=header(time, frame), **motion)


def acceleration(time, x=0.0, y=0.0):
    accel = {"accel": {"linear": {"x": x, "y": y}}}
    return make("geometry_msgs/msg/AccelWithCovarianceStamped", header=header(time), accel=accel)


def turn_report(time, report=1):
    return make(autoware.TURN_INDICATORS_REPORT, stamp=stamp(time), report=report)


def tracked(number, values, velocity=(0.0, 0.0), labels=((1, 1.0),), size=(4.0, 2.0), shape=0):
    return {
        "object_id": {"uuid": number.to_bytes(16, "big")},
        "existence_probability": 0.5,
        "classification": [{"label": label, "probability": probability} for label, probability in labels],
        "kinematics": {"pose_with_covariance": {"pose": pose(values)}, "twist_with_covariance": _twist(velocity, 0.0)},
        "shape": {"type": shape, "dimensions": {"x": size[0], "y": size[1], "z": 1.5}},
    }


def objects(time, items=()):
    return make(autoware.TRACKED_OBJECTS, header=header(time, "map"), objects=list(items))


def lights(time, groups):
    """`groups` gives the colour, shape, status and confidence of each lamp, by the group's id."""
    names = ("color", "shape", "status", "confidence")
    groups = [
        {"traffic_light_group_id": int(key), "elements": [dict(zip(names, lamp, strict=True)) for lamp in lamps]}
        for key, lamps in groups.items()
    ]
    return make(autoware.TRAFFIC_LIGHT_GROUP_ARRAY, stamp=stamp(time), traffic_light_groups=groups)


def route(lanelets, goal):
    segments = [{"preferred_primitive": {"id": lanelet, "primitive_type": "lane"}} for lanelet in lanelets]
    return make(autoware.LANELET_ROUTE, header=header(0, "map"), goal_pose=pose(goal), segments=segments)


def map_message(data):
    return make(autoware.LANELET_MAP_BIN, data=data)


def snapshot(name):
    """One instant of real Autoware input: a function from a time to its messages, by the name of the input."""
    recorded = yaml.safe_load(shared(f"data/scenes/{name}_snapshot.yaml").read_text())
    tracks = []
    for predicted in recorded["dynamic_object"]["objects"]:
        motion = {key.removeprefix("initial_"): value for key, value in predicted["kinematics"].items()}
        del motion["predicted_paths"]
        tracks.append({**predicted, "kinematics": motion})

    def messages(time):
        now = {"header": header(time, "map")}
        return {
            "odometry": make("nav_msgs/msg/Odometry", **{**recorded["self_odometry"], **now}),
            "acceleration": make(
                "geometry_msgs/msg/AccelWithCovarianceStamped", **{**recorded["self_acceleration"], **now}
            ),
            "tracked_objects": objects(time, tracks),
            "traffic_signals": make(
                autoware.TRAFFIC_LIGHT_GROUP_ARRAY, **{**recorded["traffic_signal"], "stamp": stamp(time)}
            ),
            "turn_indicators": turn_report(time),
            "route": make(autoware.LANELET_ROUTE, **recorded["route"]),
        }

    return messages


def straight_road(lanelets=6, length=50):
    """An .osm text: lanelets 1, 2, ... along the x axis, 4 m wide, at 36 km/h. Lanelet 2 has the light 900."""
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<osm>"]
    for index in range(lanelets + 1):
        for side, y in ((100, 2), (200, -2)):
            tags = f'<tag k="local_x" v="{index * length}"/><tag k="local_y" v="{y}"/><tag k="ele" v="0"/>'
            lines.append(f'<node id="{side + index}" lat="" lon="">{tags}</node>')
    for number in range(1, lanelets + 1):
        for way, side, kind in ((300, 100, "line_thin"), (400, 200, "road_border")):
            nodes = f'<nd ref="{side + number - 1}"/><nd ref="{side + number}"/>'
            lines.append(f'<way id="{way + number}">{nodes}<tag k="type" v="{kind}"/></way>')
        light = '<member type="relation" role="regulatory_element" ref="900"/>' if number == 2 else ""
        lines.append(
            f'<relation id="{number}"><member type="way" role="left" ref="{300 + number}"/>'
            f'<member type="way" role="right" ref="{400 + number}"/>{light}'
            '<tag k="type" v="lanelet"/><tag k="subtype" v="road"/><tag k="speed_limit" v="36"/></relation>'
        )
    lines.append(
        '<relation id="900"><tag k="type" v="regulatory_element"/><tag k="subtype" v="traffic_light"/></relation>'
    )
    return "\n".join([*lines, "</osm>"])


def lanes_in_a_row(road, most=12):
    """The longest chain of lanelets found by following each from its end to one that starts there."""
    lanes = [lane for lane in road.lanelets if lane.attributes["subtype"] == "road"]
    starting = {(*lane.left.points[0], *lane.right.points[0]): lane for lane in lanes}

    def chain(lane):
        found = []
        while lane and lane not in found and len(found) < most:
            found.append(lane)
            lane = starting.get((*lane.left.points[-1], *lane.right.points[-1]))
        return found

    return max(map(chain, lanes), key=len)


def start_of(lane):
    (x, y, z), heading = (lane.left.points[0] + lane.right.points[0]) / 2, lane.left.points[1] - lane.left.points[0]
    return at(x, y, math.atan2(heading[1], heading[0]), z)


def ahead(speeds):
    """A prediction [80, 4] straight along x, at the given speed or speeds."""
    x = np.cumsum(np.broadcast_to(speeds, 80)) * 0.1
    return np.column_stack([x, np.zeros(80), np.ones(80), np.zeros(80)])


class ScriptedPlanner:
    """In place of the network, for tests of what is done with a plan. It keeps what it was asked."""

    def __init__(self):
        self.ego, self.logits, self.guided_by = ahead(5.0), [0, 0, 0, 0, 9], frozenset()
        self.loads, self.scenes, self.guidances = [], [], []
        self.error, self.on_load = None, lambda: None

    def load(self, files, device, **settings):
        if self.error:
            raise self.error
        self.on_load()
        self.loads.append({"files": files, **settings})
        self.config = read_config(files.args)
        return self

    def plan_batch(self, scene, guidance):
        if self.error:
            raise self.error
        self.scenes.append(scene)
        self.guidances.append(guidance)
        plans = []
        for entry in range(len(scene["sampled_trajectories"])):
            prediction = np.empty((self.config.agent_num + 1, 80, 4), np.float32)
            prediction[0] = self.ego + np.array([0, entry, 0, 0])
            prediction[1:] = scene["neighbor_agents_past"][:, -1:, :4]  # they stand still
            steps = np.full((self.loads[-1]["steps"] + 1, 81, 4), entry, np.float32)
            plans.append(Plan(prediction, np.array(self.logits, np.float32), steps, self.guided_by))
        return plans


class Drive:
    """The node on `straight_road`, with a scripted planner unless a `device` is given. None unsets a parameter."""

    def __init__(self, folder, parameters=None, latency=0.0, device=None, has_values=True):
        (folder / "road.osm").write_text(straight_road())
        shutil.copyfile(ARGUMENTS, folder / "args.json")
        (folder / "latest.pth").touch()
        given = {"map_path": str(folder / "road.osm"), "model.base_model_directory": str(folder), **(parameters or {})}
        given = {name: value for name, value in given.items() if value is not None}
        self.world, self.planner = World(latency=latency), ScriptedPlanner()
        self.device = device or Device("scripted", has_values)
        self.node = self.world.add(PlannerNode, given, self.device, **({} if device else {"load": self.planner.load}))
        if device:
            device.start()
        self.pose, self.velocity, self.objects, self.report = at(10, 0), (5.0, 0.0), [], 1
        self.send("route", route(range(1, 7), at(290, 0)))

    @property
    def next_time(self):
        return self.world.time + 100_000_000

    def send(self, name, message):
        self.world.send(f"{NODE}/input/{name}", message)

    def tick(self, count=1, **replaced):
        """Send the inputs, stamped with the time of the next tick, and run it. One given as None is not sent."""
        for _ in range(count):
            time = self.next_time
            messages = {
                "odometry": odometry(time, self.pose, self.velocity),
                "acceleration": acceleration(time),
                "tracked_objects": objects(time, self.objects),
                "turn_indicators": turn_report(time, self.report),
                **replaced,
            }
            for name, message in messages.items():
                if message is not None:
                    self.send(name, message)
            self.world.advance(0.1)

    def set(self, changes):
        return self.world.host.set_parameters(changes)

    def all(self, topic):
        return self.world.messages(topic if topic.startswith("/") else f"{NODE}/{topic}")

    def last(self, topic):
        return self.all(topic)[-1]

    @property
    def plans(self):
        return len(self.all("output/trajectories"))

    @property
    def scene(self):
        return self.planner.scenes[-1]

    @property
    def status(self):
        status = self.world.statuses()[-1]
        return SimpleNamespace(level=status.level, text=status.message, name=status.name, **values_of(status))


def small_arguments(**changes):
    """The JSON of a network that runs in milliseconds."""
    depths = dict.fromkeys(("encoder_mixer_depth", "encoder_fusion_depth", "decoder_depth"), 1)
    normaliser = {"mean": [10, 0, 0, 0], "std": [20, 20, 1, 1]}
    sizes = {"hidden_dim": 64, "num_heads": 2, "state_normalizer": normaliser}
    return {**json.loads(ARGUMENTS.read_text()), **depths, **sizes, **changes}


def small_weights(arguments, seed=0):
    from tt_policy_nodes.planner.checkpoint.config import parse_config
    from tt_policy_nodes.planner.checkpoint.state_dict import tensor_shapes

    random = np.random.default_rng(seed)
    return {
        name: (random.standard_normal(shape, np.float32) / np.float32(math.sqrt(shape[-1])))
        + np.float32(len(shape) == 1 and name.endswith("weight"))
        for name, shape in tensor_shapes(parse_config(arguments)).items()
    }


def write_small_model(folder, seed=0, **changes):
    import torch

    arguments = small_arguments(**changes)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "args.json").write_text(json.dumps(arguments))
    weights = {name: torch.from_numpy(tensor) for name, tensor in small_weights(arguments, seed).items()}
    torch.save({"model": weights}, folder / "best_model.pth")
    return folder
