"""A graph's inputs in the card's DRAM, and their uploads."""

from __future__ import annotations

import math

import numpy as np
import torch
import ttnn

from tt_policy_nodes.backends.capturing import InputBuffer
from tt_policy_nodes.backends.card.numerics import TILE
from tt_policy_nodes.backends.card.ops import StockOps, tiles
from tt_policy_nodes.backends.card.weight_cache import tiled
from tt_policy_nodes.backends.graph import Input, Pack, Pixels

_FACE = TILE // 2  # in memory a tile is four squares with this edge, one after another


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
    places, starts, count = tile_places(pack, banks)
    on_host = tiled(torch.zeros(count * TILE, TILE), ttnn.float32)
    whole = ttnn.to_device(on_host, device)
    memory = _memory_of(on_host).view(np.float32)

    def view(name: str, shape: tuple[int, int]) -> ttnn.Tensor:
        padded = [tiles(size) * TILE for size in shape]
        own = ttnn.narrow(whole, 0, starts[name] * TILE, math.prod(padded) // TILE)
        return ttnn.reshape(ttnn.experimental.view(own, padded), ttnn.Shape(shape), ttnn.Shape(padded))

    def write(values: torch.Tensor) -> None:
        memory[places] = values.numpy()
        ttnn.copy_host_to_device_tensor(on_host, whole)

    return InputBuffer({name: view(name, shape) for name, shape in pack.shapes.items()}, write)


def _memory_of(on_host: ttnn.Tensor) -> np.ndarray:
    """Its bytes. Writing there saves ttnn's conversion, and is safe because every call ends by waiting for the card."""
    return torch.from_dlpack(on_host.host_buffer().get_shard(ttnn.MeshCoordinate(0, 0))).numpy()


def tile_places(pack: Pack, banks: int) -> tuple[np.ndarray, dict[str, int], int]:
    """Where each value of a pack lies in a column of tiles, each part's first tile, and the number of tiles.

    Tiles go round the DRAM banks in turn, and a view must start in the first bank.
    """
    places, starts, end = np.full(pack.size, -1), {}, 0  # the gaps between parts land in a spare last tile
    for name, part in pack.parts(places).items():
        starts[name] = -(-end // banks) * banks
        row, column = np.indices(part.shape, sparse=True)
        tile = starts[name] + row // TILE * tiles(part.shape[1]) + column // TILE
        face = 4 * tile + row % TILE // _FACE * 2 + column % TILE // _FACE
        part[:] = (face * _FACE + row % _FACE) * _FACE + column % _FACE
        end = int(tile.max()) + 1
    return places, starts, end + 1
