"""Measuring time and memory on this machine."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

WARM_UP = 2  # calls


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def percentiles(seconds: Sequence[float] | np.ndarray) -> dict[str, float]:
    """In milliseconds."""
    ranks = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    return {label: float(1e3 * np.percentile(seconds, rank)) for label, rank in ranks.items()}


def time_in_turns(calls: Mapping[str, Callable[[], object]], runs: int) -> dict[str, dict[str, float]]:
    """The calls alternate, so that other load on the machine meets all alike."""
    rounds = [{name: seconds_of(call) for name, call in calls.items()} for _ in range(WARM_UP + runs)]
    return {name: percentiles([each[name] for each in rounds[WARM_UP:]]) for name in calls}


def matmul_gflops() -> float:
    """The best rate of a large float32 product, which no network can beat."""
    size = 1536
    matrix = torch.randn(size, size)
    calls = {"blas": lambda: matrix @ matrix}
    if torch.backends.mkldnn.is_available():
        blocked = matrix.to_mkldnn()
        calls["onednn"] = lambda: torch.nn.functional.linear(blocked, blocked)
    return 2 * size**3 / min(times["min"] for times in time_in_turns(calls, 5).values()) / 1e6


def anonymous_bytes(pid: int | None = None) -> int:
    """Resident memory without mapped files, which the system can drop at any time. By default of this process."""
    status = Path(f"/proc/{pid or 'self'}/status").read_text()
    line = next(line for line in status.splitlines() if line.startswith("RssAnon"))
    return int(line.split()[1]) << 10


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """Its one entry is the most anonymous memory so far, sampled every 10 ms."""
    peak, done = [anonymous_bytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], anonymous_bytes())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
