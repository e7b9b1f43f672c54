"""The operations that take stock ttnn many programs, each as one kernel of our own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import ttnn

from tt_policy_nodes.backends.card.numerics import PRODUCT_GAIN, TILE, TRUNCATION_BIAS, tiles
from tt_policy_nodes.backends.card.ops import Product, SplitOperand, StockOps
from tt_policy_nodes.backends.card.programs import Buffer, launch
from tt_policy_nodes.backends.ops import GREY, Heads, Linear, Norm, PatchGrid, Precision

CHECKED_WITH = "0.78.0"  # the kernels use ttnn's internal C++ interface, which changes between releases

_MOST_TERMS = 3
_WIDEST_NORM = 32  # tiles; a wider row and its gains would not fit in L1
_LONGEST_HALF_ATTENTION = 3  # rows of tiles; beyond it ttnn's own kernel is worth splitting and joining the heads


def _same_shape(terms: Sequence[ttnn.Tensor]) -> bool:
    return all(term.shape == terms[0].shape for term in terms)


class FusedOps(StockOps):
    """What a kernel does not cover, such as grouped heads or an RMS norm, takes the stock operations."""

    def patches(self, pixels: ttnn.Tensor, grid: PatchGrid) -> ttnn.Tensor:
        shape = grid.images * grid.rows, 3 * grid.patch**2
        sizes = {"DOWN": grid.down, "ACROSS": grid.across, "PATCH": grid.patch, "MERGE": grid.merge, "ROWS": grid.rows}
        buffers = {"PIXELS": Buffer(pixels, grid.patch)}
        return self._launch("patches", shape[0], buffers, {**sizes, "GREY": GREY}, shape, ttnn.bfloat16, split=False)

    def split(self, x: ttnn.Tensor) -> SplitOperand:
        return self._sum([(x, None)], split=True)

    def total(self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None = None) -> ttnn.Tensor:
        if len(terms) != _MOST_TERMS or not _same_shape(terms):
            return super().total(terms, gate)
        return self._sum(list(zip(terms, (None, None, gate), strict=True)))

    def weighted_sum(self, terms: Sequence[tuple[ttnn.Tensor, ttnn.Tensor]]) -> ttnn.Tensor:
        return self._sum(terms) if len(terms) <= _MOST_TERMS else super().weighted_sum(terms)

    def _sum(self, terms: Sequence[tuple[ttnn.Tensor, ttnn.Tensor | None]], split: bool = False) -> ttnn.Tensor:
        first, buffers = terms[0][0], {}
        for index, (x, weights) in enumerate(terms):
            buffers[f"X{index}"] = Buffer(x)
            if weights is not None:
                buffers[f"W{index}"] = Buffer(weights)
        rows, width = first.shape
        return self._launch("sum", tiles(rows) * tiles(width), buffers, {}, (rows, width), first.dtype, split)

    def norm(self, x: ttnn.Tensor, norm: Norm) -> ttnn.Tensor | SplitOperand:
        return self.add_norm([x], None, norm)[1] if self._fuses(x, norm) else super().norm(x, norm)

    @staticmethod
    def _fuses(x: ttnn.Tensor, norm: Norm) -> bool:
        is_layer_norm = not norm.rms and norm.gain is not None and norm.bias is not None
        return is_layer_norm and norm.precision.wide and len(x.shape) == 2 and tiles(x.shape[1]) <= _WIDEST_NORM

    def add_norm(
        self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None, norm: Norm
    ) -> tuple[list[ttnn.Tensor], ttnn.Tensor | SplitOperand]:
        if len(terms) > 2 or not _same_shape(terms) or not self._fuses(terms[0], norm):
            return super().add_norm(terms, gate, norm)
        total, (rows, width) = terms[0], terms[0].shape
        columns = tiles(width)
        # Few rows are each split over several cores, into the most equal parts that the grid has cores for.
        parts = max(n for n in range(1, columns + 1) if columns % n == 0 and (n == 1 or tiles(rows) * n <= self.cores))
        buffers = {
            "X": Buffer(total, columns),
            "GAIN": Buffer(norm.gain, columns // parts),
            "BIAS": Buffer(norm.bias, columns // parts),
            "STATISTICS": Buffer(ttnn.float32),
        }
        if len(terms) == 2:
            total = self._empty(rows, width, ttnn.float32)
            buffers |= {
                "UPDATE": Buffer(terms[1], columns),
                "TOTAL": Buffer(total),
                "KEPT": Buffer(ttnn.float32, columns),
            }
        if gate is not None:
            buffers["GATE"] = Buffer(gate, columns)
        constants = {"SHARE": columns // parts, "INVERSE_WIDTH": 1 / width, "EPSILON": norm.epsilon}
        split = norm.precision is Precision.SPLIT
        return [total], self._launch(
            "norm", tiles(rows) * parts, buffers, constants, (rows, width), ttnn.float32, split
        )

    def attention(
        self,
        qkv: ttnn.Tensor,
        heads: Heads,
        batch: int = 1,
        mask: ttnn.Tensor | None = None,
        rotation: tuple[ttnn.Tensor, ttnn.Tensor] | None = None,
        head_norms: tuple[Norm, Norm] | None = None,
    ) -> ttnn.Tensor | SplitOperand:
        plain = rotation is None and head_norms is None and heads.count == heads.kv_count
        if plain and (heads.precision.wide or tiles(qkv.shape[0] // batch) <= _LONGEST_HALF_ATTENTION):
            return self._packed_attention(qkv, qkv, heads, batch, mask)
        return super().attention(qkv, heads, batch, mask, rotation, head_norms)

    def keys(self, kv: ttnn.Tensor, heads: Heads) -> tuple[ttnn.Tensor, ...]:
        return (kv,) if heads.count == heads.kv_count else super().keys(kv, heads)

    def lasting_keys(self, context: ttnn.Tensor, layer: Linear, heads: Heads) -> tuple[ttnn.Tensor, ...]:
        if layer.precision is Precision.SPLIT or heads.count != heads.kv_count:
            return super().lasting_keys(context, layer, heads)
        rows, dtype = context.shape[0], self.dtype(layer.precision)
        if (key := (layer.weight.tensor_id, rows)) not in self.persistent:
            self.persistent[key] = self.allocate_persistent((rows, layer.weight.shape[1]), dtype)
        self._product(context, layer, self.persistent[key])
        return (self.persistent[key],)

    def cross_attention(
        self, q: ttnn.Tensor, keys: tuple[ttnn.Tensor, ...], heads: Heads, mask: ttnn.Tensor | None
    ) -> ttnn.Tensor | SplitOperand:
        if heads.count != heads.kv_count:
            return super().cross_attention(q, keys, heads, mask)
        return self._packed_attention(q, keys[0], heads, 1, mask)

    def _packed_attention(
        self, q: ttnn.Tensor, kv: ttnn.Tensor, heads: Heads, batch: int, mask: ttnn.Tensor | None
    ) -> ttnn.Tensor | SplitOperand:
        """The queries are the first columns of `q`, and the keys and values the last of `kv`."""
        rows, width, head, keys = q.shape[0], heads.count * heads.size, tiles(heads.size), tiles(kv.shape[0]) // batch
        items = tiles(rows) * heads.count
        self.products.append(Product(4 * rows * width * keys * TILE, 4, min(items, self.cores), items))
        buffers = {
            **{name: Buffer(x, 2 * head, for_matmul=True) for name, x in (("Q", q), ("K", kv), ("V", kv))},
            "ONES": Buffer(kv.dtype, 1, for_matmul=True),
            "SCORES": Buffer(ttnn.float32, keys),
            "LARGEST": Buffer(ttnn.float32, 1),
            "WEIGHTS": Buffer(kv.dtype, keys, for_matmul=True),
        }
        if mask is not None:
            buffers["MASK"] = Buffer(mask)
        constants = {
            "HEAD": head,
            "QUERIES": tiles(rows) // batch,
            "KEYS": keys,
            "Q_WIDTH": tiles(q.shape[1]),
            "KV_WIDTH": tiles(kv.shape[1]),
            "K_START": tiles(kv.shape[1] - 2 * width),
            "MASK_IS_ROW": mask is not None and mask.shape[0] == 1,
            "SCORE_GAIN": PRODUCT_GAIN,
            "VALUE_GAIN": 1 + 2 * TRUNCATION_BIAS,  # what the weights lose cancels in the division by their sum
        }
        split = self.granted(heads.precision) is Precision.SPLIT
        return self._launch("attention", items, buffers, constants, (rows, width), q.dtype, split)

    def _launch(
        self,
        kernel: str,
        items: int,
        buffers: Mapping[str, Buffer],
        constants: Mapping[str, float],
        shape: tuple[int, int],
        dtype: ttnn.DataType,
        split: bool,
    ) -> ttnn.Tensor | SplitOperand:
        """Run a kernel whose result has this shape and type, or is the split operand of such a one."""
        rows, width = shape
        result = self._empty(
            rows, 3 * self.aligned(width) + TILE if split else width, ttnn.bfloat16 if split else dtype
        )
        outputs = {"OUT": Buffer(result)}
        if split:
            outputs |= {
                "WHOLE": Buffer(ttnn.float32, 1),
                "HIGH": Buffer(ttnn.bfloat8_b, 1),
                "SCRATCH": Buffer(ttnn.bfloat16, 1),
            }
        launch(kernel, items, self.grid, {**buffers, **outputs}, {**constants, "COLUMNS": tiles(width), "SPLIT": split})
        return SplitOperand(result) if split else result

    def _empty(self, rows: int, width: int, dtype: ttnn.DataType) -> ttnn.Tensor:
        return ttnn.empty([rows, width], dtype, ttnn.TILE_LAYOUT, self.device, self.memory((rows, width), dtype))
