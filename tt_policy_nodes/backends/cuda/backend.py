"""Graphs on an NVIDIA GPU, with a CUDA graph for each stage."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from tt_policy_nodes.backends.capturing import Captured, CapturingBackend, InputBuffer
from tt_policy_nodes.backends.cuda.gpu import explain, gpu_problem, is_interpreted
from tt_policy_nodes.backends.cuda.streams import GpuStream, InterpreterStream
from tt_policy_nodes.backends.graph import Backend, Call, Graph, Input, Pack, Pixels, Stage, Values
from tt_policy_nodes.backends.ops import Precision
from tt_policy_nodes.backends.torch_backend import TorchBackend
from tt_policy_nodes.backends.torch_ops import TorchOps
from tt_policy_nodes.errors import DeviceError, gist
from tt_policy_nodes.files import cache_folder

TILE = 8  # values; rows of bfloat16 then start at multiples of 16 bytes, which cuBLASLt's fast kernels need

log = logging.getLogger(__name__)


def open_gpu(device_id: int, float32: bool, threads: int | None) -> Backend:
    interpreted = is_interpreted()
    if not interpreted and (problem := gpu_problem(device_id, float32)):
        raise DeviceError(problem)
    if threads is not None:
        torch.set_num_threads(threads)
    try:
        if float32:
            return Float32Backend(None, None if interpreted else device_id)
        if interpreted:  # it cannot multiply bfloat16
            return CudaBackend(InterpreterStream(), torch.float32)
        return CudaBackend(GpuStream(device_id), torch.bfloat16)
    except RuntimeError as error:
        raise DeviceError(f"GPU {device_id} cannot be opened. {explain(error)}") from error


class Float32Backend(TorchBackend):
    """torch's own operations, one by one and at exact sizes: slow, and the reference for the other precision."""

    def explain(self, error: Exception) -> str:
        return explain(error)


@dataclass
class _Memory:
    """A graph's inputs and its stages' results. Its pool is its own, as another graph may run between two stages."""

    pool: Any
    values: dict[str, torch.Tensor]  # the latest of each name
    results: dict[Stage, Values] = field(default_factory=dict)


class CudaBackend(CapturingBackend):
    ops: TorchOps
    precision = "accurate"

    def __init__(self, stream: GpuStream | InterpreterStream, half: torch.dtype) -> None:
        super().__init__()
        self._stream = stream
        self._memory: dict[Graph, _Memory] = {}
        self._flops: dict[Stage, int] = {}
        torch.zeros(1, device=stream.device)  # so that a fault of the GPU itself is not blamed on Triton
        try:
            self.ops = _triton_ops(stream.device, half)
            kernels = "Triton kernels"
        except Exception as error:  # a failed import, a missing C compiler, or a GPU that this Triton does not know
            log.warning(
                "Triton cannot be used (%s), so the GPU runs torch's own operations, which is slower. Triton comes "
                "with torch's usual wheel, and needs a C compiler and Python's headers.",
                gist(error)[:300] or type(error).__name__,
            )
            self.ops = TorchOps(TILE, stream.device, half, static=True)
            kernels = "torch's own operations (without Triton)"
        self.description = (
            f"cuda with torch {torch.__version__} on {stream.name}, accurate precision "
            f"(GR00T's products in {str(half).removeprefix('torch.')}), {kernels}"
        )

    def release(self) -> None:
        super().release()
        self._memory.clear()
        self._flops.clear()

    def costs(self, stages: Sequence[Stage]) -> dict[str, dict[str, int]]:
        return {stage.name: {"flops": self._flops[stage]} for stage in stages if stage in self._flops}

    def explain(self, error: Exception) -> str:
        return explain(error)

    def close(self) -> None:
        try:
            self.release()
            torch.cuda.empty_cache()
        except RuntimeError as error:  # after a fault every call to the GPU fails again
            log.warning("The GPU was not released in good order: %s", explain(error))

    @torch.inference_mode()
    def _allocate(self, name: str, spec: Input | Pack) -> InputBuffer:
        shape = (spec.size,) if isinstance(spec, Pack) else (spec.rows, spec.width)
        staging = self._stream.pinned(torch.zeros(shape, dtype=torch.uint8 if isinstance(spec, Pixels) else None))
        on_device = staging.to(self._stream.device, copy=True)

        @torch.inference_mode()
        def write(values: torch.Tensor) -> None:
            # Every call ends with a wait, so no earlier upload still reads the pinned buffer.
            on_device.copy_(staging.copy_(values), non_blocking=True)

        return InputBuffer(spec.parts(on_device) if isinstance(spec, Pack) else {name: on_device}, write)

    def _warm_up(self, graph: Graph, inputs: Values) -> Iterator[None]:
        values = dict(inputs)
        for stage in graph.stages:
            self.ops.stop_if_cancelled()
            before = self.ops.flops
            try:
                with torch.inference_mode():
                    values.update(stage.run(values))
            except Exception as error:  # Triton's are no RuntimeError
                raise DeviceError(f"Warming up {graph.name}, {stage.name}, failed. {explain(error)}") from error
            self._flops[stage] = self.ops.flops - before
            yield
        self._stream.wait()
        self._memory[graph] = _Memory(self._stream.new_pool(), dict(inputs))

    @torch.inference_mode()
    def _capture(self, graph: Graph, stage: Stage) -> Captured:
        self.ops.stop_if_cancelled()
        memory = self._memory[graph]
        captured = self._stream.capture(partial(stage.run, dict(memory.values)), memory.pool)
        memory.results[stage] = captured.results  # kept, or the pool would hand their memory to a later stage
        memory.values.update(captured.results)
        return captured

    def _wait_at_border(self) -> None:
        self._stream.wait_for_all_but_last_stage()

    def _download(self, call: Call) -> dict[str, torch.Tensor]:
        memory = self._memory[call.graph]
        values = dict(memory.values)
        for stage in call.stages:  # two stages that set one name each have a tensor of their own
            values.update(memory.results[stage])
        # torch puts a non-blocking download in pinned memory.
        outputs = {name: values[name].to("cpu", non_blocking=True, copy=True) for name in call.outputs}
        self._stream.wait()
        return {name: x.float() for name, x in outputs.items()}


def _triton_ops(device: str, half: torch.dtype) -> TorchOps:
    """Runs one kernel, since Triton finds out only then whether it can compile."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder() / "triton"))
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # as the kernels were tuned; unset, Triton warns
    from tt_policy_nodes.backends.cuda.ops import TritonOps

    ops = TritonOps(TILE, device, half)
    square = torch.ones(16, 16)
    ops.linear(ops.constant(square, Precision.SINGLE), ops.make_linear(square, None, Precision.SINGLE))
    return ops
