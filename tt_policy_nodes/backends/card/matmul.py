"""Turns a product's shape and the device's grid into the matmul program that the model finds quickest.

Sizes are in tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal, TypeAlias

from tt_policy_nodes.backends.card.numerics import divisors
from tt_policy_nodes.backends.card.timing import LIKELY, Matmul

Shared: TypeAlias = Literal["left", "right", "both"]  # which operand is read once and sent to all cores that need it

BUFFER_BUDGET = 700 << 10  # bytes of each core's L1 for a matmul's own buffers; the rest holds activations
_WIDE_TILE = 4096  # bytes; sums are kept in float32
_REGISTERS = 4  # float32 tiles that a core accumulates at once


@dataclass(frozen=True)
class MatmulPlan:
    shared: Shared
    cores: int
    per_core: tuple[int, int]  # rows and columns of the output
    block: tuple[int, int]  # the part of that which is in L1 at one time
    subblock: tuple[int, int]
    step: int  # along the inner axis, ttnn's `in0_block_w`
    turned: bool = False  # the output's rows run across the grid, ttnn's `transpose_mcast`

    def modelled(
        self, shape: tuple[int, int, int], tile_bytes: tuple[int, ...], passes: int, activation: str | None = None
    ) -> Matmul:
        blocks = self.per_core[0] // self.block[0], self.per_core[1] // self.block[1]
        operands = tile_bytes[0], tile_bytes[1]
        return Matmul(shape, operands, self.shared, self.cores, self.per_core, self.step, passes, activation, blocks)


@cache
def plan_matmul(
    shape: tuple[int, int, int],
    grid: tuple[int, int],
    tile_bytes: tuple[int, int, int],
    passes: int = 4,
    activation: str | None = None,
) -> MatmulPlan:
    """`shape` is rows, inner size and columns, `grid` is x and y, and `tile_bytes` are for left, right and output."""
    plans = _plans_that_fit(shape, grid, tile_bytes)
    return min(plans, key=lambda plan: plan.modelled(shape, tile_bytes, passes, activation).time(LIKELY)[1])


def _layouts(rows: int, columns: int, grid: tuple[int, int]) -> Iterator[tuple[Shared, int, int, bool]]:
    """With the rows and columns on each core, and whether it is turned."""
    for share in (1, 2, 3):  # sending to fewer cores is quicker
        yield "left", rows, min(columns, share * math.ceil(columns / math.prod(grid))), False
    yield "right", math.ceil(rows / math.prod(grid)), columns, False
    for turned, (across, down) in ((False, grid), (True, grid[::-1])):
        yield "both", math.ceil(rows / down), math.ceil(columns / across), turned


def _plans_that_fit(
    shape: tuple[int, int, int], grid: tuple[int, int], tile_bytes: tuple[int, int, int]
) -> Iterator[MatmulPlan]:
    """Each layout with its largest block, since every further block reads an operand again, and with each step."""
    rows, inner, columns = shape

    def fits(per_core: tuple[int, int], block: tuple[int, int], step: int) -> bool:
        copies = 1 if step == inner and block == per_core else 2
        operands = copies * step * (block[0] * tile_bytes[0] + block[1] * tile_bytes[1])
        return operands + math.prod(block) * (tile_bytes[2] + _WIDE_TILE) + per_core[1] * _WIDE_TILE <= BUFFER_BUDGET

    for shared, height, width, turned in _layouts(rows, columns, grid):
        per_core, cores = (height, width), math.ceil(rows / height) * math.ceil(columns / width)
        for block in sorted(product(divisors(height), divisors(width)), key=math.prod, reverse=True):
            if steps := [step for step in divisors(inner) if fits(per_core, block, step)]:
                subblocks = ((h, w) for h in divisors(block[0]) for w in divisors(block[1]) if h * w <= _REGISTERS)
                subblock = max(subblocks, key=lambda size: (math.prod(size), size[1]))
                yield from (MatmulPlan(shared, cores, per_core, block, subblock, step, turned) for step in steps)
                break
