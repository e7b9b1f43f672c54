"""The planner node's own work in a tick: serialised messages to tensors, and the plan to serialised messages.

    python benchmarks/planner_node.py MAP.osm

It runs the real node on the map and on ten copies of it side by side, at the lanes with the most around them. The
network is a small untrained one, whose time is left out. Figures are CPU time, so other load changes them little.
"""

from __future__ import annotations

import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.untrained import write_planner
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, Message, encode, header, make, type_of
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.planner import DiffusionPlanner
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.road import RANGE, Road

TICK = SECOND // 10
WARM_UP = 31  # ticks; until the histories are full
ROUTE_LANES = 25


class World(Lockstep):
    def __init__(self, watched: tuple[str, ...]) -> None:
        super().__init__(start=1000 * SECOND)
        self.watched = watched
        self.plans = 0
        self.in_network = 0.0

    def is_wanted(self, topic: str) -> bool:
        return topic.endswith(self.watched)

    def published(self, host, publisher, data) -> None:
        self.plans += publisher.topic.endswith("/output/trajectory")

    def logged(self, host, level, text) -> None:
        pass

    def load(self, *arguments, **settings) -> DiffusionPlanner:
        planner = DiffusionPlanner.load(*arguments, **settings)
        plan_batch = planner.plan_batch

        def timed(*arguments):
            began = time.thread_time()
            plans = plan_batch(*arguments)
            self.in_network += time.thread_time() - began
            return plans

        planner.plan_batch = timed
        return planner


def write_copies(source: Path, target: Path, count: int) -> None:
    tree = ElementTree.parse(source)
    elements = [element for element in tree.getroot() if element.tag in ("node", "way", "relation")]
    xs = [float(tag.get("v")) for tag in tree.iterfind("node/tag[@k='local_x']")]
    if not xs:
        raise SystemExit("The map needs local_x and local_y to be copied.")
    for number in range(1, count):
        for element in map(copy.deepcopy, elements):
            for part in element.iter():
                for key in {"id", "ref"} & set(part.attrib):
                    part.set(key, str(int(part.get(key)) + number * 10**12))
                if part.get("k") == "local_x":
                    part.set("v", str(float(part.get("v")) + number * (max(xs) - min(xs) + 3 * RANGE)))
            tree.getroot().append(element)
    tree.write(target)


def busiest_lanes(path: Path) -> tuple[list[int], np.ndarray]:
    """The ids and starts of the lanes nearest to the one that has the most lanes in range."""
    lanes = Road(read_osm(path)).lanelets
    starts = np.array([lane.left.points[0] for lane in lanes])
    centre = max(starts, key=lambda start: (np.abs(starts - start).max(axis=1) < RANGE).sum())
    nearest = np.linalg.norm(starts - centre, axis=1).argsort()[:ROUTE_LANES]
    return [lanes[index].id for index in nearest], starts[nearest]


def pose(position: np.ndarray) -> dict:
    return {"position": dict(zip("xyz", position.tolist(), strict=True))}


def inputs(now: int, position: np.ndarray, offsets: np.ndarray) -> dict[str, Message]:
    moving = {"twist": {"linear": {"x": 5.0}}}
    objects = [
        {
            "object_id": {"uuid": number.to_bytes(16, "big")},
            "classification": [{"label": 1, "probability": 1.0}],
            "kinematics": {"pose_with_covariance": {"pose": pose(position + offset)}, "twist_with_covariance": moving},
            "shape": {"dimensions": {"x": 4.0, "y": 2.0, "z": 1.5}},
        }
        for number, offset in enumerate(offsets)
    ]
    head, late = header(now, "map"), header(now - TICK // 3, "map")
    lights = [{"traffic_light_group_id": group, "elements": [{"color": 3, "shape": 1}]} for group in range(4)]
    return {
        "odometry": make("nav_msgs/msg/Odometry", header=head, pose={"pose": pose(position)}, twist=moving),
        "acceleration": make("geometry_msgs/msg/AccelWithCovarianceStamped", header=head),
        "tracked_objects": make(autoware.TRACKED_OBJECTS, header=late, objects=objects),
        "traffic_signals": make(autoware.TRAFFIC_LIGHT_GROUP_ARRAY, stamp=head.stamp, traffic_light_groups=lights),
        "turn_indicators": make(autoware.TURN_INDICATORS_REPORT, report=1),
    }


def measure(path: Path, model: Path, watched: tuple[str, ...], args: argparse.Namespace) -> np.ndarray:
    """Milliseconds for each tick."""
    lanes, starts = busiest_lanes(args.map)
    offsets = np.random.default_rng(0).uniform(-50, 50, (args.objects, 3)) * (1, 1, 0)
    given = {"model.base_model_directory": str(model), "map_path": str(path), "object_motion_resampling.enable": True}
    given["model.multi_step_model.dpm_solver_steps"] = 2  # only to end sooner
    world, times = World(watched), []
    host = LockstepHost(world, PlannerNode.NAME, Parameters(PlannerNode.PARAMETERS, given))
    with DeviceManager("torch", threads=1) as device:
        PlannerNode(host, host.parameters, device, load=world.load)
        device.start()
        route = make(autoware.LANELET_ROUTE, segments=[{"preferred_primitive": {"id": lane}} for lane in lanes])
        world.deliver(host.resolve("~/input/route"), type_of(route), encode(route))
        for tick in range(WARM_UP + args.ticks):
            messages = inputs(world.time + TICK, starts[tick % 5], offsets)
            encoded = [
                (host.resolve(f"~/input/{name}"), type_of(each), encode(each)) for name, each in messages.items()
            ]
            world.in_network, began = 0.0, time.thread_time()
            for message in encoded:
                world.deliver(*message)
            world.run_until(world.time + TICK)
            times.append(time.thread_time() - began - world.in_network)
    if world.plans != len(times):
        raise SystemExit(f"Only {world.plans} of {len(times)} ticks gave a plan.")
    return np.array(times[WARM_UP:]) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("--objects", type=int, default=30)
    parser.add_argument("--ticks", type=int, default=60)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, large = Path(folder, "model"), Path(folder, "large.osm")
        write_planner(model)
        write_copies(args.map, large, 10)
        cases = {
            "the map": (args.map, ()),
            "ten times the map": (large, ()),
            "the map, with the route's markers": (args.map, ("route_marker",)),
            "the map, with every marker": (args.map, ("_marker",)),
        }
        print(f"{f'CPU ms a tick, {args.objects} objects':36} median    p95")
        for name, (path, watched) in cases.items():
            median, high = np.percentile(measure(path, model, watched, args), (50, 95))
            print(f"{name:36} {median:6.2f} {high:6.2f}", flush=True)


if __name__ == "__main__":
    main()
