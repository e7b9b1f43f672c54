"""Weights shaped so that the card's matrix unit loses as little as it can.

The unit cuts a float32 left operand to 10 fraction bits and a right one to 9. It also rounds each run of 8 products to
11 bits of the largest, which costs 3e-4 even on operands that it takes whole.
"""

from __future__ import annotations

import torch

from tt_policy_nodes.backends.layers import Affine, padded

TILE = 32
CUT_LOSS = 3.5e-4  # by how much, on average, the cut to 10 bits shrinks a value
_RUN, _RUN_BITS = 8, 5


def _rounded(values: torch.Tensor, exponents: torch.Tensor, bits: int) -> torch.Tensor:
    step = torch.ldexp(torch.ones_like(values), (exponents - bits).clamp_min(-126))
    return torch.round(values / step) * step


def uncut(weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
    """A float32 layer rounded to what the unit takes whole, and grown by what cutting the input and the sums takes."""
    weight = weight * (1 + CUT_LOSS * (1 if bias is None else 2))
    return _rounded(weight, weight.frexp().exponent, 10), None if bias is None else _rounded(
        bias, bias.frexp().exponent, 11
    )


def split_weights(layer: Affine) -> torch.Tensor:
    """`[high; low; whole; bias]`, whose product in bfloat16 with `[high | high | low | 1]` is good to about 15 bits.

    The high parts share one exponent in each run: 5 bits here, and the 7 of bfloat8_b for the input. Their products
    then lie on the unit's grid and are summed exactly, and the other terms are too small for its rounding to matter.
    """
    whole = padded(layer.weight.T, -(-layer.weight.shape[1] // TILE) * TILE)
    runs = whole.unflatten(0, (-1, _RUN))
    high = _rounded(runs, runs.abs().amax(1, keepdim=True).frexp().exponent, _RUN_BITS).flatten(0, 1)
    bias = torch.zeros(TILE, len(layer.bias))
    bias[0] = layer.bias.bfloat16()
    bias[_RUN] = layer.bias - bias[0]  # in a run of its own
    return torch.cat([high, whole - high, whole, bias])
