"""Laying values out in the card's tiles, on the host. It needs no ttnn."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from tt_policy_nodes.backends.card.numerics import TILE, tiles
from tt_policy_nodes.backends.graph import Pack
from tt_policy_nodes.backends.layers import padded

BAND = 4  # rows that the vector unit takes at once
BAND_WIDTH = TILE * TILE // BAND  # the columns of a band that fill a tile
_FACE = TILE // 2  # in memory a tile is four squares with this edge, one after another


class PackTiles:
    """A column of `count` tiles that holds each part, row of tiles after row of tiles, from its tile in `starts` on.

    Tiles are interleaved over the DRAM banks and a view must start in the first, so starts are multiples of `banks`.
    """

    def __init__(self, pack: Pack, banks: int) -> None:
        self._pack, self.count = pack, 0
        self.starts: dict[str, int] = {}
        for name, (rows, width) in pack.shapes.items():
            self.starts[name] = -(-self.count // banks) * banks
            self.count = self.starts[name] + tiles(rows) * tiles(width)

    def writer(self, memory: np.ndarray) -> Callable[[np.ndarray], None]:
        """A function that copies a pack's buffer into this float32 memory."""
        runs, sources, targets = [], [], []
        for name, part in self._pack.parts(np.arange(self._pack.size)).items():
            (rows, width), across = part.shape, tiles(part.shape[1])
            if rows % TILE == 0 and (width <= _FACE or width % TILE == 0):
                # The large parts are like this. Each row of a face moves as one item, which is several times quicker.
                faces = memory[self.starts[name] * TILE**2 :][: rows * across * TILE]
                by_rows = faces.reshape(-1, across, 2, 2, _FACE, _FACE).transpose(0, 2, 4, 1, 3, 5)
                used = by_rows[..., :1, :width] if width <= _FACE else by_rows
                runs.append((slice(part[0, 0], part[-1, -1] + 1), used.view(f"V{4 * used.shape[-1]}")))
            else:
                row, column = np.indices(part.shape, sparse=True)
                tile = self.starts[name] + row // TILE * across + column // TILE
                face = 4 * tile + row % TILE // _FACE * 2 + column % TILE // _FACE
                sources += part.ravel().tolist()
                targets += ((face * _FACE + row % _FACE) * _FACE + column % _FACE).ravel().tolist()
        source, target = np.array(sources, int), np.array(targets, int)

        def write(values: np.ndarray) -> None:
            memory[target] = values.take(source)
            for span, items in runs:
                items[:] = values[span].view(items.dtype).reshape(items.shape)

        return write


def as_bands(row: torch.Tensor) -> torch.Tensor:
    """A row as a column of tiles, laid out as kernels/norm.cpp gathers a band of four such rows."""
    faces = padded(row, 1, -(-row.shape[1] // BAND_WIDTH) * BAND_WIDTH).reshape(-1, 2, 2, _FACE // BAND, 1, _FACE)
    return faces.expand(-1, -1, -1, -1, BAND, -1).permute(0, 1, 3, 4, 2, 5).reshape(-1, TILE)
