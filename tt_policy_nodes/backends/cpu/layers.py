"""Layers in the form that the kernels read."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import addressof
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tt_policy_nodes.backends.cpu.library import LinearStruct, MixerBlockStruct, NormStruct
from tt_policy_nodes.backends.ops import Linear, Norm
from tt_policy_nodes.backends.torch_ops import TorchOps

_LARGEST_GROUP = 1 << 14  # values; the kernel keeps four groups on its stack


@dataclass(frozen=True)
class KernelLinear(Linear):
    inputs: int
    outputs: int
    struct: LinearStruct  # which points into the weight and the bias

    def with_bias_column(self) -> Tensor:
        """The plain `[weight | bias]`."""
        assert self.bias is not None
        return torch.cat([self.weight.mT.flatten(0, 1), self.bias.T], 1)[: self.outputs].contiguous()


@dataclass(frozen=True)
class KernelNorm(Norm):
    width: int
    struct: NormStruct


def dense(x: Tensor) -> Tensor:
    """As the kernels read memory."""
    return x if x.dtype is torch.float32 and x.is_contiguous() else x.float().contiguous()


class Mixer:
    """An encoder's `MixerLayers`, if `takes` accepts them, as one call of a kernel whose structs point into them."""

    def __init__(self, ops: TorchOps, kernels: ctypes.CDLL, blocks: Sequence[Any]) -> None:
        self._ops, self._kernels, self._blocks = ops, kernels, blocks
        self._shape = blocks[0].tokens1.inputs, blocks[0].norm1.width
        self._token_weights = [(each.tokens1.with_bias_column(), each.tokens2.with_bias_column()) for each in blocks]
        self._structs = (MixerBlockStruct * len(blocks))()
        for index, (block, weights) in enumerate(zip(blocks, self._token_weights, strict=True)):
            self._structs[index] = MixerBlockStruct(
                *(addressof(norm.struct) for norm in (block.norm1, block.norm2)),
                *(each.data_ptr() for each in weights),
                *(addressof(layer.struct) for layer in (block.channels1, block.channels2)),
            )

    @staticmethod
    def takes(blocks: Sequence[Any], panel: int) -> bool:
        if not all(isinstance(layer, KernelLinear | KernelNorm) for block in blocks for layer in block):
            return False
        token_layers = [layer for each in blocks for layer in (each.tokens1, each.tokens2)]
        channel_layers = [layer for each in blocks for layer in (each.channels1, each.channels2)]
        tokens = {size for layer in token_layers for size in (layer.inputs, layer.outputs)}
        widths = {size for layer in channel_layers for size in (layer.inputs, layer.outputs)}
        widths |= {norm.width for each in blocks for norm in (each.norm1, each.norm2)}
        activations = {(each.tokens1.activation, each.tokens2.activation) for each in blocks}
        is_uniform = len(tokens) == len(widths) == 1 and activations == {("gelu", None)}
        return is_uniform and max(widths) % panel == 0 and max(tokens) * max(widths) <= _LARGEST_GROUP

    def __call__(self, x: Tensor, groups: int) -> Tensor:
        x, (tokens, width) = dense(x), self._shape
        if x.shape != (groups * tokens, width):
            raise ValueError(f"{list(x.shape)} is not {groups} groups of {[tokens, width]}.")
        self._ops.flops += 4 * len(self._blocks) * x.numel() * (tokens + width)
        out = x.new_empty(groups, width)
        self._kernels.mixer(self._structs, len(self._blocks), x.data_ptr(), out.data_ptr(), groups, tokens)
        return out
