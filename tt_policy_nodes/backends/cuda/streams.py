"""Capturing and queueing work on a GPU, and the stand-in for both where Triton's interpreter runs on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tt_policy_nodes.backends.graph import Values


class CudaGraph:
    """One stage. Each replay writes `results` anew, at the same addresses."""

    def __init__(self, run: Callable[[], Values], pool: Any) -> None:
        self._graph = torch.cuda.CUDAGraph()
        # The nodes' threads use torch meanwhile, which the default mode would take for a breach of the capture.
        with torch.cuda.graph(self._graph, pool, capture_error_mode="thread_local"):
            self.results = run()

    def replay(self) -> None:
        self._graph.replay()

    def release(self) -> None:
        self._graph.reset()


class InterpretedGraph:
    """Like a CUDA graph it reads the tensors that it was captured with, and writes into its first results."""

    def __init__(self, run: Callable[[], Values]) -> None:
        self._run, self.results = run, run()

    @torch.inference_mode()
    def replay(self) -> None:
        for name, result in self._run().items():
            homes = self.results[name]
            for home, x in zip(homes, result, strict=True) if isinstance(result, tuple) else [(homes, result)]:
                home.copy_(x)

    def release(self) -> None:
        pass


class GpuStream:
    """The device thread's queue on one GPU."""

    def __init__(self, device_id: int) -> None:
        torch.cuda.set_device(device_id)  # for this thread; Triton launches on the current device
        self.device, self.name = f"cuda:{device_id}", f"GPU {device_id} ({torch.cuda.get_device_name(device_id)})"
        self._stage_end = torch.cuda.Event()

    def pinned(self, x: torch.Tensor) -> torch.Tensor:
        return x.pin_memory()

    def new_pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def capture(self, run: Callable[[], Values], pool: Any) -> CudaGraph:
        return CudaGraph(run, pool)

    def wait_for_all_but_last_stage(self) -> None:
        """Call it after each stage. The last one keeps the GPU busy while the host queues the next."""
        earlier, self._stage_end = self._stage_end, torch.cuda.Event()
        self._stage_end.record()
        earlier.synchronize()

    def wait(self) -> None:
        torch.cuda.current_stream().synchronize()


class InterpreterStream:
    """Everything runs at once, on the CPU."""

    device, name = "cpu", "the CPU, in Triton's interpreter"

    def pinned(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def new_pool(self) -> Any:
        return object()

    def capture(self, run: Callable[[], Values], pool: Any) -> InterpretedGraph:
        return InterpretedGraph(run)

    def wait_for_all_but_last_stage(self) -> None:
        pass

    def wait(self) -> None:
        pass
