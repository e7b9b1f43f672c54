"""`run both` over DDS, while the nodes, the device, its server, the publishers and the user misbehave."""

import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from support import autoware as aw
from support import plant
from support.controller import is_hold
from support.host import values_of
from tt_policy_nodes.bench.timing import anonymous_bytes
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.device.session import server_status
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import make, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import IMAGE
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE, Level

POLICY, PLANNER = "groot_policy: policy", "diffusion_planner_node: inference_status"
SOCKET = "device.sock"
FAILURES = ("groot_policy: failure", "diffusion_planner_node: failure")


class Bench:
    def __init__(self, ros, files):
        self.ros, self._files = ros, files
        self.arm = ros.record(plant.ARM, "trajectory_msgs/msg/JointTrajectory")
        self.base = ros.record(plant.BASE, "geometry_msgs/msg/Twist")
        self.chunks = ros.record(f"{plant.POLICY}/action_chunk", "tt_policy_nodes/msg/ActionChunk")
        self.plans = []
        ros.peer.subscribe(f"{plant.PLANNER}/output/trajectory", autoware.TRAJECTORY, Qos(), self.plans.append, True)
        self.diagnostics = ros.record("/diagnostics", DIAGNOSTICS_TYPE)

    def start_plant(self, speed_up=1):
        return self.ros.start(sys.executable, "-m", "support.plant", speed_up)

    def start_nodes(self, device_socket=SOCKET, **settings):
        """With a socket they share one server, as on a card."""
        settings["device_socket"] = device_socket and self.ros.folder / device_socket
        robot = plant.write_robot(self.ros.folder / "robot.yaml", max_age=1.5)
        sections = {
            plant.POLICY: {"robot": robot, "command_rate": 20.0, **settings},
            plant.PLANNER: {"planning_frequency_hz": 2.0, "odometry_timeout_seconds": 1.5},
        }
        files = ("--params-file", self._files / "parameters.yaml", "--params-file", self.ros.parameter_file(sections))
        command = (sys.executable, "-m", "support.faulty", "run", "both", "--ros-args", *plant.IN_NAMESPACE, *files)
        return self.ros.start(*command, OMP_NUM_THREADS="1")

    def switch(self, fault, on=True):
        path = self.ros.folder / fault
        path.touch() if on else path.unlink(missing_ok=True)

    def status(self, name, words="", repeat=None):
        """The next one of that name whose text or values have these words."""

        def found():
            statuses = [array.status[0] for array in self.diagnostics]
            return [it for it in statuses if it.name == name and words in f"{it.message} {values_of(it)}"]

        self.ros.until(found, repeat)
        status = found()[-1]
        self.diagnostics[:] = [array for array in self.diagnostics if array.status[0].name != name]
        return status

    def server(self):
        return server_status(self.ros.folder / SOCKET, timeout=60)

    def until_moving(self):
        seen = len(self.base)
        self.ros.until(lambda: any(twist.linear.x for twist in self.base[seen:]))

    def until_planning(self):
        self.plans.clear()
        self.ros.until(lambda: len(self.plans) >= 2)

    def until_still(self):
        self.ros.until(lambda: self.base[-1].linear.x == 0)


@pytest.fixture
def bench(ros, demo_files):
    return Bench(ros, demo_files)


def test_a_failed_device_stops_the_robot_and_the_respawned_policy_waits_to_be_enabled(ros, bench):
    def respawn():
        bench.diagnostics.clear()
        commands, nodes = len(bench.arm), bench.start_nodes(device_timeout=3.0)
        assert bench.status(POLICY, "autostart is ignored").level == Level.ERROR
        bench.chunks.clear()
        ros.until(lambda: len(bench.chunks) >= 3)
        assert all(map(is_hold, bench.arm[commands:])) and bench.base[-1].linear.x == 0
        return nodes

    def assert_ends(nodes, cause):
        for name in FAILURES:
            assert bench.status(name, cause).level == Level.ERROR
        bench.until_still()
        assert nodes.wait() == 2
        assert cause in nodes.output.splitlines()[-1] and "Traceback" not in nodes.output

    bench.start_plant()
    nodes = bench.start_nodes()
    bench.until_moving()
    bench.switch("raise")
    assert_ends(nodes, "the card fell off the bus")
    # The node that relays the server's log may end first. After a fault that log stays.
    ros.until(lambda: "Device closed" in (ros.folder / "device.sock.log").read_text())
    bench.switch("raise", False)

    nodes = respawn()
    assert ros.call(f"{plant.POLICY}/enable", True)[0]
    bench.until_moving()
    bench.switch("hang")
    assert_ends(nodes, "did not return within 3 s")
    bench.switch("hang", False)
    assert not ros.servers()


def test_a_killed_node_returns_to_its_model_while_the_other_goes_on(ros, bench):
    bench.start_plant()
    nodes = bench.start_nodes()
    bench.until_moving()
    bench.until_planning()
    server = bench.server()
    assert sorted(client["models"] for client in server["clients"]) == [["groot"], ["planner"]]
    for name in ("groot_policy", "diffusion_planner_node"):
        assert "libtorch" not in "".join(part.path for part in nodes.node(name).memory_maps())

    policy, holds = nodes.node("groot_policy"), values_of(bench.status(POLICY))["holds"]
    killed = nodes.node("diffusion_planner_node")
    segments = [Path(it.path) for it in killed.open_files() if re.search(r"/fastrtps_[0-9a-f]+_el$", it.path)]
    killed.kill()
    ros.until(lambda: nodes.output.count("Ready on") == 3)
    assert segments and not any(path.exists() for path in segments)
    bench.until_planning()
    bench.diagnostics.clear()
    assert policy.is_running() and values_of(bench.status(POLICY))["holds"] == holds

    planner = nodes.node("diffusion_planner_node")
    for count, number in enumerate((signal.SIGKILL, signal.SIGTERM), 4):  # an orderly end must not rearm autostart
        nodes.node("groot_policy").send_signal(number)
        ros.until(lambda: nodes.output.count("Ready on") == count)  # noqa: B023
        bench.diagnostics.clear()
        bench.status(POLICY, "autostart is ignored")
    ros.until(lambda: ros.call(f"{plant.POLICY}/enable", True)[0])  # refused until the new process has every input
    bench.until_moving()
    assert planner.is_running()
    assert (bench.server()["process"], bench.server()["loads"]) == (server["process"], 2)

    assert nodes.stop() == 0
    assert not ros.servers()


def test_without_its_server_the_robot_holds_and_then_waits_to_be_enabled(ros, bench):
    def assert_waits_with_a_new_server(old):
        bench.until_still()
        ros.until(lambda: is_hold(bench.arm[-1]))
        commands = len(bench.arm)
        bench.diagnostics.clear()
        bench.status(POLICY, "device server")
        bench.switch("freeze", False)
        bench.until_planning()
        bench.chunks.clear()
        ros.until(lambda: len(bench.chunks) >= 3)
        assert all(map(is_hold, bench.arm[commands:])) and bench.base[-1].linear.x == 0
        assert bench.server()["process"] != old
        assert ros.call(f"{plant.POLICY}/enable", True)[0]
        bench.until_moving()

    bench.start_plant()
    nodes = bench.start_nodes(device_timeout=3.0, join="rtc")
    bench.until_moving()
    server = psutil.Process(bench.server()["process"])

    server.suspend()
    bench.until_still()
    ros.until(lambda: is_hold(bench.arm[-1]))
    server.kill()
    assert_waits_with_a_new_server(server.pid)

    old = bench.server()["process"]
    bench.switch("freeze")
    ros.until(lambda: "before_call" in nodes.output)  # the server's watchdog says where it hung
    assert_waits_with_a_new_server(old)
    assert nodes.stop() == 0


def test_the_nodes_outlive_their_publishers_a_flood_and_each_others_faults(ros, bench):
    publishers, nodes = bench.start_plant(), bench.start_nodes(device_socket="")
    bench.until_moving()
    ros.until(lambda: len(bench.plans) >= 20 and len(bench.chunks) >= 5)  # memory settles over the first calls

    publishers.stop(signal.SIGKILL)
    bench.diagnostics.clear()
    assert values_of(bench.status(POLICY, "is stale"))["state"] == "holding"
    bench.status(PLANNER, "too old")
    bench.until_still()

    processes = [*psutil.Process(nodes.process.pid).children(recursive=True)]
    assert len(ros.servers()) == 2  # on a CPU, one for each node
    memory = sum(anonymous_bytes(process.pid) for process in processes)
    publishers = bench.start_plant(speed_up=10)
    received = f"received.{NAMESPACE}/front/image_raw"
    before = int(values_of(bench.status(POLICY))[received])
    while int(values_of(bench.status(POLICY))[received]) < before + 600:
        pass
    bench.until_moving()
    bench.until_planning()
    assert sum(anonymous_bytes(process.pid) for process in processes) < 1.1 * memory
    publishers.stop(signal.SIGKILL)

    publishers, returned = bench.start_plant(), ros.now()
    ros.until(lambda: nanoseconds(bench.chunks[-1].header.stamp) > returned)
    bench.until_moving()

    def spoil_the_route():
        ros.send(f"{plant.PLANNER}/input/route", aw.route([1], [float("nan")] * 7), Qos(transient_local=True))

    ros.send(f"{NAMESPACE}/front/image_raw", make(IMAGE))
    bench.status(POLICY, "front/image_raw': '1", lambda: ros.send(f"{NAMESPACE}/front/image_raw", make(IMAGE)))
    bench.until_planning()
    bench.status(PLANNER, "invalid values", spoil_the_route)
    bench.until_moving()

    bench.switch("bug")
    assert bench.status(FAILURES[1], "unforeseen").level == Level.ERROR
    bench.switch("bug", False)
    bench.until_moving()
    ros.until(lambda: nodes.output.count("Ready on") >= 3)
    assert nodes.output.count("Reading the planner") == 1
    assert nodes.stop() == 0
    bench.until_still()
    assert not ros.servers()


@pytest.mark.parametrize(
    ("step", "signals"),
    [("load", [signal.SIGINT] * 2), ("capture", [signal.SIGTERM]), ("inference", [signal.SIGINT, signal.SIGTERM])],
)
def test_signals_release_the_device_at_any_step(ros, bench, step, signals):
    if step == "inference":
        bench.start_plant()
    bench.switch(step)
    nodes = bench.start_nodes()
    ros.until(lambda: f"In {step}" in nodes.output)
    for number in signals:
        nodes.process.send_signal(number)
    assert nodes.wait() == 0, nodes.output
    assert "Device closed" in nodes.output and "Traceback" not in nodes.output
    assert not list(ros.folder.glob("tt_policy_nodes/*.running"))  # so autostart acts at the next start
