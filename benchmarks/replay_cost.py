"""What replay costs beside the network, and whether its memory grows with the bag.

    python benchmarks/replay_cost.py [--seconds 6] [--folder DIR]

It writes two bags with two 640x480 cameras at 30 Hz (55 MB a second), one ten times as long as the other, and replays
each in a process of its own, on the demo's small checkpoint with real-time chunking and every output recorded.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from tt_policy_nodes.demo.arm import SimulatedArm
from tt_policy_nodes.demo.files import NAMESPACE, write_files
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.replay import Replayer
from tt_policy_nodes.replay.recorder import BagWriter, Recorder

SIZE = (640, 480)


def record(path, seconds):
    with closing(BagWriter(path)) as writer:
        world = Recorder(writer, 1_700_000_000 * SECOND)
        SimulatedArm(LockstepHost(world, "arm", Parameters(()), NAMESPACE), SIZE)
        world.run_until(world.time + round(seconds * SECOND))


def measure(parameters, bag):
    """Wall and CPU seconds outside the network, the number of chunks, and the process's peak memory in MB."""
    in_network = [0.0, 0.0]
    run = DeviceManager.run

    def timed(*arguments, **keywords):
        wall, cpu = time.perf_counter(), time.process_time()
        outputs = run(*arguments, **keywords)
        in_network[0] += time.perf_counter() - wall
        in_network[1] += time.process_time() - cpu
        return outputs

    DeviceManager.run = timed
    with Replayer(parameters, nodes=["policy"], ros_args=["-p", "join:=rtc"]) as replayer:
        wall, cpu = time.perf_counter(), time.process_time()
        result = replayer.run(bag, bag.with_suffix(".out"))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    assert result, result
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return wall - in_network[0], cpu - in_network[1], result.messages[f"{NAMESPACE}/groot_policy/action_chunk"], peak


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
                wall, cpu, chunks, peak = pool.submit(measure, parameters, bag).result()
            peaks.append(peak)
            print(
                f"{seconds:g} s of bag, {chunks} chunks: all but the network takes {wall / seconds:.1%} of the bag's "
                f"duration ({cpu / seconds:.1%} as CPU time); peak memory {peak:.0f} MB"
            )
    print(f"Ten times the bag takes {peaks[1] / peaks[0]:.3f} times the memory.")


if __name__ == "__main__":
    main()
