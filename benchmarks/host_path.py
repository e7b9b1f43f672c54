"""The host's share of a call: whole calls on the mock card, where the device takes no time.

    python benchmarks/host_path.py [--against OTHER_CHECKOUT] [--server]

The inputs are the oracle's `case_typical`, and N1.7's `so101` with two 640x480 cameras at full size. Every call gets
frames and a road that it has not seen, as on a machine that moves. The other checkout runs in a process of its own, in
turns with this one, so that other load on the machine meets both alike. So does a client of a device server.
"""

import argparse
import itertools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
ROUNDS, CALLS = 30, 20
SERVER = "through a server"


def serve(checkout, is_client, pipe):
    sys.path[:0] = [str(checkout), str(ROOT / "test")]
    from support.groot import Case, write_full_size
    from support.planner_cases import read_case, write_seeded
    from tt_policy_nodes.device import DeviceManager
    from tt_policy_nodes.planner import Bucket, DiffusionPlanner

    def opened(folder):
        if not is_client:
            return DeviceManager("mock")
        from tt_policy_nodes.device import connect
        from tt_policy_nodes.device.allocator import reuse_freed_memory

        reuse_freed_memory()  # as a node does
        return connect(Path(folder, "device.sock"), backend="mock")

    case, (scene, _), steps = Case("n17/so101"), read_case("typical"), itertools.count(1)
    with tempfile.TemporaryDirectory() as folder, opened(folder) as device:
        planner = DiffusionPlanner.load(write_seeded(Path(folder, "planner")), device, [Bucket(31, 64, 16, 6, 32)])
        policy = case.load(write_full_size("n17", Path(folder, "groot")), device)
        device.start()

        def plan():
            factor = np.float32(1 + next(steps) / 1e5)
            return planner.plan, {name: x * factor if x.dtype == np.float32 else x for name, x in scene.items()}

        def chunk():
            shift = next(steps)
            video = {name: np.roll(clip, shift, 2) for name, clip in case.video.items()}
            return policy.act, video, case.state, case.instruction

        pipe.send("ready")
        while name := pipe.recv():
            seconds = []
            for _ in range(CALLS):
                call, *arguments = {"plan": plan, "chunk": chunk}[name]()
                began = time.perf_counter()
                call(*arguments)
                seconds.append(time.perf_counter() - began)
            pipe.send(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, help="a checkout of another commit")
    parser.add_argument("--server", action="store_true", help="also through a device server")
    args, pipes = parser.parse_args(), {}
    for checkout in filter(None, (ROOT, args.against, args.server and SERVER)):
        pipes[checkout], theirs = multiprocessing.Pipe()
        setting = (ROOT, True) if checkout == SERVER else (checkout, False)
        multiprocessing.get_context("spawn").Process(target=serve, args=(*setting, theirs)).start()
        theirs.close()
        pipes[checkout].recv()
    for name in ("plan", "chunk"):
        times = {checkout: [] for checkout in pipes}
        for _, (checkout, pipe) in itertools.product(range(ROUNDS), pipes.items()):
            pipe.send(name)
            times[checkout] += pipe.recv()
        for checkout, seconds in times.items():
            median, high = 1e3 * np.percentile(seconds, (50, 99))
            share = "" if checkout == ROOT else f"; ours is {np.median(times[ROOT]) / np.median(seconds):.0%} of it"
            if checkout == SERVER:
                share = f"; it adds {median - 1e3 * np.median(times[ROOT]):.2f} ms"
            print(f"{name}, {checkout}: median {median:.2f} ms, p99 {high:.2f} ms{share}")
    for pipe in pipes.values():
        pipe.send(None)
