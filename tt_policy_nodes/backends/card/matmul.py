"""One rule that turns a product's shape and the device's grid into a matmul program. Sizes are in tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

BUFFER_BUDGET = 700 << 10  # bytes of each core's L1 for a matmul's own buffers; the rest holds activations
_WIDE_TILE = 4096  # bytes; sums are kept in float32
_REGISTERS = 4  # float32 tiles that a core accumulates at once
_WIDEST_SHARE = BUFFER_BUDGET // _WIDE_TILE - 6  # columns on one core whose bias leaves room for the smallest block
_LONGEST_STEP = 8  # tiles of the inner axis; short steps let reading the next one overlap multiplying


@dataclass(frozen=True)
class MatmulPlan:
    shared: Literal["left", "right", "both"]  # which operand is read once and sent to all cores that need it
    cores: int
    per_core: tuple[int, int]  # rows and columns of the output
    block: tuple[int, int]  # the part of that which is in L1 at one time
    subblock: tuple[int, int]
    step: int  # along the inner axis, ttnn's `in0_block_w`


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(number, 0, -1) if number % divisor == 0]


@cache
def plan_matmul(shape: tuple[int, int, int], grid: tuple[int, int], tile_bytes: tuple[int, int, int]) -> MatmulPlan:
    """`shape` is rows, inner size and columns, `grid` is x and y, and `tile_bytes` are for left, right and output.

    Of the three ways to share operands, the one that leaves each core the fewest output tiles wins, if it fits.
    """
    (rows, inner, columns), (across, down) = shape, grid
    layouts: dict[Literal["left", "right", "both"], tuple[int, int]] = {
        "left": (rows, math.ceil(columns / (across * down))),
        "right": (math.ceil(rows / (across * down)), columns),
        "both": (math.ceil(rows / down), math.ceil(columns / across)),
    }
    shared = min(
        layouts, key=lambda name: (layouts[name][1] > _WIDEST_SHARE, math.prod(layouts[name]), sum(layouts[name]))
    )
    height, width = layouts[shared]

    def fits(block: tuple[int, int], step: int) -> bool:
        copies = 1 if step == inner and block == (height, width) else 2
        operands = copies * step * (block[0] * tile_bytes[0] + block[1] * tile_bytes[1])
        return operands + math.prod(block) * (tile_bytes[2] + _WIDE_TILE) + width * _WIDE_TILE <= BUFFER_BUDGET

    # Steps of one tile spill the sums after every product, so an inner size without small divisors goes in one step.
    steps = sorted(_divisors(inner), key=lambda step: (step == 1, step > _LONGEST_STEP, abs(step - _LONGEST_STEP)))
    blocks = sorted(((h, w) for h in _divisors(height) for w in _divisors(width)), key=math.prod, reverse=True)
    block, step = next((block, step) for block in blocks for step in steps if fits(block, step))
    subblocks = ((h, w) for h in _divisors(block[0]) for w in _divisors(block[1]) if h * w <= _REGISTERS)
    subblock = max(subblocks, key=lambda size: (math.prod(size), size[1]))
    cores = math.ceil(rows / height) * math.ceil(columns / width)
    return MatmulPlan(shared, cores, (height, width), block, subblock, step)
