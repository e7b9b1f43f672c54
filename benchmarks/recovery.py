"""Kills each node of `tt-policy run both`, then kills and stops their device server, and times what follows.

The models and rates are those of soak.py, on one shared server as with a card. It stays on loopback.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from soak import PLAN_PERIOD, missing_plans, settings

from support import plant
from support.controller import is_hold
from support.ros import running_ros
from support.user_files import write_files
from tt_policy_nodes.demo.loopback import keep_on_loopback
from tt_policy_nodes.device.session import server_status
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos

WATCHED = 8  # seconds after each fault


def main(folder: Path, kills: int) -> bool:
    with running_ros(folder / "ros") as ros:

        def arrivals(topic: str, type_name: str) -> list[float]:
            times: list[float] = []
            ros.peer.subscribe(topic, type_name, Qos(depth=1000), lambda _: times.append(time.monotonic()), True)
            return times

        def watch(fault) -> float:
            ros.peer.spin_until(lambda: False, 3)
            for times in (plans, chunks, commands):
                del times[:-1]
            fault()
            began = time.monotonic()
            ros.peer.spin_until(lambda: False, WATCHED)
            return began

        def back_after(times: list[float], began: float) -> float:
            return next((moment - began for moment in times if moment > began + 2 * PLAN_PERIOD), np.inf)

        plans = arrivals(f"{plant.PLANNER}/output/trajectory", autoware.TRAJECTORY)
        chunks = arrivals(f"{plant.POLICY}/action_chunk", "tt_policy_nodes/msg/ActionChunk")
        commands, arm = arrivals(plant.BASE, "geometry_msgs/msg/Twist"), []
        ros.peer.subscribe(
            plant.ARM, "trajectory_msgs/msg/JointTrajectory", Qos(depth=1000), lambda it: arm.append((ros.now(), it))
        )
        ros.start(sys.executable, "-m", "support.plant")
        own, socket = settings(folder / "own.yaml", heavy=False), folder / "device.sock"
        own[plant.POLICY]["device_socket"] = socket
        files = ("--params-file", write_files(folder, "torch"), "--params-file", ros.parameter_file(own))
        nodes = ros.run("both", None, *plant.IN_NAMESPACE, *files, OMP_NUM_THREADS="1")
        ros.until(lambda: plans and commands)

        is_sound = True
        for _ in range(kills):
            ros.until(lambda: ros.call(f"{plant.POLICY}/enable", True)[0])
            first = len(arm)
            back = back_after(plans, watch(nodes.node("diffusion_planner_node").kill))
            holds, gap = sum(is_hold(it) for _, it in arm[first:]), 1e3 * np.diff(commands).max()
            print(f"planner killed: plans after {back:.2f} s; {holds} holds, commands at most {gap:.0f} ms apart")
            is_sound &= back <= 5 and not holds

            back = back_after(chunks, watch(nodes.node("groot_policy").kill))
            lost, loads = missing_plans(plans, time.monotonic()), server_status(socket)["loads"]
            print(f"policy killed: chunks after {back:.2f} s; {lost} planning ticks lost; {loads} loads in all")
            is_sound &= back <= 5 and not lost and loads == 2

        for name in ("kill", "suspend"):
            ros.until(lambda: ros.call(f"{plant.POLICY}/enable", True)[0])
            server = psutil.Process(server_status(socket)["process"])
            began = watch(getattr(server, name))
            last = max(index for index, (_, it) in enumerate(arm) if not is_hold(it))
            end = nanoseconds(arm[last][1].header.stamp) + nanoseconds(arm[last][1].points[-1].time_from_start)
            held = arm[last + 1][0]
            after, late = (held - ros.now()) / SECOND + time.monotonic() - began, (held - end) / SECOND
            print(f"server, {name}: the hold after {after:.2f} s, at {late:+.3f} s from the end of the last chunk")
            is_sound &= late < 0.05
            if name == "suspend":
                server.kill()
                began = time.monotonic()
            ros.until(lambda: chunks[-1] > began + 1)  # noqa: B023
            ros.peer.spin_until(lambda: False, 2)
            is_still = all(is_hold(it) for _, it in arm[last + 1 :])
            print(f"  a new server gives chunks after {back_after(chunks, began):.1f} s; still waiting: {is_still}")
            is_sound &= is_still
        return is_sound and nodes.stop() == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1, help="of each node, at 22 s for the pair")
    kills = parser.parse_args().kills
    keep_on_loopback()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary), kills))
