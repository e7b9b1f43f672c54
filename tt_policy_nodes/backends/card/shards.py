"""Spreading a matrix over the cores for ttnn's sharded norm. Sizes are in tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import ttnn

from tt_policy_nodes.backends.card.numerics import TILE, divisors, tiles

_NARROWEST = 21  # one core takes a narrower row in less time than the exchanges and the change of layout cost
_MOST_TILES = 24  # on a core; the norm keeps several float32 copies of them in L1
_MOST_SHARED_ROWS = 2  # that all cores share; each row is one more exchange between them


@dataclass(frozen=True)
class Shards:
    grid: tuple[int, int]  # the cores that hold one, x and y
    size: tuple[int, int]  # its rows and columns
    by_width: bool = False  # each core has a part of every row
    turned: bool = False  # the matrix's rows run across the grid

    @property
    def tiles(self) -> int:
        return math.prod(self.size)

    @property
    def divisors(self) -> tuple[int, int]:
        """Of a row's mean: the values that one core has of it, and the cores that share it."""
        return TILE * self.size[1], math.prod(self.grid) if self.by_width else self.grid[self.turned]

    @property
    def memory(self) -> ttnn.MemoryConfig:
        cores = ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(self.grid[0] - 1, self.grid[1] - 1))
        order = ttnn.ShardOrientation.COL_MAJOR if self.turned else ttnn.ShardOrientation.ROW_MAJOR
        layout = ttnn.TensorMemoryLayout.WIDTH_SHARDED if self.by_width else ttnn.TensorMemoryLayout.BLOCK_SHARDED
        spec = ttnn.ShardSpec(ttnn.CoreRangeSet([cores]), [TILE * count for count in self.size], order)
        return ttnn.MemoryConfig(layout, ttnn.BufferType.L1, spec)

    @property
    def norm_program(self) -> ttnn.LayerNormShardedMultiCoreProgramConfig:
        return ttnn.LayerNormShardedMultiCoreProgramConfig(
            compute_with_storage_grid_size=self.grid,
            block_h=self.size[0],
            block_w=self.size[1],
            subblock_w=next(count for count in divisors(self.size[1]) if count <= 4),  # the float32 registers
            inplace=False,
        )


@cache
def plan_shards(shape: tuple[int, int], grid: tuple[int, int]) -> Shards | None:
    """For a matrix of this many values, the layout with the fewest tiles on a core. None where none pays or fits."""
    rows, columns = map(tiles, shape)
    if columns < _NARROWEST or shape[1] % TILE:
        return None
    plans = []
    for turned, (across, down) in ((False, grid), (True, grid[::-1])):
        parts, height = next(count for count in divisors(columns) if count <= across), math.ceil(rows / down)
        used = parts, math.ceil(rows / height)
        plans.append(Shards(used[::-1] if turned else used, (height, columns // parts), used[1] == 1, turned))
    if rows <= _MOST_SHARED_ROWS:
        grids = ((x, y) for x in range(grid[0], 0, -1) for y in range(1, grid[1] + 1) if columns % (x * y) == 0)
        plans += [Shards(used, (rows, columns // math.prod(used)), by_width=True) for used in grids]
    best = min(plans, key=lambda plan: plan.tiles)
    return best if best.tiles <= _MOST_TILES else None
