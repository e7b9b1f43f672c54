"""The operation set in torch. In float32 it is the reference for the card and the GPU, and it is differentiable."""

from __future__ import annotations

import math
import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from tt_policy_nodes.backends.layers import padded
from tt_policy_nodes.backends.ops import (
    GREY,
    PATCH_ORDER,
    Activation,
    Binary,
    Heads,
    Linear,
    Norm,
    Ops,
    PatchGrid,
    Precision,
)

_GROUPS_IN_CACHE = 48  # of the planner's mixer, at 32 kB each


# These may overwrite their argument.
_ACTIVATIONS: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": partial(functional.silu, inplace=True),
    "relu": torch.relu_,
}
# oneDNN's name, scalars and algorithm. Its relu is left out because it turns NaN into zero, which would hide a fault.
_FUSED: dict[Activation | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
    "silu": ("swish", [], ""),
}
_BINARY: dict[Binary, Callable[[Tensor, Tensor], Tensor]] = {
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "minimum": torch.minimum,
    "maximum": torch.maximum,
    "less": lambda a, b: (a < b).float(),
}


class TorchOps(Ops):
    def __init__(
        self, tile: int = 1, device: str = "cpu", half: torch.dtype = torch.float32, static: bool | None = None
    ) -> None:
        """With `tile=32` the networks pad and mask as on the card, and by default choose buckets too. Tests use that.

        `half` is the type of the products and attentions of layers that are not wide. All else is float32.
        """
        super().__init__()
        self.tile, self.static, self.device = tile, tile > 1 if static is None else static, torch.device(device)
        self._half = half
        on_cpu = self.device.type == "cpu"
        self.keeps_prefix = on_cpu and not self.static
        self._packs = on_cpu and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
        self.flops = 0  # of all products so far

    def dtype(self, precision: Precision) -> torch.dtype:
        return torch.float32 if precision.wide else self._half

    def constant(self, values: Tensor, precision: Precision) -> Tensor:
        return values.to(self.device, torch.float32).contiguous()

    def make_linear(
        self, weight: Tensor, bias: Tensor | None, precision: Precision, activation: Activation | None = None
    ) -> Linear:
        self.stop_if_cancelled()
        dtype = self.dtype(precision)
        weight = weight.to(self.device, dtype).contiguous()
        if self._packs and not weight.requires_grad and _onednn_takes(dtype):
            # A plain product lays its weights out anew on every call, and takes MKL, which is half as fast on AMD.
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, None)
        return Linear(weight, None if bias is None else bias.to(self.device, dtype).contiguous(), activation, precision)

    def make_norm(
        self, gain: Tensor | None, bias: Tensor | None, epsilon: float, precision: Precision, rms: bool = False
    ) -> Norm:
        return Norm(self._optional(gain), self._optional(bias), epsilon, rms, precision)

    def _optional(self, values: Tensor | None) -> Tensor | None:
        return None if values is None else self.constant(values, Precision.SINGLE)

    def patches(self, pixels: Tensor, grid: PatchGrid) -> Tensor:
        patches = pixels.reshape(grid.blocks).permute(PATCH_ORDER).reshape(grid.images, grid.down * grid.across, -1)
        return padded(patches.float() - GREY, grid.rows).flatten(0, 1)

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        self.flops += 2 * x.shape[0] * layer.weight.numel()
        if x.dtype != layer.weight.dtype:
            x = x.to(layer.weight.dtype)
        if not layer.weight.is_mkldnn:
            return _ACTIVATIONS[layer.activation](functional.linear(x, layer.weight, layer.bias))
        fused, after = (layer.activation, None) if layer.activation in _FUSED else (None, layer.activation)
        y = torch.ops.mkldnn._linear_pointwise.default(x, layer.weight, layer.bias, *_FUSED[fused])
        return _ACTIVATIONS[after](y)

    def map_groups(self, function: Callable[[Tensor, int], Tensor], x: Tensor, groups: int) -> Tensor:
        if self.device.type != "cpu":
            return function(x, groups)
        parts = math.ceil(groups / _GROUPS_IN_CACHE)
        blocks = x.unflatten(0, (groups, -1)).tensor_split(parts)
        return torch.cat([function(block.flatten(0, 1), len(block)) for block in blocks])

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        x = x.float()
        if norm.rms:
            return functional.rms_norm(x, list(x.shape[-1:]), norm.gain, norm.epsilon)
        return functional.layer_norm(x, x.shape[-1:], norm.gain, norm.bias, norm.epsilon)

    def attention(
        self,
        qkv: Tensor,
        heads: Heads,
        batch: int = 1,
        mask: Tensor | None = None,
        rotation: tuple[Tensor, Tensor] | None = None,
        head_norms: tuple[Norm, Norm] | None = None,
    ) -> Tensor:
        q, k, v = _heads(qkv, batch, heads.size).split([heads.count, heads.kv_count, heads.kv_count], dim=1)
        if head_norms is not None:
            q, k = self.norm(q, head_norms[0]), self.norm(k, head_norms[1])
        if rotation is not None:
            q, k = _rotate(q, *rotation), _rotate(k, *rotation)
        return self._attend(q, k, v, mask)

    def keys(self, kv: Tensor, heads: Heads) -> tuple[Tensor, ...]:
        return _heads(kv, 1, heads.size).contiguous().chunk(2, dim=1)

    def cross_attention(self, q: Tensor, keys: tuple[Tensor, ...], heads: Heads, mask: Tensor | None) -> Tensor:
        return self._attend(_heads(q, 1, heads.size), keys[0], keys[1], mask)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if (shared := q.shape[1] // k.shape[1]) > 1:
            k, v = k.repeat_interleave(shared, dim=1), v.repeat_interleave(shared, dim=1)
        self.flops += 4 * q.numel() * k.shape[2]
        if v.dtype != torch.float32:
            q, k, mask = q.to(v.dtype), k.to(v.dtype), None if mask is None else mask.to(v.dtype)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask, scale=1.0)
        return mixed.transpose(1, 2).reshape(q.shape[0] * q.shape[2], -1)

    def add(self, a: Tensor, b: Tensor, activation: Activation | None = None) -> Tensor:
        total = a + b if len(b) in (1, len(a)) else (a.unflatten(0, (-1, len(b))) + b).flatten(0, 1)
        return _ACTIVATIONS[activation](total)

    def multiply_add(self, base: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.addcmul(base, a, b)

    def binary(self, name: Binary, a: Tensor, b: Tensor | float) -> Tensor:
        # `new_tensor` would upload, which the capture of a CUDA graph forbids.
        return _BINARY[name](a, b if isinstance(b, Tensor) else a.new_full((), b))

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def fold_rows(self, name: Literal["sum", "min"], x: Tensor) -> Tensor:
        return x.sum(1, keepdim=True) if name == "sum" else x.amin(1, keepdim=True)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def group_means(self, x: Tensor, groups: int) -> Tensor:
        return x.unflatten(0, (groups, -1)).mean(1)

    def first_rows(self, x: Tensor, groups: int) -> Tensor:
        return x[:: len(x) // groups]

    def transpose(self, x: Tensor, groups: int) -> Tensor:
        if x.is_cuda or not x.is_inference():
            return x.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        # Shuffling channels that lie last in memory is the one transpose that torch vectorises: six times as fast.
        pixels = x.reshape(1, groups, 1, -1).permute(0, 3, 1, 2)
        rows = len(x) // groups
        return functional.channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(-1, rows)

    def join_rows(self, x: Tensor, count: int) -> Tensor:
        return x.reshape(len(x) // count, -1)

    def pad_rows(self, x: Tensor, rows: int) -> Tensor:
        return functional.pad(x, (0, 0, 0, rows - len(x)))

    def slice(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return x.narrow(axis, start, stop - start)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)


def _heads(x: Tensor, batch: int, size: int) -> Tensor:
    """`[batch * rows, heads * size]` to `[batch, heads, rows, size]`."""
    return x.reshape(batch, len(x) // batch, -1, size).transpose(1, 2)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.addcmul(x * cos, torch.cat([-second, first], dim=-1), sin)


def _onednn_takes(dtype: torch.dtype) -> bool:
    return dtype is torch.float32 or (dtype is torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
