"""Each operation's values on the simulator: the stock chain and the fused kernel, against torch."""

import pytest
import torch

from support.card import on_simulator
from support.card_cases import STOCK_CASES
from tt_policy_nodes.backends import choice
from tt_policy_nodes.backends.card.cases import CASES, HALF, PATCH_GRIDS, normal
from tt_policy_nodes.backends.graph import Pack, Pixels
from tt_policy_nodes.backends.torch_backend import TorchOps

# Where stock operations have another limit than our kernels. None is for what they refuse.
STOCK_LIMITS = {"half attention whose heads share tiles": None, "split cross-attention": 2.5e-3}


@on_simulator
@pytest.mark.parametrize("kind", ["fused", "stock"])
def test_operations_agree_with_torch(kind):
    backend = choice.open_backend("ttnn", 0, False, None, stock_operations=kind == "stock")
    from tt_policy_nodes.backends.card.comparison import case_error

    failures = []
    for name, (run, limit) in (CASES | STOCK_CASES).items():
        if limit := STOCK_LIMITS.get(name, limit) if kind == "stock" else limit:
            print(f"{name}: {(error := case_error(run, backend.ops)):.1e}", flush=True)
            if not error <= limit:
                failures.append(name)
    backend.close()
    assert not failures


@on_simulator
def test_heads_are_split_and_joined_as_ttnn_does_it_bit_for_bit():
    backend = choice.open_backend("ttnn", 0, False, None)
    from tt_policy_nodes.backends.card.comparison import read_back
    from tt_policy_nodes.backends.card.ops import StockOps

    packed, results = normal(backend.ops, HALF, 2 * 352, (16 + 2 * 8) * 96), []  # more tiles than go at once
    for ops in (backend.ops, StockOps(backend.ops.device, False)):
        parts = ops._split_heads(packed, 2, 16, 8)
        results.append([read_back(x) for x in (*parts, ops._join_heads(parts[0]))])
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))
    backend.close()


@on_simulator
def test_patches_are_cut_exactly_by_the_kernel_and_by_the_stock_chain():
    backend = choice.open_backend("ttnn", 0, False, None)
    import ttnn

    from tt_policy_nodes.backends.card.ops import StockOps

    for grid in PATCH_GRIDS:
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
