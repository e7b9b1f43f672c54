"""Attention in kernels of ours, straight from packed columns.

That of ttnn always approximates the exponential, which costs it eight times the error.
"""

from __future__ import annotations

import ttnn

from tt_policy_nodes.backends.card.kernel_ops import KernelOps
from tt_policy_nodes.backends.card.numerics import PRODUCT_GAIN, TILE, TRUNCATION_BIAS, divisors, tiles
from tt_policy_nodes.backends.card.ops import Product, SplitOperand
from tt_policy_nodes.backends.card.programs import Buffer
from tt_policy_nodes.backends.ops import Heads, Linear, Norm, Precision

_REGISTERS = 7  # for scores or results; the eighth has the largest score, or the weights' sum
_ROTATED_SIZES = 64, 128  # each half of such a head is whole tiles, and both fit the registers


def _can_rotate(heads: Heads, head_norms: tuple[Norm, Norm] | None) -> bool:
    norms = list(head_norms or ())
    plain = all(x.rms and x.gain is not None and x.bias is None and x.epsilon == norms[0].epsilon for x in norms)
    return plain and heads.size in _ROTATED_SIZES


class FusedAttention(KernelOps):
    def head_size(self, size: int, count: int, precision: Precision) -> int:
        """Two heads can share a tile, which spares the sampler's heads all padding, and SigLIP's most of it."""
        shares = 0 < size % TILE <= TILE // 2 and count % 2 == 0 and not precision.wide
        return self.aligned(size) - shares * TILE // 2

    def attention(
        self,
        qkv: ttnn.Tensor,
        heads: Heads,
        batch: int = 1,
        mask: ttnn.Tensor | None = None,
        rotation: tuple[ttnn.Tensor, ttnn.Tensor] | None = None,
        head_norms: tuple[Norm, Norm] | None = None,
    ) -> ttnn.Tensor | SplitOperand:
        if rotation is not None and _can_rotate(heads, head_norms):
            self._rotate_in_place(qkv, heads, batch, rotation, head_norms)
        elif rotation is not None or head_norms is not None:
            return super().attention(qkv, heads, batch, mask, rotation, head_norms)
        qkv = self._operand(qkv, heads)
        return self._packed_attention(qkv, qkv, heads, batch, mask)

    def _rotate_in_place(
        self,
        qkv: ttnn.Tensor,
        heads: Heads,
        batch: int,
        rotation: tuple[ttnn.Tensor, ttnn.Tensor],
        head_norms: tuple[Norm, Norm] | None,
    ) -> None:
        rows, head, turned = tiles(qkv.shape[0]), tiles(heads.size), heads.count + heads.kv_count
        buffers = {"QKV": Buffer(qkv, 2 * head), "OUT": Buffer(qkv.dtype, 2 * head)}
        buffers |= {"COS": Buffer(rotation[0], head), "SIN": Buffer(rotation[1], head)}
        constants = {
            "HEADS": turned,
            "Q_HEADS": heads.count,
            "HEAD": head,
            "WIDTH": tiles(qkv.shape[1]),
            "ROWS": rows // batch,
            "INVERSE_WIDTH": 1 / heads.size,
        }
        for name, norm in zip(("Q_GAIN", "K_GAIN"), head_norms or (), strict=False):
            buffers[name], constants["EPSILON"] = Buffer(norm.gain, head), norm.epsilon
        self._run("rotate", rows * turned, buffers, constants)

    def keys(self, kv: ttnn.Tensor, heads: Heads) -> tuple[ttnn.Tensor, ...]:
        return (self._operand(kv, heads),)

    def lasting_keys(self, context: ttnn.Tensor, layer: Linear, heads: Heads) -> tuple[ttnn.Tensor, ...]:
        if layer.precision is Precision.SPLIT:
            return super().lasting_keys(context, layer, heads)
        rows, dtype = context.shape[0], self.dtype(layer.precision)
        if (key := (layer.weight.tensor_id, rows)) not in self.persistent:
            self.persistent[key] = self.allocate_persistent((rows, layer.weight.shape[1]), dtype)
        self._product(context, layer, self.persistent[key])
        return (self.persistent[key],)

    def cross_attention(
        self, q: ttnn.Tensor, keys: tuple[ttnn.Tensor, ...], heads: Heads, mask: ttnn.Tensor | None
    ) -> ttnn.Tensor | SplitOperand:
        return self._packed_attention(self._operand(q, heads), keys[0], heads, 1, mask)

    def _packed_attention(
        self, q: ttnn.Tensor, kv: ttnn.Tensor, heads: Heads, batch: int, mask: ttnn.Tensor | None
    ) -> ttnn.Tensor | SplitOperand:
        """The queries are the first columns of `q`, and the keys and values the last of `kv`. Both are `_operand`s."""
        split = self.granted(heads.precision) is Precision.SPLIT
        rows, width, head, keys = q.shape[0], heads.count * heads.size, tiles(heads.size), tiles(kv.shape[0]) // batch
        items, parts = tiles(rows) * heads.count, 2 if split and heads.exact else 1
        by_product = mask is not None and mask.shape[0] > 1 and mask.dtype == q.dtype == kv.dtype == ttnn.bfloat16
        at_once = min(keys, (_REGISTERS - (mask is not None and not by_product)) // parts)
        mixed = next(count for count in divisors(head) if count <= _REGISTERS)
        flops = 4 * rows * width * keys * TILE * parts**2
        self.products.append(Product(flops, self.most_passes, min(items, self.cores), items))
        buffers = {
            **{name: Buffer(x, 2 * head * parts, for_matmul=True) for name, x in (("Q", q), ("K", kv), ("V", kv))},
            "ONES": Buffer(kv.dtype, 1, for_matmul=True),
            "SCORES": Buffer(ttnn.float32, keys),
            "LARGEST": Buffer(ttnn.float32, 1),
            "WEIGHTS": Buffer(kv.dtype, keys * parts, for_matmul=True),
        }
        if mask is not None:
            buffers["MASK"] = Buffer(mask, at_once)
        if by_product:
            buffers["IDENTITY"] = Buffer(ttnn.bfloat16, 1)
        constants = {
            "HEADS": heads.count,
            "GROUP": heads.count // heads.kv_count,
            "HEAD": head,
            "HALVES": heads.size % TILE > 0,
            "PARTS": parts,
            "QUERIES": tiles(rows) // batch,
            "KEYS": keys,
            "AT_ONCE": at_once,
            "MIXED": mixed,
            "Q_WIDTH": tiles(q.shape[1]) // parts,
            "KV_WIDTH": tiles(kv.shape[1]) // parts,
            "K_START": tiles(kv.shape[1] // parts - 2 * heads.kv_count * heads.size),
            "MASK_IS_ROW": mask is not None and mask.shape[0] == 1,
            "SCORE_GAIN": PRODUCT_GAIN,
            "VALUE_GAIN": 1 + 2 * TRUNCATION_BIAS,  # what the weights lose cancels in the division by their sum
        }
        return self._launch("attention", items, buffers, constants, self._result((rows, width), q.dtype, split), mixed)

    def _operand(self, x: ttnn.Tensor, heads: Heads) -> ttnn.Tensor:
        """For our attention. For exact heads each tile becomes two, since the matrix unit would cut it."""
        if not heads.exact or self.granted(heads.precision) is not Precision.SPLIT:
            return x
        rows, width = x.shape
        parts = self._empty((rows, 2 * width), ttnn.float32)
        return self._launch("parts", tiles(rows) * tiles(width), {"X": Buffer(x)}, {}, parts)
