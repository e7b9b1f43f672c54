"""Each operation's values on the simulator: the stock chain and the fused kernel, against torch and each other."""

import pytest
import torch

from support.card import on_simulator
from tt_policy_nodes.backends import choice
from tt_policy_nodes.backends.graph import Pack, Pixels
from tt_policy_nodes.backends.layers import padded
from tt_policy_nodes.backends.ops import MASKED, Heads, PatchGrid, Precision
from tt_policy_nodes.backends.torch_backend import TorchOps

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


def norm(precision, rows, width, terms, gated=False, mean=30.0):
    def run(ops):
        layer = ops.make_norm(torch.randn(width), torch.randn(width), 1e-5, precision)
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


def cross_attention(precision, rows, keys, visible, size):
    def run(ops):
        heads = Heads(2, 2, size, precision)
        context = ops.keys(normal(ops, precision, keys, 4 * size), heads)
        q = normal(ops, precision, rows, 2 * size, std=0.3)
        return ops.cross_attention(q, context, heads, key_mask(ops, precision, rows, keys, visible))

    return run


def solver_update(ops):
    return ops.weighted_sum([(normal(ops, SINGLE, 64, 96), normal(ops, SINGLE, 1, 96)) for _ in range(3)])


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


@on_simulator
@pytest.mark.parametrize("kind", ["products", "kernels"])
def test_operations_agree_with_torch_and_the_stock_chain(kind):
    backend = choice.open_backend("ttnn", 0, False, None)
    import ttnn

    from tt_policy_nodes.backends.card.ops import SplitOperand, StockOps

    def read(x):
        if isinstance(x, SplitOperand):
            high, again, low = read(x.parts)[:, :-32].chunk(3, dim=1)
            assert torch.equal(high, again) and (read(x.parts)[:, -32:] == 1).all()
            return high + low
        return x if isinstance(x, torch.Tensor) else ttnn.to_torch(x.cpu()).float()

    def results(run, ops):
        torch.manual_seed(0)
        outputs = run(ops)
        return [read(x) for x in (outputs if isinstance(outputs, tuple) else (outputs,))]

    def error(got, wanted):
        return max(float((a - b).norm() / b.norm()) for a, b in zip(got, wanted, strict=True))

    failures = []
    for name, (run, bound) in CASES.items():
        if ("product" in name) == (kind == "products"):
            wanted, stock, fused = (
                results(run, ops) for ops in (TorchOps(), StockOps(backend.ops.device, False), backend.ops)
            )
            errors = error(stock, wanted), error(fused, wanted), error(fused, stock)
            print("{}: stock {:.1e}, fused {:.1e}, between them {:.1e}".format(name, *errors), flush=True)
            if not all(value <= bound for value in errors):
                failures.append(name)
    backend.close()
    assert not failures


@on_simulator
def test_patches_are_cut_exactly_by_the_kernel_and_by_the_stock_chain():
    backend = choice.open_backend("ttnn", 0, False, None)
    import ttnn

    from tt_policy_nodes.backends.card.ops import StockOps

    for grid in (PatchGrid(2, 4, 6, 16, 2, 32), PatchGrid(3, 6, 10, 14, 2, 64), PatchGrid(1, 16, 16, 14, 1, 256)):
        shape = grid.images * grid.down * grid.patch, 3 * grid.across * grid.patch
        pixels, buffer = torch.randint(256, shape, dtype=torch.uint8), backend._allocate("pixels", Pixels(*shape))
        buffer.write(pixels)
        for ops in (backend.ops, StockOps(backend.ops.device, False)):
            patches = ttnn.to_torch(ops.patches(buffer.values["pixels"], grid).cpu())
            assert torch.equal(patches.float(), TorchOps().patches(pixels, grid)), (grid, type(ops))
    backend.close()


@on_simulator
def test_each_part_of_a_pack_arrives_whole_with_one_upload():
    backend = choice.open_backend("ttnn", 0, False, None)
    import ttnn

    pack = Pack(
        {"one": (1, 1), "points": (96, 9), "row": (1, 160), "wide": (70, 39), "start": (64, 96), "column": (33, 1)}
    )
    buffer = backend._allocate("pack", pack)
    for _ in range(2):
        buffer.write(values := torch.randn(pack.size))
        for name, part in pack.parts(values).items():
            assert torch.equal(ttnn.to_torch(ttnn.neg(buffer.values[name]).cpu()), -part), name
    backend.close()
