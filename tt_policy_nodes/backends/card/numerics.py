"""Weights shaped so that the card's matrix unit loses as little as it can.

The unit truncates a float32 left operand to 10 fraction bits and a right one to 9. It sums products in blocks of 8,
each rounded to 11 bits of the block's largest, which costs 3e-4 even on operands that need no truncation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tt_policy_nodes.backends.layers import Affine, padded

TILE = 32
TRUNCATION_BIAS = 3.5e-4  # the share that a value loses, on average, when it is truncated to 10 fraction bits
# Makes up for a product of two activations. The right one keeps a bit less, and so loses twice as much.
PRODUCT_GAIN = 1 + 3 * TRUNCATION_BIAS
_BLOCK, _HIGH_BITS = 8, 5


def tiles(size: int) -> int:
    return -(-size // TILE)


def divisors(number: int) -> list[int]:
    """The largest first."""
    return [divisor for divisor in range(number, 0, -1) if number % divisor == 0]


def _rounded(values: torch.Tensor, largest: torch.Tensor, bits: int) -> torch.Tensor:
    """To multiples of the step that leaves `largest` so many significant bits."""
    step = torch.ldexp(torch.ones_like(values), (largest.frexp().exponent - bits).clamp_min(-126))
    return torch.round(values / step) * step


def compensate_truncation(weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
    """A float32 layer rounded so that the unit truncates nothing off it, and scaled up by what other values lose.

    The input is truncated, and so is the product once more where a bias is added to it.
    """
    weight = weight * (1 + TRUNCATION_BIAS * (1 if bias is None else 2))
    return _rounded(weight, weight, 10), None if bias is None else _rounded(bias, bias, 11)


def compensate_norm(gain: torch.Tensor, divisors: Sequence[int]) -> torch.Tensor:
    """A float32 gain that makes up for what ttnn's norm truncates off its rows.

    A sharded norm also misjudges the variance, because it takes the reciprocals of its `divisors` in bfloat16.
    """
    variance = math.prod(count * float(torch.tensor(1 / count).bfloat16()) for count in divisors)
    gain = gain * math.sqrt(variance) * (1 + 2 * TRUNCATION_BIAS)
    return _rounded(gain, gain, 10)


def split_weights(layer: Affine) -> torch.Tensor:
    """`[high; low; whole; bias]`, whose product in bfloat16 with `[high | high | low | 1]` is good to about 15 bits.

    The high parts share one exponent in each block: 5 bits here, and the 7 of bfloat8_b for the input. The unit sums
    their products without rounding, and the other terms are too small for its rounding to matter.
    """
    whole = padded(layer.weight.T, tiles(layer.weight.shape[1]) * TILE)
    blocks = whole.unflatten(0, (-1, _BLOCK))
    high = _rounded(blocks, blocks.abs().amax(1, keepdim=True), _HIGH_BITS).flatten(0, 1)
    bias = torch.zeros(TILE, len(layer.bias))
    bias[0] = layer.bias.bfloat16()
    bias[_BLOCK] = layer.bias - bias[0]  # in a block of its own, so that it is not rounded to the high part's step
    return torch.cat([high, whole - high, whole, bias])
