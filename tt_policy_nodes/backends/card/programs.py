"""Launching one of the kernels in `kernels/` as a single program."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import ttnn

from tt_policy_nodes.backends.card.ops import TILE_BYTES

_BUFFERS = 64  # that a core can have; ttnn wants an unpacking mode for each


@dataclass(frozen=True)
class Buffer:
    """A circular buffer in each core's L1, which holds tiles of a tensor or of a type."""

    content: ttnn.Tensor | ttnn.DataType
    tiles: int = 2
    for_matmul: bool = False  # other float32 buffers bypass the matrix unit, which would truncate them

    @property
    def dtype(self) -> ttnn.DataType:
        return self.content.dtype if isinstance(self.content, ttnn.Tensor) else self.content

    @property
    def page_bytes(self) -> int:
        """A tile's, or a row's for pixels, which have no tiles."""
        if isinstance(self.content, ttnn.Tensor) and self.content.layout == ttnn.ROW_MAJOR_LAYOUT:
            return int(self.content.buffer_aligned_page_size())
        return TILE_BYTES[self.dtype]


@cache
def _source(*names: str) -> str:
    return "\n".join((Path(__file__).with_name("kernels") / name).read_text() for name in names)


@cache
def _needs(kernel: str, role: str, macro: str) -> bool:
    """Each set of macros is compiled anew, so the arithmetic, which takes longest, gets only those that it reads."""
    if role != "COMPUTE" or macro.startswith(("CB_", "BYTES_")):
        return True
    own = re.sub(r"#if defined\(READER\).*#elif", "", _source("compute.h", f"{kernel}.cpp"), flags=re.DOTALL)
    return bool(re.search(rf"\b{macro}\b", re.sub("//.*", "", own)))


@cache
def _split_work(items: int, grid: tuple[int, int]) -> tuple[ttnn.CoreRangeSet, ttnn.RuntimeArgs]:
    """The cores, and for each its first item and the one after its last."""
    count = min(items, grid[0] * grid[1])
    cores, shares = ttnn.num_cores_to_corerangeset(count, ttnn.CoreCoord(*grid), True), ttnn.RuntimeArgs()
    for index, core in enumerate(ttnn.corerange_to_cores(cores, row_wise=True)):
        shares[core.x][core.y] = [index * items // count, (index + 1) * items // count]
    return cores, shares


def launch(
    kernel: str,
    items: int,
    grid: tuple[int, int],
    buffers: Mapping[str, Buffer],
    constants: Mapping[str, float],
    passes: int = 4,
    all_registers: bool = False,
) -> None:
    """Spread `items` over the grid. The kernel sees each buffer and constant as a macro, a float as its bits.

    A program reads its addresses from this description alone, so it is built again for every call.
    With `all_registers` it has eight registers for float32 tiles, where the packer otherwise keeps four of them.
    """
    cores, shares = _split_work(items, grid)
    tensors = {name: buffer.content for name, buffer in buffers.items() if isinstance(buffer.content, ttnn.Tensor)}
    macros = {
        name: int(np.float32(value).view(np.uint32) if isinstance(value, float) else value)
        for name, value in constants.items()
    }
    layouts: list[int] = []
    descriptors, modes = [], [ttnn.UnpackToDestMode.Default] * _BUFFERS
    for index, name in enumerate([*tensors, *(name for name in buffers if name not in tensors)]):
        buffer, size = buffers[name], buffers[name].page_bytes
        macros |= {f"CB_{name}": index, f"BYTES_{name}": size}
        descriptors.append(
            ttnn.CBDescriptor(buffer.tiles * size, cores, [ttnn.CBFormatDescriptor(index, buffer.dtype, size)])
        )
        if buffer.dtype == ttnn.float32 and not buffer.for_matmul:
            modes[index] = ttnn.UnpackToDestMode.UnpackToDestFp32
        if name in tensors:
            macros[f"LAYOUT_{name}"] = len(layouts)
            layouts += ttnn.TensorAccessorArgs(tensors[name]).get_compile_time_args()

    compute = ttnn.ComputeConfigDescriptor(
        math_fidelity=ttnn.MathFidelity[f"HiFi{passes}"], fp32_dest_acc_en=True, math_approx_mode=False
    )
    compute.unpack_to_dest_mode, compute.dst_full_sync_en = modes, all_registers
    roles = (
        ("READER", "dataflow.h", ttnn.ReaderConfigDescriptor()),
        ("WRITER", "dataflow.h", ttnn.WriterConfigDescriptor()),
        ("COMPUTE", "compute.h", compute),
    )
    addresses = [tensor.buffer_address() for tensor in tensors.values()]
    kernels = [
        ttnn.KernelDescriptor(
            kernel_source=_source(header, f"{kernel}.cpp"),
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=cores,
            compile_time_args=[] if role == "COMPUTE" else layouts,
            defines=[(name, str(value)) for name, value in {**macros, role: 1}.items() if _needs(kernel, role, name)],
            runtime_args=shares,
            common_runtime_args=addresses,
            config=config,
        )
        for role, header, config in roles
        if f"defined({role})" in _source(f"{kernel}.cpp")
    ]
    ttnn.generic_op(list(tensors.values()), ttnn.ProgramDescriptor(kernels=kernels, cbs=descriptors))
