"""Uses of operations that have no kernel of ours. backends/card/cases.py has the others."""

from tt_policy_nodes.backends.card.cases import SINGLE, norm, normal, rotated_attention


def total_with_a_row(ops):
    return ops.total([normal(ops, SINGLE, rows, 96) for rows in (64, 1, 64)])


# What `Ops` promises and our kernels do not cover.
STOCK_CASES = {
    "wide RMS norm": (norm(SINGLE, 32, 64, 2, rms=True), 5e-6),
    "wide norm without gain and bias": (norm(SINGLE, 32, 64, 1, affine=False), 5e-6),
    "RoPE on narrow heads": (rotated_attention(1, 64, 32, 2, normed=False), 3e-2),
    "total with a row": (total_with_a_row, 2e-7),
}
