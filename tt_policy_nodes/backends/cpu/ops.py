"""The operation set with our C kernels for the wide layers, which are the planner's. All else stays with torch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import addressof

import torch
from torch import Tensor

from tt_policy_nodes.backends.cpu.layers import KernelLinear, KernelNorm, Mixer, dense
from tt_policy_nodes.backends.cpu.library import LinearStruct, NormStruct
from tt_policy_nodes.backends.layers import padded
from tt_policy_nodes.backends.ops import Activation, Heads, Linear, MixerLayers, Norm, Precision
from tt_policy_nodes.backends.torch_ops import TorchOps

_ACTIVATIONS = (None, "gelu", "gelu_tanh")  # as kernels.c numbers them
_MOST_LANES = 16


class CpuOps(TorchOps):
    """For inference alone. The kernels trust their arguments, so every shape is checked here."""

    def __init__(self, kernels: ctypes.CDLL, tile: int = 1, half: torch.dtype = torch.float32) -> None:
        super().__init__(tile, "cpu", half)
        self._kernels, self._panel = kernels, kernels.panel_width()

    def make_linear(
        self, weight: Tensor, bias: Tensor | None, precision: Precision, activation: Activation | None = None
    ) -> Linear:
        if not precision.wide or activation not in _ACTIVATIONS:
            return super().make_linear(weight, bias, precision, activation)
        self.stop_if_cancelled()
        outputs, inputs = weight.shape
        rows = -(-outputs // self._panel) * self._panel
        panels = dense(padded(weight, rows).unflatten(0, (-1, self._panel)).mT)
        bias = torch.zeros(1, rows) if bias is None else dense(padded(bias[None], 1, rows))
        struct = LinearStruct(panels.data_ptr(), bias.data_ptr(), inputs, outputs, _ACTIVATIONS.index(activation))
        return KernelLinear(panels, bias, activation, precision, inputs, outputs, struct)

    def make_norm(
        self, gain: Tensor | None, bias: Tensor | None, epsilon: float, precision: Precision, rms: bool = False
    ) -> Norm:
        if not precision.wide or rms or gain is None or bias is None or len(gain) % _MOST_LANES:
            return super().make_norm(gain, bias, epsilon, precision, rms)
        gain, bias = torch.stack([gain, bias]).float()
        struct = NormStruct(gain.data_ptr(), bias.data_ptr(), len(gain), epsilon)
        return KernelNorm(gain, bias, epsilon, rms, precision, len(gain), struct)

    def fused_mixer(self, blocks: Sequence[MixerLayers]) -> Callable[[Tensor, int], Tensor] | None:
        return Mixer(self, self._kernels, blocks) if Mixer.takes(blocks, self._panel) else None

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        if not isinstance(layer, KernelLinear):
            return super().linear(x, layer)
        x, (rows, inputs) = dense(x), x.shape
        if inputs != layer.inputs:
            raise ValueError(f"A layer with {layer.inputs} inputs got {inputs}.")
        self.flops += 2 * rows * inputs * layer.outputs
        out = x.new_empty(rows, layer.outputs)
        self._kernels.linear(addressof(layer.struct), x.data_ptr(), out.data_ptr(), rows)
        return out

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return self.add_norm([x], None, norm)[1] if _fits(x.shape, norm) else super().norm(x, norm)

    def add_norm(self, terms: Sequence[Tensor], gate: Tensor | None, norm: Norm) -> tuple[list[Tensor], Tensor]:
        shape = terms[0].shape
        is_plain = len(terms) <= 2 and terms[-1].shape == shape and (gate is None or gate.shape == (1, shape[1]))
        if not (is_plain and _fits(shape, norm)):
            return super().add_norm(terms, gate, norm)
        assert isinstance(norm, KernelNorm)
        total = x = dense(terms[0])
        out, summed = torch.empty_like(x), (0, 0, 0)
        if len(terms) == 2:
            update, gate, total = dense(terms[1]), None if gate is None else dense(gate), torch.empty_like(x)
            summed = update.data_ptr(), 0 if gate is None else gate.data_ptr(), total.data_ptr()
        self._kernels.add_norm(addressof(norm.struct), x.data_ptr(), *summed, out.data_ptr(), shape[0])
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
        if rotation or head_norms or not _is_plain(heads, mask):
            return super().attention(qkv, heads, batch, mask, rotation, head_norms)
        return self._packed_attention(qkv, qkv, heads, batch, mask)

    def keys(self, kv: Tensor, heads: Heads) -> tuple[Tensor, ...]:
        return (kv,) if _is_plain(heads) else super().keys(kv, heads)

    def cross_attention(self, q: Tensor, keys: tuple[Tensor, ...], heads: Heads, mask: Tensor | None) -> Tensor:
        if _is_plain(heads, mask):
            return self._packed_attention(q, keys[0], heads, 1, mask)
        return super().cross_attention(q, super().keys(keys[0], heads) if _is_plain(heads) else keys, heads, mask)

    def _packed_attention(self, q: Tensor, kv: Tensor, heads: Heads, batch: int, mask: Tensor | None) -> Tensor:
        """The queries are the first columns of `q`, and the keys and values the last of `kv`."""
        q, kv, mask = dense(q), dense(kv), None if mask is None else dense(mask)
        (rows, q_stride), (key_rows, kv_stride), width = q.shape, kv.shape, heads.count * heads.size
        keys = key_rows // batch
        if q_stride < width or kv_stride < 2 * width or (mask is not None and mask.shape != (1, keys)):
            raise ValueError(f"Queries {list(q.shape)}, keys {list(kv.shape)} or their one row of mask misfit {heads}.")
        self.flops += 4 * rows * width * keys
        out, v = q.new_empty(rows, width), kv.data_ptr() + 4 * (kv_stride - width)
        addresses = q.data_ptr(), v - 4 * width, v, 0 if mask is None else mask.data_ptr(), out.data_ptr()
        sizes = q_stride, kv_stride, batch, rows // batch, keys, heads.count, heads.size
        if not self._kernels.attention(*addresses, *sizes):
            raise MemoryError
        return out


def _fits(shape: torch.Size, norm: Norm) -> bool:
    return isinstance(norm, KernelNorm) and shape[1:] == (norm.width,)


def _is_plain(heads: Heads, mask: Tensor | None = None) -> bool:
    return heads.precision.wide and heads.count == heads.kv_count and (mask is None or mask.shape[0] == 1)
