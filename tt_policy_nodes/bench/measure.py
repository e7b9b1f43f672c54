"""One run of the benchmark, as plain data."""

from __future__ import annotations

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.backends.choice import TRAITS
from tt_policy_nodes.backends.cuda.gpu import gpu_count, is_interpreted
from tt_policy_nodes.bench.card_model import TRACE_BYTES_PER_PROGRAM, with_bounds
from tt_policy_nodes.bench.peers import PeerProgram, onnx_peers, policy_peers
from tt_policy_nodes.bench.timing import WARM_UP, matmul_gflops, peak_memory, percentiles, seconds_of
from tt_policy_nodes.bench.workloads import Workload
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import gist

_LONGEST_PAUSE = 0.02  # seconds between plans beside GR00T, so that they meet every stage of a chunk

log = logging.getLogger(__name__)


def measure(
    device: DeviceManager,
    load: Callable[[DeviceManager], list[Workload]],
    runs: int,
    onnx: Path | None,
    check: bool,
    peers: bool = True,
) -> dict[str, Any]:
    """Counts on every back end. Times too, unless a simulator or an interpreter stands in for the device."""
    report: dict[str, Any] = {"backend": device.description, "precision": device.effective_precision, "workloads": {}}
    with peak_memory() as peak:
        workloads = load(device)
        device.start()
        results = []
        for workload in workloads:
            results.append(workload.run())
            costs = device.costs()[workload.model]
            if device.has_values and not _is_emulated(device):
                for name, seconds in device.stage_seconds(workload.model).items():
                    costs["stages"][name]["measured_ms"] = 1e3 * seconds
            report["workloads"][workload.title] = with_bounds(costs) if "programs" in costs else costs
    report["peak_anonymous_host_bytes"] = peak[0]
    if memory := device.memory():
        report["memory"] = {**memory, "modelled_trace_bytes": int(memory["traced_programs"] * TRACE_BYTES_PER_PROGRAM)}
    processor = TRAITS[device.backend].processor
    if processor == "cpu" and device.effective_precision == "float32":
        with ThreadPoolExecutor(1) as pool:  # its OpenMP workers end with it; see device/threads.py
            report["matmul_gflops"] = pool.submit(matmul_gflops).result()

    if not _is_emulated(device):
        compared = peers and device.has_values
        # On the CPU the peers run there too. A card meets the best that the machine has.
        gpu = device.device_id if processor == "gpu" else 0 if processor == "card" and gpu_count() else None
        on_onnx = list(onnx_peers(onnx, gpu)) if onnx and compared else []
        chunks = next((workload for workload in workloads if workload.checkpoint), None)
        for workload, result in zip(workloads, results, strict=True):
            entry = report["workloads"][workload.title]
            rivals = list(policy_peers(*workload.checkpoint, gpu)) if workload.checkpoint and compared else []
            peer = _fastest(on_onnx if workload.scene else rivals, workload)
            entry |= _times(device, workload, peer, runs)
            if peer and peer.onnx_version:
                distances = np.linalg.norm(peer.call(workload.scene) - next(iter(result.values())), axis=1)
                entry["onnx_runtime"] = {
                    "version": peer.onnx_version,
                    "largest_difference_metres": float(distances.max()),
                }
                entry["onnx_runtime_ms"] = entry["peer"]["latency_ms"]
            if workload.scene and chunks and device.has_values:
                entry["beside_groot_ms"] = _beside(workload, chunks, runs)
    if check and device.has_values and device.effective_precision != "float32":
        _compare_with_torch(report, load, results)
    return report


def _is_emulated(device: DeviceManager) -> bool:
    on_simulator = device.backend == "ttnn" and bool(os.environ.get("TT_METAL_SIMULATOR"))
    return on_simulator or (device.backend == "cuda" and is_interpreted())


def _fastest(peers: Sequence[PeerProgram], workload: Workload) -> PeerProgram | None:
    best = {}
    for peer in peers:
        try:
            best[peer] = min(seconds_of(partial(peer.call, *workload.arguments(0))) for _ in range(WARM_UP + 1))
        except Exception as error:  # a peer's fault is no reason to lose our own figures
            log.warning("%s failed, and is left out: %s", peer.name, gist(error))
    return min(best, key=best.__getitem__, default=None)


def _times(device: DeviceManager, workload: Workload, peer: PeerProgram | None, runs: int) -> dict[str, Any]:
    """Our calls and the peer's alternate, so that other load on the machine meets both alike."""
    moments, peer_seconds = [], []
    for number in range(1, WARM_UP + runs + 1):
        arguments = workload.arguments(number)
        began = time.perf_counter()
        workload.call(*arguments)
        moments.append((began, *device.last_run[workload.model], time.perf_counter()))
        if peer:
            peer_seconds.append(seconds_of(partial(peer.call, *arguments)))
    phases = np.diff(moments[WARM_UP:]).T
    whole = percentiles(phases.sum(0))
    times: dict[str, Any] = {
        "latency_ms" if device.has_values else "host_ms": whole,
        "phases_ms": dict(zip(("preparation", "device", "decoding"), map(percentiles, phases), strict=True)),
    }
    if peer:
        theirs = percentiles(peer_seconds[WARM_UP:])
        times["peer"] = {"name": peer.name, "latency_ms": theirs, "ratio": theirs["p50"] / whole["p50"]}
    return times


def _beside(plans: Workload, chunks: Workload, runs: int) -> dict[str, float]:
    """A plan's time while GR00T computes one chunk after another."""
    done, seconds = threading.Event(), []

    def act() -> None:
        number = 0
        while not done.is_set():
            chunks.call(*chunks.arguments(number := number + 1))

    with ThreadPoolExecutor(1) as pool:
        acting = pool.submit(act)
        try:
            for number in range(runs):
                time.sleep(random.uniform(0, _LONGEST_PAUSE))
                seconds.append(seconds_of(partial(plans.call, *plans.arguments(number))))
        finally:
            done.set()
        acting.result()
    return percentiles(seconds)


def _compare_with_torch(
    report: dict[str, Any], load: Callable[[DeviceManager], list[Workload]], results: list[dict[str, np.ndarray]]
) -> None:
    with DeviceManager("torch") as device:
        workloads = load(device)
        device.start()
        for workload, result in zip(workloads, results, strict=True):
            errors = {name: result[name] - wanted for name, wanted in workload.run().items()}
            report["workloads"][workload.title]["difference_from_torch"] = {
                name: {"rms": float(np.sqrt((error**2).mean())), "max": float(abs(error).max())}
                for name, error in errors.items()
            }
