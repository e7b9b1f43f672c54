"""Graphs on a Tenstorrent device, with a trace for each stage."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version

import torch
import ttnn

from tt_policy_nodes.backends.capturing import CapturingBackend, InputBuffer
from tt_policy_nodes.backends.card.access import Claim, with_log
from tt_policy_nodes.backends.card.fused import CHECKED_WITH, FusedOps
from tt_policy_nodes.backends.card.inputs import input_buffer, pack_buffer, pixel_buffer
from tt_policy_nodes.backends.card.ops import StockOps
from tt_policy_nodes.backends.card.recording import check_capture, count_costs, recording, stock_programs
from tt_policy_nodes.backends.card.timing import stage_nanoseconds
from tt_policy_nodes.backends.card.traces import MockTrace, Trace
from tt_policy_nodes.backends.graph import Call, Graph, Input, Pack, Pixels, Stage, Values
from tt_policy_nodes.errors import DeviceError, PolicyNodesError, gist

TRACE_REGION_BYTES = 2 << 30  # generous, because after one overflow every later capture fails
_REPLAYS = 5  # of a stage that is timed
_AFTER_A_HANG = "Reset the card with tt-smi -r. stock_operations:=true leaves out this package's own kernels."

log = logging.getLogger(__name__)


@dataclass
class _Buffers:
    """A graph's inputs and the values that cross its stages, at fixed places in DRAM."""

    values: dict[str, ttnn.Tensor]  # or tuples of them, as `Ops.keys` gives
    use_l1: bool = True


class CardBackend(CapturingBackend):
    ops: StockOps

    def __init__(
        self,
        claim: Claim,
        fast: bool,
        stock_operations: bool = False,
        timed: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`timed(what)` surrounds each wait for the card in the warm-up, so that a caller can give up on it."""
        super().__init__()
        self._claim, self._timed, self.precision = claim, timed, "fast" if fast else "accurate"
        try:
            self._device = ttnn.open_device(device_id=0, trace_region_size=TRACE_REGION_BYTES)
        except RuntimeError as error:
            raise DeviceError(f"ttnn could not open {claim.kind} {claim.device_id}: {self.explain(error)}") from error
        fused = not stock_operations and version("ttnn") == CHECKED_WITH
        self.ops = (FusedOps if fused else StockOps)(self._device, fast)
        self._buffers: dict[Graph, _Buffers] = {}
        self._costs: dict[Stage, dict[str, int]] = {}
        kernels = "fused kernels" if fused else "stock operations"
        if not fused and not stock_operations:
            kernels += f" (the fused kernels were checked with {CHECKED_WITH} only)"
        self.description = (
            f"ttnn {version('ttnn')} on {claim.kind} {claim.device_id} ({self._device.arch().name.lower()}, "
            f"{'x'.join(map(str, self.ops.grid))} cores), {self.precision} precision, {kernels}"
        )

    def release(self) -> None:
        super().release()
        self._buffers.clear()
        self._costs.clear()
        self.ops.persistent.clear()

    def costs(self, stages: Sequence[Stage]) -> dict[str, dict[str, int]]:
        return {stage.name: dict(self._costs[stage]) for stage in stages if stage in self._costs}

    def stage_seconds(self, stages: Sequence[Stage]) -> dict[str, float]:
        def replayed(stage: Stage) -> float:
            with self._timed(f"The stage '{stage.name}'"):
                began = time.perf_counter()
                self._captured[stage].replay()
                self._wait_at_border()
                return time.perf_counter() - began

        return {stage.name: min(replayed(stage) for _ in range(_REPLAYS)) for stage in stages}

    def explain(self, error: Exception) -> str:
        cause = super().explain(error)
        return with_log(f"{cause}. {_AFTER_A_HANG}" if "TIMEOUT" in cause else cause)

    def memory(self) -> dict[str, int]:
        dram = ttnn.get_memory_view(self._device, ttnn.BufferType.DRAM)
        return {
            "dram_bytes_used": dram.total_bytes_allocated_per_bank * dram.num_banks,
            "dram_bytes": dram.total_bytes_per_bank * dram.num_banks,
            "trace_region_bytes": TRACE_REGION_BYTES,
            "traced_programs": sum(costs["programs"] for costs in self._costs.values()),
        }

    def close(self) -> None:
        try:
            self.release()
            ttnn.close_device(self._device)
        finally:
            self._claim.release()

    def _allocate(self, name: str, spec: Input | Pack) -> InputBuffer:
        if isinstance(spec, Pack):
            return pack_buffer(self._device, spec)
        if isinstance(spec, Pixels):
            return pixel_buffer(self._device, name, spec)
        return input_buffer(self._device, name, spec)

    def _wait_at_border(self) -> None:
        ttnn.synchronize_device(self._device)  # which gives up the interpreter's lock

    def _download(self, call: Call) -> dict[str, torch.Tensor]:
        values = self._buffers[call.graph].values
        # `cpu` waits without the interpreter's lock; `to_torch` of a device tensor would stop every other thread.
        return {name: _as_float32(values[name].cpu()) for name in call.outputs}

    def _warm_up(self, graph: Graph, inputs: Values) -> Iterator[None]:
        """Also allocates the values that cross stages."""
        buffers = self._buffers[graph] = _Buffers(dict(inputs))
        for stage in graph.stages:
            what = f"The first run of the stage '{stage.name}' of {graph.name}"
            try:
                self._first_run(graph, buffers, stage)
                with self._timed(what):  # a hang is then this stage's
                    ttnn.synchronize_device(self._device)
            except RuntimeError as error:
                if isinstance(error, PolicyNodesError):
                    raise
                raise DeviceError(f"{what} failed: {self.explain(error)}") from error
            yield

    def _first_run(self, graph: Graph, buffers: _Buffers, stage: Stage) -> None:
        if not self._fits_l1(buffers, stage):
            log.warning("%s does not fit in L1 at these sizes, so it keeps its activations in DRAM.", graph.name)
            buffers.use_l1 = False
            for earlier in graph.stages[: graph.stages.index(stage) + 1]:
                self._dispatch(buffers, earlier)

    def _fits_l1(self, buffers: _Buffers, stage: Stage) -> bool:
        try:
            self._dispatch(buffers, stage)
        except RuntimeError as error:
            if buffers.use_l1 and "L1" in gist(error):
                return False
            raise
        return True

    def _capture(self, graph: Graph, stage: Stage) -> Trace:
        def run() -> None:
            with recording() as nodes:
                self._dispatch(self._buffers[graph], stage)
            check_capture(nodes, stage.name)
            self._costs[stage] = count_costs(nodes, self.ops.weights, self.ops.products, self.ops.cores)
            self._costs[stage] |= stage_nanoseconds([*self.ops.planned, *stock_programs(nodes, self.ops.cores)])

        return (MockTrace if self._claim.kind == "mock" else Trace)(self._device, run)

    def _dispatch(self, buffers: _Buffers, stage: Stage) -> None:
        self.ops.products.clear()
        self.ops.planned.clear()
        self.ops.use_l1 = buffers.use_l1
        for name, result in stage.run(buffers.values).items():
            if name not in buffers.values:
                kept = tuple(self._persistent_for(x) for x in _parts(result))
                buffers.values[name] = kept if isinstance(result, tuple) else kept[0]
            for x, buffer in zip(_parts(result), _parts(buffers.values[name]), strict=True):
                if x is not buffer:
                    ttnn.copy(x, buffer)

    def _persistent_for(self, x: ttnn.Tensor) -> ttnn.Tensor:
        """`x` itself, if the operation that made it wrote it to a persistent buffer."""
        in_place = any(x is buffer for buffer in self.ops.persistent.values())
        return x if in_place else self.ops.allocate_persistent(x.shape, x.dtype)


def _as_float32(on_host: ttnn.Tensor) -> torch.Tensor:
    """`to_numpy` is the quicker, and gives wrong values for bfloat16."""
    return torch.from_numpy(on_host.to_numpy()) if on_host.dtype == ttnn.float32 else on_host.to_torch().float()


def _parts(value: ttnn.Tensor | tuple[ttnn.Tensor, ...]) -> tuple[ttnn.Tensor, ...]:
    return value if isinstance(value, tuple) else (value,)
