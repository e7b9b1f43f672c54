"""Graphs run one operation after another, at each call's exact sizes."""

from __future__ import annotations

import logging
from collections.abc import Generator, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from tt_policy_nodes.backends.cpu.library import cpu_features, load_kernels
from tt_policy_nodes.backends.cpu.ops import CpuOps
from tt_policy_nodes.backends.graph import Backend, Call, Pixels, Stage
from tt_policy_nodes.backends.torch_ops import TorchOps
from tt_policy_nodes.errors import DeviceError

log = logging.getLogger(__name__)


def cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is slower than float32."""
    return "avx512_bf16" in cpu_features()


def cpu_ops(tile: int = 1, half: torch.dtype = torch.float32) -> TorchOps:
    try:
        return CpuOps(load_kernels(), tile, half)
    except DeviceError as error:
        log.warning("The planner's CPU kernels cannot be built (%s), so plans are slower. They need gcc.", error)
        return TorchOps(tile, "cpu", half)


class TorchBackend(Backend):
    """There is nothing to allocate or capture. `fast` gives GR00T bfloat16 products on a CPU that has them."""

    ops: TorchOps

    def __init__(self, threads: int | None, gpu: int | None, fast: bool = False) -> None:
        if threads is not None:
            torch.set_num_threads(threads)
        if gpu is not None and gpu >= torch.cuda.device_count():
            raise DeviceError(f"torch {torch.__version__} sees no CUDA device {gpu}. Use backend:=torch for the CPU.")
        if fast and cpu_has_bfloat16():
            self.precision, half, numbers = "fast", torch.bfloat16, "fast precision (GR00T's products in bfloat16)"
        else:
            self.precision, half, numbers = "float32", torch.float32, "float32"
        self.ops = cpu_ops(half=half) if gpu is None else TorchOps(device=f"cuda:{gpu}", half=half)
        self._flops: WeakKeyDictionary[Stage, int] = WeakKeyDictionary()
        where = f"the CPU, {torch.get_num_threads()} thread(s)" if gpu is None else torch.cuda.get_device_name(gpu)
        self.description = f"torch {torch.__version__} in {numbers} on {where}"
        if isinstance(self.ops, CpuOps):
            self.description += ", with our kernels for the planner"
        if fast and self.precision != "fast":
            self.description += " (the fast precision needs a CPU with AVX-512 BF16)"

    def run(self, call: Call) -> Generator[None, None, dict[str, Tensor]]:
        values = {
            name: x.to(self.ops.device, None if isinstance(call.graph.inputs.get(name), Pixels) else torch.float32)
            for name, x in {**call.inputs, **call.late_inputs()}.items()
        }
        for index, stage in enumerate(call.stages):
            if index:
                yield
            before = self.ops.flops
            with torch.inference_mode():
                values.update(stage.run(values))
            self._flops[stage] = self.ops.flops - before
        return {name: values[name].cpu().float() for name in call.outputs}

    def costs(self, stages: Sequence[Stage]) -> dict[str, dict[str, int]]:
        return {stage.name: {"flops": self._flops[stage]} for stage in stages}
