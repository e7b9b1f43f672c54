"""What the policy node costs beside its network, and whether it receives every image.

python benchmarks/policy_node.py [work | images]

work    The node's logic on the in-memory driver, with two 640x480 cameras: from the bytes of an observation's messages
        to the bytes of the chunk and its commands. Preprocessing counts, and the time on the device does not.
images  The live node in its own process, enabled and inferring, while three 640x480 rgb8 cameras send at 30 Hz.

Both use a small untrained N1.7 checkpoint with the released models' image settings, on torch, and stay on loopback.
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import yaml

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.untrained import write_groot
from tt_policy_nodes.demo.loopback import keep_on_loopback
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.messages.codec import SECOND, encode, header, make, type_of
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import IMAGE, from_rgb
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy import PolicyNode

ARM = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
FRAME_NUMBERS = itertools.count()
PIXELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), (640, 480))
FPS = 30


def write_setup(folder, cameras):
    write_groot(folder / "checkpoint")
    processor = folder / "checkpoint/processor_config.json"
    settings = json.loads(processor.read_text())
    settings["processor_kwargs"]["modality_configs"]["new_embodiment"]["video"]["modality_keys"] = cameras
    processor.write_text(json.dumps(settings))
    robot = {
        "embodiment": "new_embodiment",
        "fps": FPS,
        "cameras": {key: {"topic": f"/{key}", "size": [640, 480]} for key in cameras},
        "state": {
            "single_arm": {"topic": "/joint_states", "joints": ARM, "unit": "degrees"},
            "gripper": {"topic": "/joint_states", "joints": ["gripper"], "scale": 57.3},
        },
        "actions": {
            "single_arm": {"trajectory_topic": "/arm", "max_speed": 3.0},
            "gripper": {"command_topic": "/gripper", "max_speed": 3.0},
        },
    }
    (folder / "robot.yaml").write_text(yaml.safe_dump(robot))
    files = {"checkpoint": str(folder / "checkpoint"), "robot": str(folder / "robot.yaml")}
    return {**files, "backend": "torch", "instruction": "pick up the cube", "autostart": True}


def sensor_messages(now, cameras, position=(0.1,) * 6):
    joints = make("sensor_msgs/msg/JointState", header=header(now), name=[*ARM, "gripper"], position=list(position))
    # No two frames are alike, or the policy would resize only the first.
    frames = {f"/{key}": from_rgb(PIXELS + np.uint8(next(FRAME_NUMBERS) % 256), now) for key in cameras}
    return {"/joint_states": joints, **frames}


class Stopwatch:
    """Adds up the time of the calls that it wraps."""

    def __init__(self, function):
        self.function, self.seconds = function, 0.0

    def __call__(self, *arguments, **options):
        began = time.perf_counter()
        result = self.function(*arguments, **options)
        self.seconds += time.perf_counter() - began
        return result


class Unwatched(Lockstep):
    chunks = 0

    def is_wanted(self, topic):
        return topic in ("/arm", "/gripper")

    def published(self, host, publisher, data):
        self.chunks += publisher.topic.endswith("action_chunk")


def commanded(node, now):
    """The joints follow exactly. If they stood still, the supervisor would hold the robot."""
    if (timeline := node._motion.timeline).end is None:
        return [0.1] * 6
    return np.concatenate([timeline.command(name, now) for name in ("single_arm", "gripper")]).tolist()


def measure_work(folder, chunks):
    cameras = ["front", "wrist"]
    parameters = Parameters(PolicyNode.PARAMETERS, {**write_setup(folder, cameras), "replan_interval": 0.0})
    cv2.setNumThreads(1)
    with DeviceManager("torch", threads=1) as device:
        world = Unwatched(SECOND)
        node = PolicyNode(LockstepHost(world, PolicyNode.NAME, parameters), parameters, device)
        device.start()
        network = device.run = Stopwatch(device.run)
        resizing = node.policy.model_images = Stopwatch(node.policy.model_images)
        rows = []
        for _ in range(chunks + 10):
            sensed = sensor_messages(world.time, cameras, commanded(node, world.time))
            messages = [(topic, type_of(it), encode(it)) for topic, it in sensed.items()]
            network.seconds = resizing.seconds = 0.0
            began, cpu = time.perf_counter(), time.thread_time()
            for message in messages:
                world.deliver(*message)
            world.run_until(world.time)
            rows.append((time.perf_counter() - began - network.seconds, time.thread_time() - cpu, resizing.seconds))
            world.run_until(world.time + 3 * SECOND // FPS)  # so that the next chunk is due when its messages come
    assert world.chunks == len(rows) and node.enabled
    print(f"Own work for a chunk with two cameras, in ms ({chunks} chunks)")
    for name, values in zip(
        ("wall", "CPU of this thread", "wall, resizing alone"), 1e3 * np.array(rows[10:]).T, strict=True
    ):
        least, median, high = np.percentile(values, (0, 50, 95))
        print(f"  {name:<22} min {least:5.2f}   median {median:5.2f}   p95 {high:5.2f}")


def measure_images(folder, seconds, reliability):
    from tt_policy_nodes.ros.peer import joined

    cameras = ["front", "wrist", "side"]
    file = folder / "parameters.yaml"
    file.write_text(yaml.safe_dump({PolicyNode.NAME: {"ros__parameters": write_setup(folder, cameras)}}))
    command = [sys.executable, "-m", "tt_policy_nodes", "run", "policy", "--ros-args", "--params-file", str(file)]
    child = subprocess.Popen([*command, "--log-level", "fatal"], env={**os.environ, "OMP_NUM_THREADS": "1"})
    try:
        with joined("benchmark") as peer:
            reports = []
            peer.subscribe(DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, Qos(depth=10), lambda it: reports.extend(it.status))
            publishers = {f"/{key}": peer.publisher(f"/{key}", IMAGE, Qos(reliability, 5)) for key in cameras}
            publishers["/joint_states"] = peer.publisher("/joint_states", "sensor_msgs/msg/JointState", Qos())

            def send(frames):
                began = time.monotonic()
                for frame in range(frames):
                    time.sleep(max(began + frame / FPS - time.monotonic(), 0))
                    for topic, message in sensor_messages(peer.now(), cameras).items():
                        publishers[topic].publish(message)
                return frames / (time.monotonic() - began + 1 / FPS)

            def figures():
                peer.spin_until(lambda: False, 1.0)  # for the last images to arrive
                reports.clear()
                if not peer.spin_until(lambda: reports or child.poll() is not None, 300) or not reports:
                    sys.exit("The node did not start.")
                return {pair.key: pair.value for pair in reports[-1].values}

            figures()
            send(2 * FPS)
            before, sent = figures(), round(seconds * FPS)
            rate, after = send(sent), figures()
    finally:
        child.send_signal(signal.SIGINT)
        child.wait()
    counts = [int(after[f"received./{key}"]) - int(before[f"received./{key}"]) for key in cameras]
    chunks = int(after["chunks"]) - int(before["chunks"])
    print(f"  {reliability:<12} received {counts} of {sent} each, sent at {rate:.1f} Hz, during {chunks} chunks")
    periods = (f"{name} {float(after[f'command_period_ms_{name}']):.1f}" for name in ("p50", "p95", "max"))
    print(f"  {'':<12} ms between commands, meant to be 10: {', '.join(periods)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=("work", "images"), help="by default both")
    parser.add_argument("--chunks", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=20.0)
    parser.add_argument("--domain", type=int, default=57, help="a DDS domain that nothing else uses")
    args = parser.parse_args()
    keep_on_loopback()
    os.environ["ROS_DOMAIN_ID"] = str(args.domain)

    if args.part != "images":
        with tempfile.TemporaryDirectory() as folder:
            measure_work(Path(folder), args.chunks)
    if args.part != "work":
        print("Three 640x480 rgb8 cameras")
        for reliability in ("best_effort", "reliable"):
            with tempfile.TemporaryDirectory() as folder:
                measure_images(Path(folder), args.seconds, reliability)


if __name__ == "__main__":
    main()
