"""The modelled times of `backends/card/timing.py` in a benchmark's report. They are never a measurement."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

TRACE_BYTES_PER_PROGRAM = 22e3  # the most that was seen on the simulator

# The first release's bounds, which programs may read from a report. They miss idle cores, and so are too low.
DISPATCH_SECONDS = 2e-6, 6.5e-6  # for each traced program, least and most
BYTES_PER_SECOND = 400e9
FLOP_PASSES_PER_SECOND = 664e12  # on 120 cores: 332 TFLOPS in HiFi2, which takes two passes, and 166 in HiFi4


def modelled_milliseconds(costs: Mapping[str, Any]) -> tuple[float, float, float]:
    """The likely, the low and the high time of a stage or a call of `DeviceManager.costs()`."""
    return costs["modelled_ns"] / 1e6, costs["modelled_low_ns"] / 1e6, costs["modelled_high_ns"] / 1e6


def stage_milliseconds(costs: Mapping[str, int]) -> tuple[float, float]:
    """If dispatch, reading weights and arithmetic overlap fully at their best rates, and if they do not overlap."""
    streaming, arithmetic = costs["weight_bytes_read"] / BYTES_PER_SECOND, costs["flop_passes"] / FLOP_PASSES_PER_SECOND
    least, most = (costs["programs"] * seconds for seconds in DISPATCH_SECONDS)
    return 1e3 * max(least, streaming, arithmetic), 1e3 * (most + streaming + arithmetic)


def with_bounds(costs: Mapping[str, Any]) -> dict[str, Any]:
    """One model's entry of `DeviceManager.costs()`, with the bounds of `stage_milliseconds` added."""
    stages = {}
    for name, counts in costs["stages"].items():
        bound, serial = stage_milliseconds(counts)
        stages[name] = {**counts, "modelled_lower_bound_ms": bound, "modelled_serial_ms": serial}
    totals = {
        key: sum(stage[key] for stage in stages.values()) for key in ("modelled_lower_bound_ms", "modelled_serial_ms")
    }
    return {**costs, **totals, "stages": stages}
