"""One run of the benchmark, as plain data."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tt_policy_nodes.bench.card_model import TRACE_BYTES_PER_PROGRAM, with_bounds
from tt_policy_nodes.bench.onnx_planner import OnnxPlanner
from tt_policy_nodes.bench.timing import matmul_gflops, peak_memory, time_in_turns
from tt_policy_nodes.bench.workloads import Workload
from tt_policy_nodes.device import DeviceManager


def measure(
    device: DeviceManager, load: Callable[[DeviceManager], list[Workload]], runs: int, onnx: Path | None, check: bool
) -> dict[str, Any]:
    """Counts on every back end. Times where they mean something: on a card or on torch, but not on a simulator."""
    report: dict[str, Any] = {"backend": device.description, "workloads": {}}
    timed = device.has_values and not (device.backend == "ttnn" and os.environ.get("TT_METAL_SIMULATOR"))
    with peak_memory() as peak:
        workloads = load(device)
        device.start()
        results = []
        for workload in workloads:
            results.append(workload.run())
            costs = device.costs()[workload.model]
            report["workloads"][workload.title] = with_bounds(costs) if "programs" in costs else costs
    report["peak_anonymous_host_bytes"] = peak[0]
    if memory := device.memory():
        report["memory"] = {**memory, "modelled_trace_bytes": int(memory["traced_programs"] * TRACE_BYTES_PER_PROGRAM)}
    if device.backend == "torch":
        with ThreadPoolExecutor(1) as pool:  # its OpenMP workers end with it; see device/threads.py
            report["matmul_gflops"] = pool.submit(matmul_gflops).result()

    baseline = OnnxPlanner(onnx, torch.get_num_threads()) if onnx and timed else None
    for workload, result in zip(workloads, results, strict=True):
        entry, calls = report["workloads"][workload.title], dict[str, Callable[[], object]](latency_ms=workload.run)
        if baseline and workload.scene:
            calls["onnx_runtime_ms"] = partial(baseline.plan, workload.scene)
            distances = np.linalg.norm(baseline.plan(workload.scene) - next(iter(result.values())), axis=1)
            entry["onnx_runtime"] = {"version": baseline.version, "largest_difference_metres": float(distances.max())}
        if timed:
            entry.update(time_in_turns(calls, runs))
    if check and device.backend == "ttnn":
        _compare_with_torch(report, load, results)
    return report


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
