"""How long `tt-policy score` takes for a bag of recorded plans, from the start of its process to its report.

The drive circles a ring road that has a border on both sides and a light on every third lanelet. It has Autoware's
rates: odometry at 50 Hz, and plans, objects and signals at 10 Hz. Half of the objects drive along in the lanes beside
it or in its own, and the others stand by the road.
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support import autoware as aw
from support.bags import write_bag
from support.plain_car import ring_road
from support.recorded_drive import START, points
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, header, make
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS

RADIUS, SPEED, LIGHTS = 80.0, 8.0, (901, 904, 907, 910)


def on_ring(along, left=0.0):
    angle = along / RADIUS
    return (RADIUS - left) * math.cos(angle), (RADIUS - left) * math.sin(angle), angle + math.pi / 2


def ring_with_lights():
    text = ring_road()
    for light in LIGHTS:
        lanelet = f'<relation id="{light - 900}">'
        rule = f'<relation id="{light}"><tag k="subtype" v="traffic_light"/></relation>'
        text = text.replace(
            lanelet, f'{rule}{lanelet}<member type="relation" role="regulatory_element" ref="{light}"/>'
        )
    return text


def messages(seconds, count, candidates):
    random = np.random.default_rng(0)
    tracked = aw.objects(0, [aw.tracked(number, aw.at(0, 0), size=(4.5, 1.8)) for number in range(count)])
    for tick in range(round(seconds * 50)):
        now, stamp = tick / 50, START + tick * SECOND // 50
        yield AUTOWARE_TOPICS["~/input/odometry"], stamp, aw.odometry(stamp, aw.at(*on_ring(SPEED * now)), (SPEED, 0))
        if tick % 5 == 2:
            tracked.header = header(stamp, "map")
            for number, each in enumerate(tracked.objects):
                moving = 15 + 11 * number + (SPEED + (number % 3 - 1) / 2) * now, 3.5 * (number % 3 - 1)
                x, y, yaw = on_ring(*moving) if number % 2 else on_ring(10 * number, -6)
                pose = each.kinematics.pose_with_covariance.pose
                pose.position.x, pose.position.y = x, y
                pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
            yield AUTOWARE_TOPICS["~/input/tracked_objects"], stamp, tracked
            lamps = {light: [(1 if now % 60 < 20 else 3, 1, 2, 1.0)] for light in LIGHTS}
            yield AUTOWARE_TOPICS["~/input/traffic_signals"], stamp, aw.lights(stamp, lamps)
        if tick % 5 == 0:
            each = [
                {"header": header(stamp, "map"), "points": points(planned(now, *random.normal(0, (0.3, 0.03))), now)}
                for _ in range(candidates)
            ]
            message = make(autoware.CANDIDATE_TRAJECTORIES, candidate_trajectories=each)
            yield AUTOWARE_TOPICS["~/output/trajectories"], stamp, message


def planned(now, faster, drift):
    return lambda seconds: on_ring(SPEED * seconds + faster * (seconds - now), drift * (seconds - now))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600.0)
    parser.add_argument("--objects", type=int, default=50)
    parser.add_argument("--candidates", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keeps the bag and the report, and uses a bag that is there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.folder or Path(temporary)
        if not (folder / "bag").exists():
            write_bag(folder / "bag", messages(args.seconds, args.objects, args.candidates))
        (folder / "map.osm").write_text(ring_with_lights())
        words = [folder / "bag", "--map", folder / "map.osm", "--report", folder / "report.html"]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tt_policy_nodes", "score", *words], check=False)
        wall, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{wall:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU time")


if __name__ == "__main__":
    main()
