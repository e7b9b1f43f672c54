"""Each operation's values on the simulator: the stock chain and the fused kernel, against torch."""

import pytest
import torch

from support.card import on_simulator
from support.card_cases import STOCK_CASES
from tt_policy_nodes.backends import choice
from tt_policy_nodes.backends.card.cases import CASES, HALF, PATCH_GRIDS, STOCK_LIMITS, norm
from tt_policy_nodes.backends.graph import Pack, Pixels
from tt_policy_nodes.backends.torch_backend import TorchOps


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
@pytest.mark.parametrize(("rows", "width"), [(224, 768), (352, 1152), (192, 2048), (64, 1536)])
def test_a_sharded_norm_is_neither_too_small_nor_too_large(rows, width):
    backend = choice.open_backend("ttnn", 0, False, None)
    from tt_policy_nodes.backends.card.comparison import _results

    got, wanted = (_results(norm(HALF, rows, width, 2, mean=0.0), ops)[1] for ops in (backend.ops, TorchOps()))
    backend.close()
    assert float((got * wanted).sum() / wanted.square().sum()) == pytest.approx(1, abs=4e-4)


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
