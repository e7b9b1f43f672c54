"""Runs both nodes over DDS for a long time, and fails on a lost tick or on memory that grows by over 5 %.

The arm and the car never stop, and the nodes run at their default rates. In place of a card, torch runs the demo's toy
models on one camera and with two solver steps, which is no quicker than the real ones are modelled to be there. A hold
fails the run too. It stays on loopback.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support import plant
from support.host import values_of
from support.ros import running_ros
from support.user_files import write_files
from tt_policy_nodes.demo.loopback import keep_on_loopback
from tt_policy_nodes.demo.world import MODELS
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.planner.parameters import STEPS

WARM_UP = 60  # seconds, in which histories and the allocator's pools fill
PLAN_PERIOD = 0.1
SAMPLE = 15  # plans at each end, whose median leaves out how late a single one was


def missing_plans(arrivals: list[float], end: float) -> int:
    """Each missing plan puts all later ones a period behind. The node's own count misses a timer that never fired."""
    behind = np.array(arrivals) / PLAN_PERIOD - np.arange(len(arrivals))
    overdue = max(int((end - arrivals[-1]) / PLAN_PERIOD) - 1, 0)
    return round(np.median(behind[-SAMPLE:]) - np.median(behind[:SAMPLE])) + overdue


def settings(robot: Path, heavy: bool) -> dict[str, dict[str, object]]:
    """What differs from the tests' parameter file, which names their untrained models."""
    policy = {"robot": robot, "join": "rtc"}
    if heavy:
        plant.write_robot(robot, max_age=0.5)
        return {plant.POLICY: policy}
    plant.write_robot(robot, max_age=0.5, cameras={"front": {"topic": "front/image_raw", "size": list(plant.SIZE)}})
    return {
        plant.POLICY: {**policy, "checkpoint": MODELS / "arm", "check_state_range": False},
        plant.PLANNER: {"model.base_model_directory": MODELS / "car", STEPS: 2},
    }


def soak(folder: Path, seconds: float, apart: bool, heavy: bool) -> bool:
    with running_ros(folder / "ros") as ros:
        plans: list[float] = []
        commands: list[float] = []
        figures: dict[str, str] = {}

        def note(array: Message) -> None:
            figures.update(values_of(array.status[0]))

        deep, subscribe = Qos(depth=1000), ros.peer.subscribe
        subscribe(
            f"{plant.PLANNER}/output/trajectory",
            autoware.TRAJECTORY,
            deep,
            lambda _: plans.append(time.monotonic()),
            True,
        )
        subscribe(plant.BASE, "geometry_msgs/msg/Twist", deep, lambda _: commands.append(time.monotonic()), True)
        subscribe(DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, deep, note)
        ros.start(sys.executable, "-m", "support.plant")
        own = ros.parameter_file(settings(folder / "own.yaml", heavy))
        files = ("--params-file", write_files(folder, "torch"), "--params-file", own)
        children = [
            ros.run(nodes, None, *plant.IN_NAMESPACE, *files, OMP_NUM_THREADS="1")
            for nodes in (("policy", "planner") if apart else ("both",))
        ]

        def megabytes() -> float:
            return sum(process.memory_info().rss for process in processes) / 1e6

        def cpu_seconds() -> np.ndarray:
            return np.array([process.cpu_times().user + process.cpu_times().system for process in processes])

        ros.until(lambda: plans and commands)
        parents = [psutil.Process(child.process.pid) for child in children]
        processes = [process for parent in parents for process in (parent, *parent.children(recursive=True))]
        names = ["device server" if process in ros.servers() else process.name() for process in processes]
        ros.peer.spin_until(lambda: False, WARM_UP)

        memory, before, used = [megabytes()], dict(figures), cpu_seconds()
        del plans[:-1], commands[:-1]
        for _ in range(20):
            ros.peer.spin_until(lambda: False, seconds / 20)
            memory.append(megabytes())
        end, used = time.monotonic(), cpu_seconds() - used
        statuses = [child.stop() for child in children]

    chunks, holds, skipped = (int(figures[name]) - int(before[name]) for name in ("chunks", "holds", "skipped_ticks"))
    lost = max(missing_plans(plans, end), skipped)
    growth = max(memory) / memory[0] - 1
    for name, times in (("plans", plans), ("commands", commands)):
        print(f"{len(times) - 1} {name}, at most {1e3 * np.diff([*times, end]).max():.0f} ms apart")
    print(f"{lost} planning ticks lost; {chunks} chunks and {holds} holds")
    print(f"memory from {memory[0]:.0f} to at most {max(memory):.0f} MB: {growth:+.1%}; exit status {statuses}")
    shares = zip(names, used / (end - plans[0]), strict=True)
    print("share of a core:", ", ".join(f"{name} {share:.0%}" for name, share in shares))
    return not lost and not holds and growth <= 0.05 and not any(statuses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--apart", action="store_true", help="start each node by a command of its own")
    parser.add_argument("--heavy", action="store_true", help="larger untrained models, two cameras and ten steps")
    arguments = parser.parse_args()
    keep_on_loopback()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not soak(Path(temporary), 60 * arguments.minutes, arguments.apart, arguments.heavy))
