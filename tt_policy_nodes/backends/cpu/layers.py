"""Layers in the form that the kernels read."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tt_policy_nodes.backends.cpu.library import LinearStruct, NormStruct
from tt_policy_nodes.backends.ops import Linear, Norm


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
