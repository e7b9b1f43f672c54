"""What replay costs beside the network, and whether its memory grows with the bag.

    python benchmarks/replay_cost.py [--seconds 6] [--folder DIR]

It writes two bags with two 640x480 cameras at 30 Hz (55 MB a second), one ten times as long as the other, and replays
each in a process of its own, on a small untrained checkpoint with real-time chunking and every output recorded.

Replay's overhead is all that happens outside an inference: reading, decoding, the node's callbacks and commands, and
writing. The work around the network is the rest of an inference, which a live node with RViz open does too:
preprocessing, and drawing the pictures and markers.
"""

import argparse
import logging
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.plain_arm import SimulatedArm
from support.user_files import write_files
from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy.inference import Request
from tt_policy_nodes.replay import Replayer
from tt_policy_nodes.replay.playback import Recorder

SIZE = (640, 480)


def record(path, seconds):
    with closing(BagWriter(path)) as writer:
        world = Recorder(writer, 1_700_000_000 * SECOND)
        host = LockstepHost(world, "arm", Parameters(()), NAMESPACE)
        arm = SimulatedArm(host, SIZE)
        host.timer(0.02, lambda: np.add(arm.positions, 0.002, out=arm.positions))  # or every frame would be the same
        world.run_until(world.time + round(seconds * SECOND))


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def time_in(owner, name):
    """Wall and CPU seconds, which grow with every call of the method."""
    spent, method = np.zeros(2), getattr(owner, name)

    def timed(*arguments, **keywords):
        before = clocks()
        result = method(*arguments, **keywords)
        spent[:] += clocks() - before
        return result

    setattr(owner, name, timed)
    return spent


def measure(parameters, bag):
    """The seconds of replay's overhead and of the work around the network, the chunks, and the peak memory in MB."""
    logging.disable(logging.WARNING)
    inference, network = time_in(Request, "run"), time_in(DeviceManager, "run")
    with Replayer(parameters, nodes=["policy"], ros_args=["-p", "join:=rtc"]) as replayer:
        before = clocks()
        result = replayer.run(bag, bag.with_suffix(".out"))
        total = clocks() - before
    assert result, result
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return total - inference, inference - network, result.messages[f"{NAMESPACE}/groot_policy/action_chunk"], peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=6.0, help="the shorter bag's length")
    parser.add_argument("--folder", help="where the bags are written")
    args = parser.parse_args()
    peaks = []
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        parameters = write_files(Path(folder), "torch", SIZE)
        for seconds in (args.seconds, 10 * args.seconds):
            bag = Path(folder, f"bag{len(peaks)}")
            record(bag, seconds)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                overhead, around, chunks, peak = pool.submit(measure, parameters, bag).result()
            peaks.append(peak)
            print(f"{seconds:g} s of bag, {chunks} chunks, peak memory {peak:.0f} MB. Of the bag's duration:")
            for name, (wall, cpu) in (("replay's overhead", overhead), ("around the network", around)):
                print(f"  {name}: {wall / seconds:.1%} ({cpu / seconds:.1%} as CPU time)")
    print(f"Ten times the bag takes {peaks[1] / peaks[0]:.3f} times the memory.")


if __name__ == "__main__":
    main()
