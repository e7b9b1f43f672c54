"""What the supervisor adds to a send: decoding the controller's newest state, finding it on our curve, and holding the
measured joints against the command. CPU time of each call, for seven joints on the in-memory clock.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.closed_loop import ROUTES, Loop
from support.policy import embodiment, key

JOINTS = [f"joint{number}" for number in range(7)]


def script(seconds: np.ndarray, call: int) -> dict[str, np.ndarray]:
    noise = np.random.default_rng(call).normal(0, 0.03, len(JOINTS))
    return {"arm": 0.4 * np.sin(np.outer(seconds, np.linspace(1, 3, len(JOINTS)))) + noise}


def milliseconds(route: str, scaling: float) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        model = embodiment({"arm": key(7)}, {"arm": key(7)})
        loop = Loop(Path(folder), route, script, model=model, start=[0.0] * 7, joints=JOINTS)
    loop.lag, loop.delay, loop.controller.scaling = 0.08, 0.01, scaling
    motion, times = loop.run(1).node._motion, []
    supervise = motion.supervise

    def timed(now: int, is_enabled: bool) -> None:
        began = time.thread_time()
        supervise(now, is_enabled)
        times.append((time.thread_time() - began) * 1e3)

    motion.supervise = timed
    assert loop.run(20).state == "running" and "Holding" not in loop.said
    return times


if __name__ == "__main__":
    print("| route | speed scaling | median ms | mean | 99 % |")
    for route, scaling in [*((route, 1.0) for route in ROUTES), ("jazzy", 0.5)]:
        times = milliseconds(route, scaling)
        print(
            f"| {route} | {scaling} | {np.median(times):.2f} | {np.mean(times):.2f} | {np.percentile(times, 99):.2f} |"
        )
