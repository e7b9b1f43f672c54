"""Small uses of each operation that has a form of its own on the card. Each takes any `Ops`."""

import torch

from tt_policy_nodes.backends.layers import padded
from tt_policy_nodes.backends.ops import MASKED, Heads, PatchGrid, Precision

COARSE, HALF, SINGLE, SPLIT = Precision


def normal(ops, precision, *shape, mean=0.0, std=1.0):
    values = mean + std * torch.randn(shape)
    return ops.constant(values if precision.wide else values.bfloat16().float(), precision)


def key_mask(ops, precision, queries, keys, visible):
    return ops.constant(
        padded(torch.zeros(1 if precision.wide else queries, visible), 1 if precision.wide else queries, keys, MASKED),
        precision,
    )


def product(precision, rows, inner, columns, activation=None):
    def run(ops):
        layer = ops.make_linear(torch.randn(columns, inner) / inner**0.5, torch.randn(columns), precision, activation)
        return ops.linear(normal(ops, precision, rows, inner), layer)

    return run


def norm(precision, rows, width, terms, gated=False, mean=30.0, rms=False, affine=True):
    def run(ops):
        gain, bias = (torch.randn(width) if wanted else None for wanted in (affine, affine and not rms))
        layer = ops.make_norm(gain, bias, 1e-5, precision, rms)
        gate = normal(ops, precision, 1, width) if gated else None
        parts = [normal(ops, precision, rows, width, mean=mean * (index == 0)) for index in range(terms)]
        total, y = ops.add_norm(parts, gate, layer)
        return ops.total(total), y

    return run


def attention(precision, batch, rows, visible, size=32):
    def run(ops):
        qkv = normal(ops, precision, batch * rows, 6 * size, std=0.7)
        return ops.attention(qkv, Heads(2, 2, size, precision), batch, key_mask(ops, precision, rows, rows, visible))

    return run


def cross_attention(precision, rows, keys, visible, size, count=2):
    def run(ops):
        heads = Heads(count, 2, size, precision)
        context = ops.keys(normal(ops, precision, keys, 4 * size), heads)
        q = normal(ops, precision, rows, count * size, std=0.3)
        return ops.cross_attention(q, context, heads, key_mask(ops, precision, rows, keys, visible))

    return run


def solver_update(ops):
    return ops.weighted_sum([(normal(ops, SINGLE, 64, 96), normal(ops, SINGLE, 1, 96)) for _ in range(3)])


def total_with_a_row(ops):
    return ops.total([normal(ops, SINGLE, rows, 96) for rows in (64, 1, 64)])


def rearranging(ops):
    x = normal(ops, SINGLE, 192, 96)
    parts = [ops.group_means(x, 3), ops.first_rows(x, 3), normal(ops, SINGLE, 1, 96)]
    repeated = ops.add(x, normal(ops, SINGLE, 64, 96), "gelu")
    return ops.pad_rows(ops.concat(parts, 0), 64), ops.transpose(repeated, 3), ops.fold_rows("min", x)


# The largest relative RMS error of each.
CASES = {
    "split product": (product(SPLIT, 64, 256, 96, "gelu_tanh"), 8e-5),
    "split product of odd sizes": (product(SPLIT, 5, 9, 5), 8e-5),
    "single product": (product(SINGLE, 4224, 64, 64, "gelu"), 8e-4),
    "half product": (product(HALF, 96, 512, 160, "silu"), 8e-3),
    "coarse product": (product(COARSE, 64, 132, 96, "relu"), 1.2e-2),
    "norm of three rows": (norm(SINGLE, 3, 128, 1), 5e-6),
    "norm of more rows than cores": (norm(SINGLE, 4416, 64, 2), 5e-6),
    "gated norm into a split operand": (norm(SPLIT, 32, 256, 2, gated=True), 2e-5),
    "half norm of two terms": (norm(HALF, 64, 96, 2, mean=0.0), 5e-3),
    "half norm of three terms": (norm(HALF, 64, 96, 3, mean=0.0), 6e-3),
    "wide attention": (attention(SPLIT, 2, 64, 37), 2.5e-3),
    "wide cross-attention": (cross_attention(SINGLE, 32, 160, 117, 32), 2.5e-3),
    "half attention": (attention(COARSE, 1, 64, 41, size=64), 3e-2),
    "half cross-attention": (cross_attention(COARSE, 64, 96, 70, 64), 3e-2),
    "solver update": (solver_update, 2e-7),
    "rearranging": (rearranging, 2e-7),
}
# What `Ops` promises and our kernels do not cover.
STOCK_CASES = {
    "wide RMS norm": (norm(SINGLE, 32, 64, 2, rms=True), 5e-6),
    "wide norm without gain and bias": (norm(SINGLE, 32, 64, 1, affine=False), 5e-6),
    "grouped cross-attention": (cross_attention(HALF, 32, 64, 50, 32, count=4), 3e-2),
    "total with a row": (total_with_a_row, 2e-7),
}
PATCH_GRIDS = [PatchGrid(2, 4, 6, 16, 2, 32), PatchGrid(3, 6, 10, 14, 2, 64), PatchGrid(1, 16, 16, 14, 1, 256)]
