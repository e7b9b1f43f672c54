"""Small uses of each operation that has a form of its own on the card. Each takes any `Ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import torch

from tt_policy_nodes.backends.layers import padded
from tt_policy_nodes.backends.ops import MASKED, Activation, Heads, Ops, PatchGrid, Precision, Tensor

Case: TypeAlias = Callable[[Ops], Tensor]  # or a tuple of them

COARSE, HALF, SINGLE, SPLIT = Precision


def normal(ops: Ops, precision: Precision, *shape: int, mean: float = 0.0, std: float = 1.0) -> Tensor:
    values = mean + std * torch.randn(shape)
    return ops.constant(values if precision.wide else values.bfloat16().float(), precision)


def key_mask(ops: Ops, precision: Precision, queries: int, keys: int, visible: int) -> Tensor:
    return ops.constant(
        padded(torch.zeros(1 if precision.wide else queries, visible), 1 if precision.wide else queries, keys, MASKED),
        precision,
    )


def product(precision: Precision, rows: int, inner: int, columns: int, activation: Activation | None = None) -> Case:
    def run(ops: Ops) -> Tensor:
        layer = ops.make_linear(torch.randn(columns, inner) / inner**0.5, torch.randn(columns), precision, activation)
        return ops.linear(normal(ops, precision, rows, inner), layer)

    return run


def norm(
    precision: Precision,
    rows: int,
    width: int,
    terms: int,
    gated: bool = False,
    mean: float = 30.0,
    rms: bool = False,
    affine: bool = True,
) -> Case:
    def run(ops: Ops) -> Tensor:
        gain, bias = (torch.randn(width) if wanted else None for wanted in (affine, affine and not rms))
        layer = ops.make_norm(gain, bias, 1e-5, precision, rms)
        gate = normal(ops, precision, 1, width) if gated else None
        parts = [normal(ops, precision, rows, width, mean=mean * (index == 0)) for index in range(terms)]
        total, y = ops.add_norm(parts, gate, layer)
        return ops.total(total), y

    return run


def attention(precision: Precision, batch: int, rows: int, visible: int, size: int = 32) -> Case:
    def run(ops: Ops) -> Tensor:
        qkv = normal(ops, precision, batch * rows, 6 * size, std=0.7)
        return ops.attention(qkv, Heads(2, 2, size, precision), batch, key_mask(ops, precision, rows, rows, visible))

    return run


def cross_attention(precision: Precision, rows: int, keys: int, visible: int, size: int, count: int = 2) -> Case:
    def run(ops: Ops) -> Tensor:
        heads = Heads(count, 2, size, precision, exact=precision is SPLIT)
        context = ops.keys(normal(ops, precision, keys, 4 * size), heads)
        q = normal(ops, precision, rows, count * size, std=0.3)
        return ops.cross_attention(q, context, heads, key_mask(ops, precision, rows, keys, visible))

    return run


def rotated_attention(batch: int, rows: int, size: int, count: int, normed: bool) -> Case:
    def run(ops: Ops) -> Tensor:
        qkv, angles = (
            normal(ops, HALF, batch * rows, (count + 4) * size, std=0.4),
            9 * torch.rand(rows, size // 2).repeat(1, 2),
        )
        cos, sin = (ops.constant(x.bfloat16().float(), HALF) for x in (angles.cos(), angles.sin()))
        q_norm, k_norm = (ops.make_norm(torch.rand(size) / 2, None, 1e-6, HALF, rms=True) for _ in range(2))
        heads, mask = Heads(count, 2, size, HALF), key_mask(ops, HALF, rows, rows, rows - 9)
        return ops.attention(qkv, heads, batch, mask, (cos, sin), (q_norm, k_norm) if normed else None)

    return run


def solver_update(ops: Ops) -> Tensor:
    return ops.weighted_sum([(normal(ops, SINGLE, 64, 96), normal(ops, SINGLE, 1, 96)) for _ in range(3)])


def rearranging(ops: Ops) -> Tensor:
    x = normal(ops, SINGLE, 192, 96)
    parts = [ops.group_means(x, 3), ops.first_rows(x, 3), normal(ops, SINGLE, 1, 96)]
    repeated = ops.add(x, normal(ops, SINGLE, 64, 96), "gelu")
    return ops.pad_rows(ops.concat(parts, 0), 64), ops.transpose(repeated, 3), ops.fold_rows("min", x)


# The largest relative RMS error of each.
CASES: dict[str, tuple[Case, float]] = {
    "split product": (product(SPLIT, 64, 256, 96, "gelu_tanh"), 8e-5),
    "split product of odd sizes": (product(SPLIT, 5, 9, 5), 8e-5),
    "single product": (product(SINGLE, 4224, 64, 64, "gelu"), 8e-4),
    "half product": (product(HALF, 96, 512, 160, "silu"), 8e-3),
    "coarse product": (product(COARSE, 64, 132, 96, "relu"), 1.2e-2),
    "half product on a turned grid": (product(HALF, 352, 512, 1152), 8e-3),
    "norm of three rows": (norm(SINGLE, 3, 128, 1), 5e-6),
    "norm of more rows than cores": (norm(SINGLE, 4416, 64, 2), 5e-6),
    "gated norm into a split operand": (norm(SPLIT, 32, 256, 2, gated=True), 2e-5),
    "norm of a row of eleven tiles": (norm(SINGLE, 40, 352, 2, gated=True), 5e-6),
    "widest norm": (norm(SPLIT, 32, 1024, 1), 2e-5),
    "half norm of two terms": (norm(HALF, 64, 1536, 2, mean=0.0), 5e-3),
    "half norm of three terms": (norm(HALF, 352, 1152, 3, mean=0.0), 6e-3),
    "half RMS norm": (norm(HALF, 88, 512, 1, mean=0.0, rms=True), 5e-3),
    "half RMS norm in shards": (norm(HALF, 192, 2048, 2, mean=0.0, rms=True), 5e-3),
    "wide attention": (attention(SPLIT, 2, 64, 37), 2.5e-3),
    "wide cross-attention": (cross_attention(SINGLE, 32, 160, 117, 32), 2.5e-3),
    "split cross-attention": (cross_attention(SPLIT, 32, 256, 230, 32), 2e-4),
    "half attention": (attention(COARSE, 1, 64, 41, size=64), 3e-3),
    "half cross-attention": (cross_attention(COARSE, 64, 224, 200, 64), 3e-3),
    "grouped cross-attention": (cross_attention(HALF, 32, 64, 50, 32, count=4), 3e-3),
    "half attention whose heads share tiles": (attention(COARSE, 2, 64, 51, size=48), 3e-3),
    "long attention whose heads share tiles": (attention(HALF, 1, 480, 460, size=80), 3e-3),
    "attention with very wide heads": (attention(HALF, 1, 64, 41, size=256), 3e-3),
    "attention with head norms and RoPE": (rotated_attention(1, 96, 128, 4, normed=True), 6e-3),
    "attention with RoPE": (rotated_attention(2, 64, 64, 2, normed=False), 6e-3),
    "solver update": (solver_update, 2e-7),
    "rearranging": (rearranging, 2e-7),
}
# Where stock operations have another limit than our kernels. None is for what they refuse.
STOCK_LIMITS: dict[str, float | None] = {
    **{name: 3e-2 for name in CASES if "attention" in name and not name.startswith(("wide", "split"))},
    **dict.fromkeys(name for name in CASES if "share tiles" in name),
    "split cross-attention": 2.5e-3,
}
PATCH_GRIDS = [PatchGrid(2, 4, 6, 16, 2, 32), PatchGrid(3, 6, 10, 14, 2, 64), PatchGrid(1, 16, 16, 14, 1, 256)]
