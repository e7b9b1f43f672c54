"""Each operation's values on the simulator: the stock chain and the fused kernel, against torch and each other."""

import pytest
import torch

from support.card import on_simulator
from support.card_cases import CASES, PATCH_GRIDS, STOCK_CASES
from tt_policy_nodes.backends import choice
from tt_policy_nodes.backends.graph import Pack, Pixels
from tt_policy_nodes.backends.torch_backend import TorchOps


@on_simulator
@pytest.mark.parametrize("kind", ["products", "kernels", "stock"])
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
    for name, (run, bound) in (STOCK_CASES if kind == "stock" else CASES).items():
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
