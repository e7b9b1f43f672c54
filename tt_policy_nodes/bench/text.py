"""A benchmark's report for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tt_policy_nodes.backends.card.timing import KINDS
from tt_policy_nodes.bench.card_model import modelled_milliseconds

_COLUMNS = {  # heading: key, divisor, decimals
    "programs": ("programs", 1, 0),
    "weights MB": ("weight_bytes_read", 1e6, 0),
    "GFLOP": ("flops", 1e9, 1),
    "cores": ("peak_cores", 1, 0),
    "L1 kB/core": ("peak_l1_bytes_per_core", 1e3, 0),
    "DRAM MB": ("peak_dram_bytes", 1e6, 1),
    "ms*": ("modelled_ns", 1e6, 2),
    "low*": ("modelled_low_ns", 1e6, 2),
    "high*": ("modelled_high_ns", 1e6, 2),
}


def report_lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield report["backend"]
    for title, entry in report["workloads"].items():
        yield f"\n{title}"
        if "programs" in entry:
            yield from _table(entry)
        yield from _measurements(entry, report.get("matmul_gflops"))
    yield f"\nPeak anonymous host memory up to the first call: {report['peak_anonymous_host_bytes'] / 1e9:.2f} GB"
    if memory := report.get("memory"):
        yield f"Card memory: {memory['dram_bytes_used'] / 1e9:.2f} of {memory['dram_bytes'] / 1e9:.2f} GB"
        yield (
            f"Traces*: {memory['modelled_trace_bytes'] / 1e9:.2f} of {memory['trace_region_bytes'] / 1e9:.2f} GB, "
            f"for {memory['traced_programs']} programs"
        )
        yield "* A model of a P150, not a measurement. It leaves out the host. docs/performance.md has its rules."


def _table(entry: Mapping[str, Any]) -> Iterator[str]:
    columns, stages = _COLUMNS, entry["stages"]
    if measured := [stage["measured_ms"] for stage in stages.values() if "measured_ms" in stage]:
        columns = {**columns, "measured ms": ("measured_ms", 1, 2)}
    yield f"  {'stage':22}" + "".join(f"{heading:>12}" for heading in columns)
    for name, counts in {**stages, "whole call": {**entry, "measured_ms": sum(measured)}}.items():
        yield f"  {name:22}" + "".join(
            f"{counts[key] / divisor:12.{decimals}f}" for key, divisor, decimals in columns.values()
        )
    yield "  ms*: " + ", ".join(f"{kind} {entry[f'modelled_{kind}_ns'] / 1e6:.1f}" for kind in KINDS)
    longest = max(map(modelled_milliseconds, stages.values()))
    yield "  The longest stage takes {:.1f} ms* ({:.1f} to {:.1f}).".format(*longest)


def _measurements(entry: Mapping[str, Any], matmul_gflops: float | None) -> Iterator[str]:
    def row(label: str, times: Mapping[str, float]) -> str:
        return f"  {label:22}" + "".join(f"{value:12.2f}" for value in times.values())

    if whole := entry.get("latency_ms") or entry.get("host_ms"):
        yield f"  {'measured, ms':22}" + "".join(f"{label:>12}" for label in whole)
        yield from (row(label, times) for label, times in entry["phases_ms"].items())
        yield row("whole call", whole)
    if "host_ms" in entry:
        yield "  The mock card computes nothing, so these are the host's times alone."
    if beside := entry.get("beside_groot_ms"):
        yield row("beside GR00T", beside)
    if peer := entry.get("peer"):
        yield row("peer", peer["latency_ms"])
        onnx = entry.get("onnx_runtime")
        apart = f", with plans {onnx['largest_difference_metres']:.1e} m apart" if onnx else ""
        yield f"  {peer['ratio']:.2f} times as fast as {peer['name']}{apart}"
    elif "latency_ms" in entry:
        yield "  No peer ran. docs/performance.md names those that can."
    if matmul_gflops and (latency := entry.get("latency_ms")):
        rate = entry["flops"] / latency["p50"] / 1e6
        yield f"  {entry['flops'] / 1e9:.1f} GFLOP at {rate:.0f} GFLOP/s; a large product gets {matmul_gflops:.0f}"
    for name, error in entry.get("difference_from_torch", {}).items():
        yield f"  against torch, {name}: {error['rms']:.3g} RMS, {error['max']:.3g} at most"
