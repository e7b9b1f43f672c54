"""The policy node on one host and the robot on another, over a link that loses packets and is then cut.

Both hosts are new network namespaces that reach nothing but each other, so it needs `unshare` and `ip`, but no root.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support import plant
from support.plain_arm import SimulatedArm
from support.ros import running_ros
from support.user_files import write_files

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
CHUNK_SECONDS = 0.5
# The node's side: shared memory of its own, so that DDS cannot go round the link, which it waits for.
OTHER_HOST = """
mount -t tmpfs none /dev/shm
until ip link show far > /dev/null 2>&1; do sleep 0.1; done
ip address add 192.0.2.2/24 dev far && ip link set far up && ip link set lo up && exec "$@"
"""


class Link:
    """Copies frames between the interfaces `near` and `far`, and drops the share `loss` of them."""

    def __init__(self) -> None:
        self.loss = 0.0
        self._ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
        for end, name in zip(self._ends, (b"near", b"far"), strict=True):
            fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", name, TAP_WITHOUT_HEADER))
        for command in ("address add 192.0.2.1/24 dev near", "link set near up", "link set lo up"):
            subprocess.run(["ip", *command.split()], check=True)
        threading.Thread(target=self._copy, daemon=True).start()

    def _copy(self) -> None:
        chance = random.Random(0)
        while True:
            for end in select.select(self._ends, [], [])[0]:
                with suppress(OSError):  # the far end is not up yet, or is gone
                    frame = os.read(end, 65536)
                    if chance.random() >= self.loss:
                        os.write(self._ends[end == self._ends[0]], frame)


def main(folder: Path) -> bool:
    link = Link()
    with running_ros(folder / "ros", ["--ros-args", *plant.IN_NAMESPACE]) as ros:
        arm, base = SimulatedArm(ros.peer, plant.SIZE), ros.record(plant.BASE, "geometry_msgs/msg/Twist")
        own = ros.parameter_file(
            {plant.POLICY: {"robot": plant.write_robot(folder / "own.yaml", max_age=0.5), "join": "rtc"}}
        )
        node = ros.start(
            *("unshare", "--net", "--mount", "--ipc", "sh", "-c", OTHER_HOST, "sh"),
            *(sys.executable, "-m", "tt_policy_nodes", "run", "policy", "--ros-args", *plant.IN_NAMESPACE),
            *("--params-file", write_files(folder, "torch"), "--params-file", own),
            OMP_NUM_THREADS="1",
        )
        ros.until(lambda: Path(f"/proc/{node.process.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
        subprocess.run(["ip", "link", "set", "far", "netns", str(node.process.pid)], check=True)
        ros.until(lambda: arm.trajectories > 3)

        def phase(name: str, loss: float, seconds: float) -> float:
            """Gives the time of the arm's last movement."""
            link.loss, logged, began, rows = loss, len(node.output), time.monotonic(), []
            ros.peer.spin_until(lambda: rows.append([time.monotonic() - began, *arm.positions[:5]]), seconds)
            table = np.array(rows)
            steps = np.abs(np.diff(table[:, 1:], axis=0)).max(axis=1)
            last = table[1:, 0][steps > 0].max(initial=0)
            print(
                f"{name}: the arm last moved after {last:.2f} of {seconds} s, by at most {steps.max():.3f} rad; "
                f"{node.output[logged:].count('Holding.')} reports of a hold; base command {base[-1].linear.x:.2f} m/s"
            )
            return last

        sound = phase("sound", 0, 10) > 9
        phase("5 % loss", 0.05, 15)
        phase("30 % loss", 0.3, 15)
        sound &= phase("sound again", 0, 10) > 9
        logged = len(node.output)
        holds = phase("cut", 1, 10) < CHUNK_SECONDS + 0.2 and "Holding." in node.output[logged:]
        returns = phase("mended", 0, 20) > 19
        return sound and holds and returns and node.stop() == 0


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, __file__, "inside"])
    if subprocess.check_output(["ip", "route"]):
        sys.exit("This is no empty network namespace. Run the script without arguments.")
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary)))
