"""Whether memory stays flat over 1,000 plans on torch, with scenes whose sizes keep changing."""

import argparse
import time

import numpy as np

from tt_policy_nodes.bench.timing import anonymous_bytes
from tt_policy_nodes.bench.workloads import SCENES, made_up_scene
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.planner import Bucket, DiffusionPlanner

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or hub name")
    random, typical = np.random.default_rng(0), np.array(SCENES["typical"])
    with DeviceManager("torch") as device:
        planner = DiffusionPlanner.load(parser.parse_args().model, device)
        device.start()
        for done in range(100, 1001, 100):
            seconds = []
            for _ in range(100):
                scene = made_up_scene(planner.config, Bucket(*random.integers(typical // 2, 3 * typical // 2 + 1)))
                began = time.perf_counter()
                planner.plan(scene)
                seconds.append(time.perf_counter() - began)
            print(
                f"{done} plans: {anonymous_bytes() / 1e6:.0f} MB, median {1e3 * np.median(seconds):.0f} ms", flush=True
            )
