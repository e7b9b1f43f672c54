"""The operations that stock ttnn does slowly or inexactly, with kernels of our own."""

from __future__ import annotations

import ttnn

from tt_policy_nodes.backends.card.fused_attention import FusedAttention
from tt_policy_nodes.backends.card.fused_norms import FusedNorms
from tt_policy_nodes.backends.card.programs import Buffer
from tt_policy_nodes.backends.ops import GREY, PatchGrid

CHECKED_WITH = "0.78.0"  # the kernels use ttnn's internal C++ interface, which changes between releases


class FusedOps(FusedNorms, FusedAttention):
    """What a kernel does not cover, such as a float32 RMS norm, takes the stock operations."""

    def patches(self, pixels: ttnn.Tensor, grid: PatchGrid) -> ttnn.Tensor:
        shape = grid.images * grid.rows, 3 * grid.patch**2
        sizes = {"DOWN": grid.down, "ACROSS": grid.across, "PATCH": grid.patch, "MERGE": grid.merge, "ROWS": grid.rows}
        buffers = {"PIXELS": Buffer(pixels, grid.patch)}
        return self._launch("patches", shape[0], buffers, {**sizes, "GREY": GREY}, self._empty(shape, ttnn.bfloat16))
