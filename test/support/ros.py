"""Real nodes in child processes, over DDS on loopback. Tests ask for the fixture `ros`.

def test_it(ros):
    node = ros.run("policy", {"robot": path}, "-r", "/a:=/b")
    chunks = ros.record("/groot_policy/action_chunk", "tt_policy_nodes/msg/ActionChunk")
    ros.until(lambda: chunks, repeat=lambda: ros.send("/joint_states", joints(ros.now())))
    assert node.stop() == 0
"""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from support.paths import ROOT
from tt_policy_nodes.messages.codec import type_of
from tt_policy_nodes.messages.endpoints import Qos

PATIENCE = 120  # seconds; only a failing test waits this long


@contextmanager
def own_domain():
    """A DDS domain that no other test on this machine uses, and the descriptor of its lock."""
    for domain in range(60, 100):
        with Path(tempfile.gettempdir(), f"tt_policy_nodes_{os.getuid()}_domain_{domain}").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield domain, lock.fileno()
            return
    raise RuntimeError("every test domain is taken")


class Child:
    def __init__(self, command, folder, environment, log, lock):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[lock],  # if a killed test run leaves this child behind, its domain stays taken
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def node(self, name):
        """The process of one node of `run both`."""
        (found,) = [each for each in psutil.Process(self.process.pid).children() if each.name() == name[:15]]
        return found

    def wait(self):
        return self.process.wait(PATIENCE)

    def stop(self, number=signal.SIGINT):
        """Signal the whole process group, as a terminal does, and give the exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)
        return self.wait()


class Ros:
    def __init__(self, peer, domain, lock, folder):
        self.peer = peer  # a Host; `peer.node` is the rclpy node
        self.folder = folder
        self.children = []
        self.environment = {
            **os.environ,
            "ROS_DOMAIN_ID": str(domain),
            "ROS_HOME": str(folder),
            "ROS_LOG_DIR": str(folder / "log"),
            "TMPDIR": str(folder),  # so that no device server of the user's, or of another test, is found
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "test"), os.environ.get("PYTHONPATH")])),
        }
        self.environment.pop("FASTRTPS_DEFAULT_PROFILES_FILE", None)  # the peer's; a node must find its own
        self._lock, self._publishers = lock, {}

    def start(self, *command, **environment):
        log = self.folder / f"child{len(self.children)}.log"
        self.children.append(Child(command, self.folder, {**self.environment, **environment}, log, self._lock))
        return self.children[-1]

    def run(self, nodes, parameters=None, *ros_arguments, **environment):
        """`tt-policy run`, with `parameters` for every node."""
        arguments = ["--params-file", self.parameter_file({"/**": parameters})] if parameters else []
        command = [sys.executable, "-m", "tt_policy_nodes", "run", nodes, "--ros-args", *arguments, *ros_arguments]
        return self.start(*command, **environment)

    def servers(self):
        """The processes of the device servers that nodes have started."""
        found = psutil.process_iter(["cmdline"])
        return [each for each in found if f'["{self.folder}/' in "".join(each.info["cmdline"] or [])[-4096:]]

    def parameter_file(self, sections):
        return write_parameters(self.folder / f"parameters{len(list(self.folder.glob('parameters*')))}.yaml", sections)

    def now(self):
        return self.peer.now()

    def send(self, topic, message, qos=None):
        """The first call for a topic creates its publisher, so repeat a volatile message until it has an effect."""
        if topic not in self._publishers:
            self._publishers[topic] = self.peer.publisher(topic, type_of(message), qos or Qos())
        self._publishers[topic].publish(message)

    def record(self, topic, type_name, qos=None):
        """A list that grows during `until`."""
        messages = []
        self.peer.subscribe(topic, type_name, qos or Qos(depth=100), messages.append)
        return messages

    def until(self, condition, repeat=None, period=0.05):
        """Wait for `condition`, calling `repeat` every `period` seconds. Fails if a child ends meanwhile."""
        deadline, due = time.monotonic() + PATIENCE, 0.0
        running = [child for child in self.children if child.process.poll() is None]
        while not condition():
            if running and any(child.process.poll() is not None for child in running):
                running, deadline = [], time.monotonic() + 2  # its last messages may still be queued
            assert time.monotonic() < deadline, "\n".join(["gave up", *(child.output for child in self.children)])
            if repeat and time.monotonic() >= due:
                due = time.monotonic() + period
                repeat()
            self.peer.spin_once(period)
            assert self.peer.failure is None, self.peer.failure

    def request(self, service_type, name, request):
        client = self.peer.node.create_client(service_type, name)
        self.until(client.service_is_ready)
        future = client.call_async(request)
        self.until(future.done)
        return future.result()

    def call(self, service, value):
        """Call a SetBool service, and give (success, message)."""
        from std_srvs.srv import SetBool

        response = self.request(SetBool, service, SetBool.Request(data=value))
        return response.success, response.message

    def set_parameter(self, node, name, value):
        """Give (successful, reason). `node` is a full name."""
        from rcl_interfaces.srv import SetParameters
        from rclpy.parameter import Parameter

        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        (result,) = self.request(SetParameters, f"{node}/set_parameters", request).results
        return result.successful, result.reason


def write_parameters(path, sections):
    """A ROS parameter file from {node name: {parameter: value}}."""
    content = {
        node: {
            "ros__parameters": {key: str(value) if isinstance(value, Path) else value for key, value in values.items()}
        }
        for node, values in sections.items()
    }
    path.write_text(yaml.safe_dump(content))
    return path


@contextmanager
def running_ros(folder, ros_arguments=()):
    from tt_policy_nodes.ros.peer import joined

    folder.mkdir()
    with own_domain() as (domain, lock), joined("test", ros_arguments, domain) as peer:
        ros = Ros(peer, domain, lock, folder)
        try:
            yield ros
        finally:
            for child in ros.children:
                try:
                    child.stop()
                except subprocess.TimeoutExpired:
                    child.stop(signal.SIGKILL)
            for server in ros.servers():
                with suppress(psutil.NoSuchProcess):
                    server.kill()
