"""Graphs on a Tenstorrent device: allocate everything, warm everything up, and only then capture."""

from __future__ import annotations

import gc
import logging
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

import torch
import ttnn
from tqdm import tqdm

from tt_policy_nodes.backends.card.fused import CHECKED_WITH, FusedOps
from tt_policy_nodes.backends.card.host import Claim
from tt_policy_nodes.backends.card.ops import StockOps
from tt_policy_nodes.backends.card.recording import check_capture, count_costs, recording
from tt_policy_nodes.backends.card.traces import MockTrace, Trace
from tt_policy_nodes.backends.card.weight_cache import tiled
from tt_policy_nodes.backends.graph import Backend, Call, Graph, Stage
from tt_policy_nodes.errors import DeviceError, gist

TRACE_REGION_BYTES = 2 << 30  # generous, because after one overflow every later capture fails

log = logging.getLogger(__name__)


@dataclass
class _Buffers:
    """A graph's inputs and the values that cross its stages, at fixed places in DRAM."""

    values: dict[str, ttnn.Tensor]  # or tuples of them, as `Ops.keys` gives
    written: dict[str, torch.Tensor] = field(default_factory=dict)
    use_l1: bool = True


class CardBackend(Backend):
    ops: StockOps

    def __init__(self, claim: Claim, fast: bool) -> None:
        self._claim = claim
        try:
            self._device = ttnn.open_device(device_id=claim.device_id, trace_region_size=TRACE_REGION_BYTES)
        except RuntimeError as error:
            raise DeviceError(f"ttnn could not open {claim.kind} {claim.device_id}: {gist(error)}") from error
        fused = version("ttnn") == CHECKED_WITH
        self.ops = (FusedOps if fused else StockOps)(self._device, fast)
        self._buffers: dict[Graph, _Buffers] = {}
        self._traces: dict[Stage, Trace] = {}
        self._costs: dict[Stage, dict[str, int]] = {}
        kernels = (
            "fused kernels" if fused else f"stock operations (the fused kernels were checked with {CHECKED_WITH} only)"
        )
        self.description = (
            f"ttnn {version('ttnn')} on {claim.kind} {claim.device_id} ({self._device.arch().name.lower()}, "
            f"{'x'.join(map(str, self.ops.grid))} cores), {'fast' if fast else 'accurate'} precision, {kernels}"
        )

    def prepare(self, graphs: Sequence[Graph]) -> None:
        self.release()
        stages = [(graph, stage) for graph in graphs for stage in graph.stages]
        try:
            with tqdm(total=2 * len(stages), unit="stage", delay=2, mininterval=2) as progress:
                for graph in graphs:
                    progress.set_description(f"Compiling {graph.name}", refresh=False)
                    self._warm_up(graph, progress)
                gc.collect()
                progress.set_description("Capturing traces", refresh=False)
                for graph, stage in stages:
                    self._capture(graph, stage)
                    progress.update()
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        for trace in self._traces.values():
            trace.release()
        self._traces.clear()
        self._buffers.clear()
        self._costs.clear()

    def run(self, call: Call) -> Generator[None, None, dict[str, torch.Tensor]]:
        buffers = self._buffers[call.graph]
        for name, values in call.inputs.items():
            if buffers.written.get(name) is not values:
                ttnn.copy_host_to_device_tensor(tiled(values, buffers.values[name].dtype), buffers.values[name])
                buffers.written[name] = values
        for index, stage in enumerate(call.stages):
            if index:
                yield
            self._traces[stage].replay()
        # `cpu` waits without the interpreter's lock; `to_torch` of a device tensor would stop every other thread.
        return {name: ttnn.to_torch(buffers.values[name].cpu()).float() for name in call.outputs}

    def costs(self, stages: Sequence[Stage]) -> dict[str, dict[str, int]]:
        return {stage.name: dict(self._costs[stage]) for stage in stages if stage in self._costs}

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

    def _warm_up(self, graph: Graph, progress: tqdm) -> None:
        """Compiles every program, and allocates the values that cross stages."""
        inputs = {
            name: tiled(torch.zeros(spec.rows, spec.width), self.ops.dtype(spec.precision))
            for name, spec in graph.inputs.items()
        }
        buffers = self._buffers[graph] = _Buffers({name: ttnn.to_device(x, self._device) for name, x in inputs.items()})
        for stage in graph.stages:
            if not self._fits_l1(buffers, stage):
                log.warning("%s does not fit in L1 at these sizes, so it keeps its activations in DRAM.", graph.name)
                buffers.use_l1 = False
                for earlier in graph.stages[: graph.stages.index(stage) + 1]:
                    self._dispatch(buffers, earlier)
            progress.update()
        ttnn.synchronize_device(self._device)

    def _fits_l1(self, buffers: _Buffers, stage: Stage) -> bool:
        try:
            self._dispatch(buffers, stage)
        except RuntimeError as error:
            if buffers.use_l1 and "L1" in gist(error):
                return False
            raise
        return True

    def _capture(self, graph: Graph, stage: Stage) -> None:
        def run() -> None:
            with recording() as nodes:
                self._dispatch(self._buffers[graph], stage)
            check_capture(nodes, stage.name)
            self._costs[stage] = count_costs(nodes, self.ops.weights, self.ops.products, self.ops.cores)

        self._traces[stage] = (MockTrace if self._claim.kind == "mock" else Trace)(self._device, run)

    def _dispatch(self, buffers: _Buffers, stage: Stage) -> None:
        self.ops.products.clear()
        self.ops.use_l1 = buffers.use_l1
        for name, result in stage.run(buffers.values).items():
            if name not in buffers.values:
                homes = tuple(self._home_for(x) for x in _parts(result))
                buffers.values[name] = homes if isinstance(result, tuple) else homes[0]
            for x, home in zip(_parts(result), _parts(buffers.values[name]), strict=True):
                ttnn.copy(x, home)

    def _home_for(self, x: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.empty(list(x.shape), x.dtype, ttnn.TILE_LAYOUT, self._device, ttnn.DRAM_MEMORY_CONFIG)


def _parts(value: ttnn.Tensor | tuple[ttnn.Tensor, ...]) -> tuple[ttnn.Tensor, ...]:
    return value if isinstance(value, tuple) else (value,)
