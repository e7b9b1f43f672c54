"""Runs the small cases of `cases.py` on the card and in torch, and gives their errors."""

from __future__ import annotations

import torch
import ttnn

from tt_policy_nodes.backends.card.cases import PATCH_GRIDS, Case
from tt_policy_nodes.backends.card.inputs import pixel_buffer
from tt_policy_nodes.backends.card.numerics import TILE
from tt_policy_nodes.backends.card.ops import SplitOperand, StockOps
from tt_policy_nodes.backends.graph import Pixels
from tt_policy_nodes.backends.ops import Ops, Tensor
from tt_policy_nodes.backends.torch_ops import TorchOps


def case_error(case: Case, ops: Ops) -> float:
    """The largest relative RMS error of its results, which is NaN if any value is."""
    pairs = zip(_results(case, ops), _results(case, TorchOps()), strict=True)
    return float(torch.stack([(got - wanted).norm() / wanted.norm() for got, wanted in pairs]).max())


def patches_error(ops: Ops) -> float:
    """The largest difference, in grey levels."""
    assert isinstance(ops, StockOps)
    errors = []
    for grid in PATCH_GRIDS:
        shape = grid.images * grid.down * grid.patch, 3 * grid.across * grid.patch
        pixels, buffer = torch.randint(256, shape, dtype=torch.uint8), pixel_buffer(ops.device, "", Pixels(*shape))
        buffer.write(pixels)
        errors.append((read_back(ops.patches(buffer.values[""], grid)) - TorchOps().patches(pixels, grid)).abs().max())
    return float(torch.stack(errors).max())


def _results(case: Case, ops: Ops) -> list[torch.Tensor]:
    torch.manual_seed(0)
    results = case(ops)
    return [read_back(x) for x in (results if isinstance(results, tuple) else (results,))]


def read_back(x: Tensor) -> torch.Tensor:
    if isinstance(x, SplitOperand):  # each of its parts shows in the result
        parts = read_back(x.parts)
        high, again, low = parts[:, :-TILE].chunk(3, dim=1)
        return ((high + again) / 2 + low) * parts[:, -TILE:].mean(1, keepdim=True)
    return x if isinstance(x, torch.Tensor) else ttnn.to_torch(x.cpu()).float()
