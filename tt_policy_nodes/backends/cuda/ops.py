"""The operation set on Triton's kernels, with cuBLASLt for the bfloat16 products that it can finish."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from tt_policy_nodes.backends.cuda import kernels
from tt_policy_nodes.backends.ops import Heads, Linear, Norm
from tt_policy_nodes.backends.torch_ops import TorchOps

_LEAST_BLOCK = 16  # of any axis of `tl.dot`
_INTERPRETED_BLOCK = 1 << 9


class TritonOps(TorchOps):
    """Streams, constants and the arithmetic of norms are float32. Layers that are not wide multiply in `half`."""

    def __init__(self, tile: int, device: str, half: torch.dtype) -> None:
        super().__init__(tile, device, half, static=True)
        self._packs = False
        # The interpreter's time goes by the number of blocks. A GPU needs many small ones to fill its cores.
        self.large_blocks = self.device.type == "cpu"

    def _block(self, on_gpu: int, size: int) -> int:
        return max(on_gpu, min(next_power_of_2(size), _INTERPRETED_BLOCK)) if self.large_blocks else on_gpu

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        weight, rows, (outputs, inputs) = layer.weight, len(x), layer.weight.shape
        self.flops += 2 * rows * outputs * inputs
        if not layer.precision.wide and x.is_cuda and x.dtype == weight.dtype:
            if layer.activation is None:
                return functional.linear(x, weight, layer.bias)
            if layer.activation == "gelu_tanh" and layer.bias is not None:
                return torch._addmm_activation(layer.bias, x, weight.T, use_gelu=True)  # the tanh form on a GPU only
        down, across, deep = (64, 64, 64) if rows * outputs >= 1 << 17 else (16, 32, 128)
        deep = max(_LEAST_BLOCK, min(deep, next_power_of_2(inputs)))
        down, across, deep = self._block(down, rows), self._block(across, outputs), self._block(deep, inputs)
        out = weight.new_empty(rows, outputs)
        kernels.linear[cdiv(rows, down), cdiv(outputs, across)](
            x.contiguous(), weight, layer.bias, out, rows, inputs, outputs, layer.activation, down, across, deep
        )
        return out

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return self.add_norm([x], None, norm)[1] if x.ndim == 2 else super().norm(x, norm)

    def add_norm(self, terms: Sequence[Tensor], gate: Tensor | None, norm: Norm) -> tuple[list[Tensor], Tensor]:
        if len(terms) > 3 or any(term.shape != terms[0].shape for term in terms):
            terms, gate = [self.total(terms, gate)], None
        first, *rest = (term.contiguous() for term in terms)
        middle, last = [None, None, *rest][-2:]
        (rows, width), block_width = first.shape, next_power_of_2(first.shape[1])
        total = torch.empty_like(first, dtype=torch.float32) if rest else first
        out = torch.empty_like(first, dtype=self.dtype(norm.precision))
        block_rows = self._block(max(1, 512 // block_width), rows)
        kernels.add_norm[(cdiv(rows, block_rows),)](
            *(first, middle, last, gate, norm.gain, norm.bias, total, out, rows, norm.epsilon),
            *(width, norm.rms, block_rows, block_width),
            num_warps=8 if block_width >= 2048 else 4,
        )
        return [total], out

    def attention(
        self,
        qkv: Tensor,
        heads: Heads,
        batch: int = 1,
        mask: Tensor | None = None,
        rotation: tuple[Tensor, Tensor] | None = None,
        head_norms: tuple[Norm, Norm] | None = None,
    ) -> Tensor:
        """Overwrites the queries and keys in `qkv` if it rotates them."""
        if head_norms is not None and (rotation is None or not all(norm.rms for norm in head_norms)):
            return super().attention(qkv, heads, batch, mask, rotation, head_norms)
        if rotation is not None:
            q_gain, k_gain = (norm.gain for norm in head_norms) if head_norms else (None, None)
            epsilon, rotated = head_norms[0].epsilon if head_norms else 0.0, heads.count + heads.kv_count
            block_rows = math.gcd(len(qkv), self._block(1, len(qkv)))
            kernels.rotate_heads[(len(qkv) // block_rows,)](
                *(qkv, q_gain, k_gain, *rotation, qkv.stride(0), len(qkv) // batch, epsilon),
                *(heads.count, rotated, heads.size),
                *(block_rows, next_power_of_2(rotated), next_power_of_2(heads.size // 2)),
            )
        q, k, v = qkv.split([count * heads.size for count in (heads.count, heads.kv_count, heads.kv_count)], dim=1)
        return self._packed_attention(q, k, v, heads, batch, mask)

    def keys(self, kv: Tensor, heads: Heads) -> tuple[Tensor, ...]:
        return kv.chunk(2, dim=1)

    def cross_attention(self, q: Tensor, keys: tuple[Tensor, ...], heads: Heads, mask: Tensor | None) -> Tensor:
        return self._packed_attention(q, keys[0], keys[1], heads, 1, mask)

    def _packed_attention(
        self, q: Tensor, k: Tensor, v: Tensor, heads: Heads, batch: int, mask: Tensor | None
    ) -> Tensor:
        queries, keys, out = len(q) // batch, len(k) // batch, q.new_empty(q.shape)
        self.flops += 4 * q.numel() * keys
        block = self._block(64 if len(q) * heads.count >= 64 * 128 else 16, queries)
        mask_stride = 0 if mask is None or len(mask) == 1 else mask.stride(0)
        kernels.attention[cdiv(queries, block), heads.count, batch](
            *(q, k, v, mask, out, q.stride(0), k.stride(0), mask_stride, queries, keys),
            *(heads.count, heads.count // heads.kv_count, heads.size),
            *(block, self._block(64, keys), max(_LEAST_BLOCK, next_power_of_2(heads.size))),
        )
        return out
