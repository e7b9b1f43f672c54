"""Pieces that both networks are built from, and the folding that happens once at load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn import functional

from tt_policy_nodes.backends.ops import MASKED, Activation, Heads, Linear, Norm, Ops, Precision, Tensor


class Affine(NamedTuple):
    """A linear layer on the host, `[out, in]` and `[out]`, or a norm's gain and bias."""

    weight: torch.Tensor
    bias: torch.Tensor

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, self.weight, self.bias)

    def after(self, first: Affine) -> Affine:
        """One layer that equals `first` and then this one."""
        return Affine(self.weight @ first.weight, self(first.bias))

    def chunks(self, count: int) -> list[Affine]:
        return [Affine(*part) for part in zip(self.weight.chunk(count), self.bias.chunk(count), strict=True)]

    def scaled(self, factor: float) -> Affine:
        return Affine(self.weight * factor, self.bias * factor)

    def modulated(self, shift: torch.Tensor, scale: torch.Tensor) -> Affine:
        """The gain and bias of `norm(x) * (1 + scale) + shift`."""
        return Affine(self.weight * (1 + scale), self.bias * (1 + scale) + shift)


def stacked(layers: Sequence[Affine]) -> Affine:
    """One layer whose output is those of all, side by side."""
    if len(layers) == 1:
        return layers[0]
    return Affine(torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers]))


def padded(x: torch.Tensor, rows: int, width: int | None = None, value: float = 0.0) -> torch.Tensor:
    """A matrix grown to that size. Higher axes in front stay as they are."""
    extra_columns = 0 if width is None else width - x.shape[-1]
    return functional.pad(x, (0, extra_columns, 0, rows - x.shape[-2]), value=value)


def padding_mask(ops: Ops, used: int) -> Tensor | None:
    """The mask of a self-attention whose `used` rows are padded to whole tiles. None if they fill them."""
    rows = ops.aligned(used)
    return None if rows == used else ops.constant(padded(torch.zeros(rows, used), rows, rows, MASKED), Precision.HALF)


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors under a prefix, in float32. `read` takes a full name and the shape that it must have."""

    read: Callable[[str, tuple[int, ...]], torch.Tensor]
    prefix: str = ""

    def __truediv__(self, name: str | int) -> Weights:
        return Weights(self.read, f"{self.prefix}{name}.")

    def tensor(self, name: str, *shape: int) -> torch.Tensor:
        return self.read(self.prefix + name, shape)

    def linear(self, name: str, outputs: int, inputs: int) -> Affine:
        return Affine(self.tensor(f"{name}.weight", outputs, inputs), self.tensor(f"{name}.bias", outputs))

    def norm(self, name: str, width: int) -> Affine:
        return Affine(self.tensor(f"{name}.weight", width), self.tensor(f"{name}.bias", width))


class Stream:
    """A residual stream. Updates wait for the next norm, so that a back end can add and normalise in one pass."""

    def __init__(self, ops: Ops, x: Tensor | None = None) -> None:
        self._ops, self._terms = ops, [] if x is None else [x]
        self._gate: Tensor | None = None  # of the last term

    def add(self, update: Tensor, gate: Tensor | None = None) -> None:
        if self._gate is not None:
            self.total()
        self._terms.append(update)
        self._gate = gate

    def normed(self, norm: Norm) -> Tensor:
        self._terms, y = self._ops.add_norm(self._terms, self._gate, norm)
        self._gate = None
        return y

    def total(self) -> Tensor:
        self._terms, self._gate = [self._ops.total(self._terms, self._gate)], None
        return self._terms[0]


class Mlp:
    def __init__(self, ops: Ops, fc1: Affine, activation: Activation, fc2: Affine, precision: Precision) -> None:
        self._ops = ops
        self.fc1 = ops.linear_layer(*fc1, precision, activation)
        self.fc2 = ops.linear_layer(*fc2, precision)

    def __call__(self, x: Tensor) -> Tensor:
        return self._ops.linear(self.fc1(x), self.fc2)  # `self.fc2(...)` would keep its input in L1 until it returns


class _Attention:
    """Heads are padded with zeros as the back end asks, and the true softmax scale goes into the queries."""

    def __init__(self, ops: Ops, count: int, out: Affine, precision: Precision, exact: bool = False) -> None:
        self._ops = ops
        self._size = out.weight.shape[1] // count
        self._heads = Heads(count, count, ops.head_size(self._size, count, precision), precision, exact)
        self._out = ops.linear_layer(self._pad(out.weight, 1), out.bias, precision)

    def _pad(self, x: torch.Tensor, axis: int) -> torch.Tensor:
        if self._heads.size == self._size:
            return x
        extra = (0, 0) * (x.ndim - 1 - axis) + (0, self._heads.size - self._size)
        return functional.pad(x.unflatten(axis, (-1, self._size)), extra).flatten(axis, axis + 1)

    def _projection(self, precision: Precision, *layers: Affine) -> Linear:
        weight, bias = stacked(layers)
        return self._ops.linear_layer(self._pad(weight, 0), self._pad(bias, 0), precision)


class SelfAttention(_Attention):
    def __init__(self, ops: Ops, count: int, qkv: Sequence[Affine], out: Affine, precision: Precision) -> None:
        super().__init__(ops, count, out, precision)
        self._qkv = self._projection(precision, qkv[0].scaled(self._size**-0.5), *qkv[1:])

    def __call__(
        self, x: Tensor, batch: int, mask: Tensor | None, rotation: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        return self._out(self._ops.attention(self._qkv(x), self._heads, batch, mask, rotation))


class CrossAttention(_Attention):
    def __init__(
        self, ops: Ops, count: int, qkv: Sequence[Affine], out: Affine, precision: Precision, exact: bool = False
    ) -> None:
        super().__init__(ops, count, out, precision, exact)
        self._q = self._projection(precision, qkv[0].scaled(self._size**-0.5))
        # Keys and values serve every step of a sampler, so finer weights cost least here, and gain most.
        self._kv = self._projection(Precision.HALF if precision is Precision.COARSE else precision, *qkv[1:])

    def keys(self, context: Tensor) -> tuple[Tensor, ...]:
        return self._ops.keys(self._kv(context), self._heads)

    def lasting_keys(self, context: Tensor) -> tuple[Tensor, ...]:
        return self._ops.lasting_keys(context, self._kv, self._heads)

    def __call__(self, x: Tensor, keys: tuple[Tensor, ...], mask: Tensor | None) -> Tensor:
        return self._out(self._ops.cross_attention(self._q(x), keys, self._heads, mask))
