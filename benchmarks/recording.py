"""Whether recording delays the policy node's commands.

python benchmarks/recording.py [off | on] [--compressed] [--codec av1]

The live node runs in its own process, enabled and inferring, first without a recording and then with one. Two 640x480
cameras send a moving texture with sensor noise at 30 Hz, and an arm follows the node's streams at once. A command has
missed its deadline if it comes more than two periods, 20 ms, after the last. The model is a small untrained N1.7.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import psutil
import yaml
from policy_node import ARM, FPS, write_setup

from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.demo.loopback import keep_on_loopback
from tt_policy_nodes.messages.codec import header, make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE, from_rgb
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.policy import PolicyNode

CAMERAS = ["front", "wrist"]
WARM_UP, SECONDS = 3, 20  # the node's figures cover its last 2000 commands

# A process that only sleeps shows the stalls that are the machine's, such as those of a virtual one.
SLEEPER = f"""
import time
times = [time.sleep(0.01) or time.monotonic() for _ in range({100 * SECONDS - 50})]
print(1e3 * max(later - earlier for earlier, later in zip(times, times[1:])))
"""


def pictures(is_compressed):
    random = np.random.default_rng(0)
    scene = cv2.resize(random.integers(0, 256, (60, 100, 3), np.uint8), (800, 480), interpolation=cv2.INTER_CUBIC)
    shifts = [*range(0, 120, 4), *range(120, 0, -4)]
    frames = [np.clip(scene[:, x : x + 640] + random.normal(0, 3, (480, 640, 3)), 0, 255).astype("u1") for x in shifts]
    return [cv2.imencode(".jpg", frame)[1] for frame in frames] if is_compressed else frames


def start_node(folder, is_compressed, **more):
    parameters = {**write_setup(folder, CAMERAS), "check_state_range": False, "threads": 1, **more}
    robot = yaml.safe_load(Path(parameters["robot"]).read_text())
    robot["actions"]["single_arm"] = {"command_topic": "/arm", "max_speed": 3.0}
    for camera in robot["cameras"].values():
        camera["compressed"] = is_compressed
    Path(parameters["robot"]).write_text(yaml.safe_dump(robot))
    (file := folder / "parameters.yaml").write_text(yaml.safe_dump({PolicyNode.NAME: {"ros__parameters": parameters}}))
    command = [sys.executable, "-m", "tt_policy_nodes", "run", "policy", "--ros-args", "--params-file", str(file)]
    return subprocess.Popen([*command, "--log-level", "fatal"], env={**os.environ, "OMP_NUM_THREADS": "1"})


def cpu_seconds(node):
    """Of the node, and of the process that writes the dataset."""
    process = psutil.Process(node.pid)
    writers = [child for child in process.children() if child.cmdline()[-1].endswith("writer_process")]
    return np.array([sum(process.cpu_times()[:2]), sum(sum(it.cpu_times()[:2]) for it in writers)])


def measure(peer, node, frames, is_compressed):
    figures, joints = {}, {"/arm": np.full(5, 0.1), "/gripper": np.full(1, 0.1)}

    def note(message):
        figures.update((pair.key, pair.value) for status in message.status for pair in status.values)

    peer.subscribe(DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, Qos(depth=10), note)
    for topic in joints:
        peer.subscribe(
            topic, "std_msgs/msg/Float64MultiArray", Qos(), lambda it, topic=topic: joints.update({topic: it.data})
        )
    cameras = [peer.publisher(f"/{key}", COMPRESSED_IMAGE if is_compressed else IMAGE, Qos(depth=5)) for key in CAMERAS]
    states = peer.publisher("/joint_states", "sensor_msgs/msg/JointState", Qos())

    def send(seconds):
        began = time.monotonic()
        for frame in range(seconds * FPS):
            time.sleep(max(began + frame / FPS - time.monotonic(), 0))
            peer.spin_once(0)
            now, positions = peer.now(), np.concatenate(list(joints.values()))
            states.publish(make(states.type, header=header(now), name=[*ARM, "gripper"], position=positions))
            for number, camera in enumerate(cameras):
                data = frames[(frame + 17 * number) % len(frames)]
                compressed = is_compressed and make(camera.type, header=header(now), format="jpeg", data=data)
                camera.publish(compressed or from_rgb(data, now))

    if not peer.spin_until(lambda: figures or node.poll() is not None, 300) or not figures:
        sys.exit("The node did not start.")
    send(WARM_UP)
    before, cpu = dict(figures), cpu_seconds(node)
    sleeper = subprocess.Popen([sys.executable, "-S", "-c", SLEEPER], stdout=subprocess.PIPE)
    send(SECONDS)
    shares = 100 * (cpu_seconds(node) - cpu) / SECONDS
    chunks, holds = (int(figures[name]) - int(before[name]) for name in ("chunks", "holds"))
    periods = (f"{name} {float(figures[f'command_period_ms_{name}']):.1f}" for name in ("p50", "p95", "max"))
    verdict = "none" if float(figures["command_period_ms_max"]) <= 20 and not holds else "SOME"
    print(f"  ms between commands, meant to be 10: {', '.join(periods)}. Deadlines missed: {verdict}")
    print(f"  an idle process's longest sleep of 10 ms took {float(sleeper.communicate()[0]):.1f}")
    print(f"  {chunks} chunks with a median latency of {float(figures['latency_ms_p50']):.0f} ms, {holds} holds")
    print(f"  of a core: the node {shares[0]:.0f} %, the writer {shares[1]:.0f} %")


@contextmanager
def device_server(socket):
    """One for both runs."""
    words = ["device", "--backend", "torch", "--threads", "1", "--socket", str(socket)]
    with subprocess.Popen([sys.executable, "-m", "tt_policy_nodes", *words], stderr=subprocess.DEVNULL) as server:
        try:
            while not socket.exists() and server.poll() is None:
                time.sleep(0.1)
            yield socket
        finally:
            server.terminate()


def run(folder, frames, args, **parameters):
    from tt_policy_nodes.ros.peer import joined

    node = start_node(folder, args.compressed, record_codec=args.codec, **parameters)
    try:
        with joined("benchmark") as peer:
            measure(peer, node, frames, args.compressed)
    finally:
        node.send_signal(signal.SIGINT)
        node.wait()
    if data := parameters["record"]:
        rows = [episode.length for episode in Dataset(data).episodes.values()]
        size = sum(path.stat().st_size for path in Path(data).rglob("*.mp4")) / 1e6 / (sum(rows) / FPS)
        print(f"  episodes of {rows} rows, of {(WARM_UP + SECONDS) * FPS} frames; {size:.1f} MB/s of video")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", nargs="?", choices=("off", "on", "both"), default="both")
    parser.add_argument("--compressed", action="store_true", help="JPEG in place of rgb8")
    parser.add_argument("--codec", choices=("h264", "av1"), default="h264")
    parser.add_argument("--domain", type=int, default=58, help="a DDS domain that nothing else uses")
    args = parser.parse_args()
    keep_on_loopback()
    os.environ["ROS_DOMAIN_ID"] = str(args.domain)

    frames = pictures(args.compressed)
    with tempfile.TemporaryDirectory() as name, device_server(Path(name) / "device.sock") as socket:
        for mode in ("off", "on") if args.recording == "both" else [args.recording]:
            print(f"Recording {mode}", flush=True)
            (folder := Path(name) / mode).mkdir()
            run(folder, frames, args, record=str(folder / "data") if mode == "on" else "", device_socket=str(socket))


if __name__ == "__main__":
    main()
