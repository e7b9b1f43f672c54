"""The demo: both nodes in a process of their own, fed over DDS from this one."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tt_policy_nodes.demo.arm import SimulatedArm
from tt_policy_nodes.demo.car import SimulatedCar
from tt_policy_nodes.demo.files import CAMERA_SIZE, NAMESPACE, write_files
from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import Message, nanoseconds
from tt_policy_nodes.nodes.host import Publisher, Qos
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK
from tt_policy_nodes.replay.recorder import BagWriter
from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.peer import Peer

_START_PATIENCE = 1800  # seconds; a card compiles its kernels the first time
_OUTPUT_PATIENCE = 120
_ENOUGH = 3  # outputs of each node


def run_demo(folder: Path, backend: str, seconds: float, record: bool) -> None:
    _say("The checkpoints are small and untrained, so the numbers mean nothing. The nodes and ROS 2 are real.")
    parameters = write_files(folder, backend)
    domain = _keep_on_loopback(folder)
    _say(f"Starting both nodes in one process, on loopback, with ROS_DOMAIN_ID={domain}.")
    in_namespace = ["--ros-args", "-r", f"__ns:={NAMESPACE}"]
    with ExitStack() as cleanup:
        nodes = cleanup.enter_context(_child(["run", "both", *in_namespace, "--params-file", str(parameters)]))
        peer = _RecordingPeer(cleanup.enter_context(ros_context(in_namespace)), "simulator")
        cleanup.callback(peer.close)
        peer.bag = cleanup.enter_context(closing(BagWriter(folder / "bag"))) if record else None

        def wait(condition: Callable[[], object], patience: float, what: str) -> None:
            in_time = peer.spin_until(lambda: nodes.poll() is not None or condition(), patience)
            if nodes.poll() is not None or not in_time:
                raise PolicyNodesError(f"The demo gave up waiting for {what}. The nodes' log above says why.")

        statuses: list[Message] = []
        peer.subscribe("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray", Qos(), statuses.append)
        wait(lambda: statuses, _START_PATIENCE, "the nodes to start")
        arm, printer = SimulatedArm(peer, CAMERA_SIZE), _Printer(peer)
        SimulatedCar(peer)
        at_rest, end = arm.positions.copy(), time.monotonic() + seconds
        wait(
            lambda: min(printer.chunks, printer.plans) >= _ENOUGH and arm.trajectories and time.monotonic() > end,
            seconds + _OUTPUT_PATIENCE,
            "chunks, commands and trajectories",
        )
    if nodes.returncode:
        raise PolicyNodesError(f"The nodes ended with status {nodes.returncode}.")
    _say(
        f"Done: {printer.chunks} action chunks and {printer.plans} trajectories. The arm followed "
        f"{arm.trajectories} joint trajectories and moved by up to {np.abs(arm.positions - at_rest)[:5].max():.2f} rad."
    )


class _RecordingPeer(Peer):
    bag: BagWriter | None = None

    def publisher(self, topic: str, type_name: str, qos: Qos) -> Publisher:
        live = super().publisher(topic, type_name, qos)

        def send(data: bytes) -> None:
            live.send(data)
            if self.bag:
                self.bag.write(live, self.now(), data)

        return replace(live, send=send)


class _Printer:
    def __init__(self, peer: Peer) -> None:
        self.chunks = self.plans = 0
        peer.subscribe("groot_policy/action_chunk", ACTION_CHUNK, Qos(depth=10), self._chunk)
        peer.subscribe("diffusion_planner_node/output/trajectory", autoware.TRAJECTORY, Qos(depth=10), self._plan)

    def _chunk(self, chunk: Message) -> None:
        self.chunks += 1
        arm = chunk.groups[0]
        first = " ".join(f"{value:+.2f}" for value in arm.values[: len(arm.names)])
        _say(
            f"policy   ActionChunk {chunk.sequence}: {len(arm.values) // len(arm.names)} rows in "
            f"{nanoseconds(chunk.inference_time) / 1e6:.0f} ms, {arm.name} starts at [{first}] rad"
        )

    def _plan(self, trajectory: Message) -> None:
        self.plans += 1
        if self.plans <= _ENOUGH or self.plans % 10 == 0:
            first, last = (trajectory.points[index].pose.position for index in (0, -1))
            _say(
                f"planner  Trajectory {self.plans}: {len(trajectory.points)} points, "
                f"from ({first.x:.1f}, {first.y:.1f}) to {math.hypot(last.x - first.x, last.y - first.y):.1f} m away"
            )


def _keep_on_loopback(folder: Path) -> int:
    """Gives the DDS domain, which is not the one that the shell is set to."""
    domain = 20 + os.getpid() % 38
    domain += os.environ.get("ROS_DOMAIN_ID") == str(domain)
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTRTPS_DEFAULT_PROFILES_FILE", "CYCLONEDDS_URI"):
        os.environ.pop(name, None)
    os.environ.update(
        ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_LOG_DIR=str(folder / "log")
    )
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    return domain


@contextmanager
def _child(arguments: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the child is stopped then too
    with subprocess.Popen([sys.executable, "-m", "tt_policy_nodes", *arguments], stdin=subprocess.DEVNULL) as child:
        try:
            yield child
        finally:
            child.terminate()
            child.wait()


def _say(text: str) -> None:
    print(text, flush=True)
