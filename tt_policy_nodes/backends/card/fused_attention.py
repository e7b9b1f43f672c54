"""Attention in a kernel of ours, or our kernels around that of ttnn where the rows are many."""

from __future__ import annotations

from collections.abc import Sequence

import ttnn

from tt_policy_nodes.backends.card.kernel_ops import KernelOps
from tt_policy_nodes.backends.card.numerics import PRODUCT_GAIN, TILE, TRUNCATION_BIAS, tiles
from tt_policy_nodes.backends.card.ops import Product, SplitOperand
from tt_policy_nodes.backends.card.programs import Buffer
from tt_policy_nodes.backends.ops import Heads, Linear, Norm, Precision

_SCORE_REGISTERS = 6
_LONGEST_HALF_ATTENTION = 3  # rows of tiles; beyond it ttnn's own kernel is worth splitting and joining the heads
_COPIED_AT_ONCE = 16  # tiles
_ROTATED_SIZES = 64, 128  # each half of such a head is whole tiles, and both fit the registers


class FusedAttention(KernelOps):
    def head_size(self, size: int, count: int, precision: Precision) -> int:
        """Two heads can share a tile, which saves a quarter of the sampler's attention weights."""
        shares = size % TILE == TILE // 2 and count % 2 == 0 and not precision.wide
        return size if shares else self.aligned(size)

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
        is_short = tiles(qkv.shape[0] // batch) <= _LONGEST_HALF_ATTENTION
        if plain and (heads.precision.wide or is_short or heads.size % TILE):
            qkv = self._operand(qkv, heads)
            return self._packed_attention(qkv, qkv, heads, batch, mask)
        return super().attention(qkv, heads, batch, mask, rotation, head_norms)

    def _split_heads(self, packed: ttnn.Tensor, batch: int, count: int, kv_count: int) -> tuple[ttnn.Tensor, ...]:
        rows, size = packed.shape[0] // batch, packed.shape[1] // (count + 2 * kv_count)
        parts = [self._empty((batch, own, rows, size), packed.dtype) for own in (count, kv_count, kv_count) if own]
        self._copy_heads(packed, parts, join=False)
        return tuple(parts)

    def _join_heads(self, x: ttnn.Tensor) -> ttnn.Tensor:
        batch, count, rows, size = x.shape
        packed = self._empty((batch * rows, count * size), x.dtype)
        self._copy_heads(packed, [x], join=True)
        return packed

    def _copy_heads(self, packed: ttnn.Tensor, parts: Sequence[ttnn.Tensor], join: bool) -> None:
        """ttnn's own operations give each row of tiles to one core."""
        _, count, rows, size = parts[0].shape
        buffers = {name: Buffer(x, 1) for name, x in zip("QKV", parts, strict=False)}
        constants = {
            "Q_HEADS": count,
            "KV_HEADS": parts[1].shape[1] if parts[1:] else 0,
            "ROWS": tiles(rows),
            "HEAD": tiles(size),
            "AT_ONCE": _COPIED_AT_ONCE,
            "JOIN": join,
        }
        items = tiles(packed.shape[0]) * tiles(packed.shape[1])
        self._run("heads", items, {**buffers, "PACKED": Buffer(packed, _COPIED_AT_ONCE)}, constants)

    def _rotate(
        self,
        q: ttnn.Tensor,
        k: ttnn.Tensor,
        rotation: tuple[ttnn.Tensor, ttnn.Tensor] | None,
        head_norms: tuple[Norm, Norm] | None,
    ) -> tuple[ttnn.Tensor, ttnn.Tensor]:
        (batch, count, rows, size), norms = q.shape, list(head_norms or ())
        plain = all(x.rms and x.gain is not None and x.bias is None and x.epsilon == norms[0].epsilon for x in norms)
        if rotation is None or size not in _ROTATED_SIZES or not plain:
            return super()._rotate(q, k, rotation, head_norms)
        contents = {"Q": q, "K": k, "COS": rotation[0], "SIN": rotation[1], "OUT": q.dtype}
        buffers = {name: Buffer(content, 2 * tiles(size)) for name, content in contents.items()}
        each = batch * tiles(rows)  # items of one head
        constants = {"HEAD": tiles(size), "ROWS": tiles(rows), "Q_ITEMS": count * each, "INVERSE_WIDTH": 1 / size}
        for name, norm in zip(("Q_GAIN", "K_GAIN"), norms, strict=False):
            buffers[name], constants["EPSILON"] = Buffer(norm.gain, tiles(size)), norm.epsilon
        self._run("rotate", (count + k.shape[1]) * each, buffers, constants)
        return q, k

    def keys(self, kv: ttnn.Tensor, heads: Heads) -> tuple[ttnn.Tensor, ...]:
        return (self._operand(kv, heads),) if heads.count == heads.kv_count else super().keys(kv, heads)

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
        return self._packed_attention(self._operand(q, heads), keys[0], heads, 1, mask)

    def _packed_attention(
        self, q: ttnn.Tensor, kv: ttnn.Tensor, heads: Heads, batch: int, mask: ttnn.Tensor | None
    ) -> ttnn.Tensor | SplitOperand:
        """The queries are the first columns of `q`, and the keys and values the last of `kv`. Both are `_operand`s."""
        split = self.granted(heads.precision) is Precision.SPLIT
        rows, width, head, keys = q.shape[0], heads.count * heads.size, tiles(heads.size), tiles(kv.shape[0]) // batch
        items, parts = tiles(rows) * heads.count, 2 if split and heads.exact else 1
        at_once = min(keys, _SCORE_REGISTERS // parts)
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
        constants = {
            "HEADS": heads.count,
            "HEAD": head,
            "HALVES": heads.size % TILE > 0,
            "PARTS": parts,
            "QUERIES": tiles(rows) // batch,
            "KEYS": keys,
            "AT_ONCE": at_once,
            "Q_WIDTH": tiles(q.shape[1]) // parts,
            "KV_WIDTH": tiles(kv.shape[1]) // parts,
            "K_START": tiles(kv.shape[1] // parts - 2 * width),
            "MASK_IS_ROW": mask is not None and mask.shape[0] == 1,
            "SCORE_GAIN": PRODUCT_GAIN,
            "VALUE_GAIN": 1 + 2 * TRUNCATION_BIAS,  # what the weights lose cancels in the division by their sum
        }
        return self._launch("attention", items, buffers, constants, self._result((rows, width), q.dtype, split))

    def _operand(self, x: ttnn.Tensor, heads: Heads) -> ttnn.Tensor:
        """For our attention. For exact heads each tile becomes two, since the matrix unit would cut it."""
        if not heads.exact or self.granted(heads.precision) is not Precision.SPLIT:
            return x
        rows, width = x.shape
        parts = self._empty((rows, 2 * width), ttnn.float32)
        return self._launch("parts", tiles(rows) * tiles(width), {"X": Buffer(x)}, {}, parts)
