"""A graph's inputs in the card's DRAM, and their uploads."""

from __future__ import annotations

import math

import numpy as np
import torch
import ttnn

from tt_policy_nodes.backends.capturing import InputBuffer
from tt_policy_nodes.backends.card.numerics import TILE, tiles
from tt_policy_nodes.backends.card.ops import StockOps
from tt_policy_nodes.backends.card.tiling import PackTiles
from tt_policy_nodes.backends.card.weight_cache import tiled
from tt_policy_nodes.backends.graph import Input, Pack, Pixels


def input_buffer(device: ttnn.MeshDevice, name: str, spec: Input) -> InputBuffer:
    dtype = StockOps.dtype(spec.precision)
    tensor = ttnn.to_device(tiled(torch.zeros(spec.rows, spec.width), dtype), device)
    return InputBuffer({name: tensor}, lambda values: ttnn.copy_host_to_device_tensor(tiled(values, dtype), tensor))


def pixel_buffer(device: ttnn.MeshDevice, name: str, spec: Pixels) -> InputBuffer:
    on_host = ttnn.from_torch(torch.zeros(spec.rows, spec.width, dtype=torch.uint8), dtype=ttnn.uint8)
    tensor, memory = ttnn.to_device(on_host, device), _memory_of(on_host).reshape(spec.rows, spec.width)

    def write(values: torch.Tensor) -> None:
        memory[:] = values.numpy()
        ttnn.copy_host_to_device_tensor(on_host, tensor)

    return InputBuffer({name: tensor}, write)


def pack_buffer(device: ttnn.MeshDevice, pack: Pack) -> InputBuffer:
    """One column of tiles holds all parts. Each part is a view of it, so no program has to take the pack apart."""
    banks = ttnn.get_memory_view(device, ttnn.BufferType.DRAM).num_banks
    layout = PackTiles(pack, banks)
    on_host = tiled(torch.zeros(layout.count * TILE, TILE), ttnn.float32)
    whole = ttnn.to_device(on_host, device)
    fill = layout.writer(_memory_of(on_host).view(np.float32))

    def view(name: str, shape: tuple[int, int]) -> ttnn.Tensor:
        padded = [tiles(size) * TILE for size in shape]
        own = ttnn.narrow(whole, 0, layout.starts[name] * TILE, math.prod(padded) // TILE)
        return ttnn.reshape(ttnn.experimental.view(own, padded), ttnn.Shape(shape), ttnn.Shape(padded))

    def write(values: torch.Tensor) -> None:
        fill(values.numpy())
        ttnn.copy_host_to_device_tensor(on_host, whole)

    return InputBuffer({name: view(name, shape) for name, shape in pack.shapes.items()}, write)


def _memory_of(on_host: ttnn.Tensor) -> np.ndarray:
    """Its bytes. Writing there saves ttnn's conversion, and is safe because every call ends by waiting for the card."""
    return torch.from_dlpack(on_host.host_buffer().get_shard(ttnn.MeshCoordinate(0, 0))).numpy()
