"""The operations that every network is written in.

Activations are 2-D, `[rows, width]`. A batch is folded into the rows, entry after entry, because ttnn spreads only a
2-D product over the whole grid. Operations that need the entries apart take their number.
"""

from __future__ import annotations

import enum
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple, TypeAlias

import torch

from tt_policy_nodes.errors import DeviceError

Tensor: TypeAlias = Any  # a back end's own tensor; networks read its `shape` and hand it back, nothing more
HostTensor: TypeAlias = torch.Tensor  # float32, on the CPU
Activation: TypeAlias = Literal["gelu", "gelu_tanh", "silu", "relu"]
Binary: TypeAlias = Literal["subtract", "multiply", "divide", "minimum", "maximum", "less"]

MASKED = -1e9  # added to an attention score to hide its key
GREY = 128  # patches hold the pixels less this, which is exact in bfloat16; the rest of their scaling is in the weights


class Precision(enum.Enum):
    """What a layer needs. The back end decides how to get it."""

    COARSE = enum.auto()  # bfloat16 activations; 8-bit weights will do
    HALF = enum.auto()  # bfloat16 activations and weights
    SINGLE = enum.auto()  # float32 activations; products may cut their operands to about 10 bits
    SPLIT = enum.auto()  # float32 activations; products keep about 15 bits

    @cached_property
    def wide(self) -> bool:
        return self in (Precision.SINGLE, Precision.SPLIT)


@dataclass(frozen=True)
class _Layer:
    ops: Ops | None = field(default=None, kw_only=True, repr=False)  # with which a call runs it


@dataclass(frozen=True)
class Linear(_Layer):
    """`activation(x @ weight.T + bias)`, with the tensors in whatever form the back end multiplies fastest."""

    weight: Tensor
    bias: Tensor | None
    activation: Activation | None
    precision: Precision

    def __call__(self, x: Tensor) -> Tensor:
        assert self.ops is not None, "Only a layer from `Ops.linear_layer` can be called."
        return self.ops.linear(x, self)


@dataclass(frozen=True)
class Norm(_Layer):
    """LayerNorm or RMSNorm. At `SPLIT` precision its result is good only as the input of a `SPLIT` linear."""

    gain: Tensor | None
    bias: Tensor | None
    epsilon: float
    rms: bool
    precision: Precision

    def __call__(self, x: Tensor) -> Tensor:
        assert self.ops is not None, "Only a layer from `Ops.norm_layer` can be called."
        return self.ops.norm(x, self)


@dataclass(frozen=True)
class Heads:
    """The layout of an attention. At `SPLIT` precision its result is good only as the input of a `SPLIT` linear."""

    count: int
    kv_count: int
    size: int  # padded by `Ops.head_size`; the softmax scale is folded into the queries
    precision: Precision
    exact: bool = False  # at `SPLIT` precision, its own two products must keep about 15 bits too


class MixerLayers(NamedTuple):
    """An MLP-Mixer block: a residual MLP along each group's rows, then one along its columns."""

    norm1: Norm
    norm2: Norm
    tokens1: Linear
    tokens2: Linear
    channels1: Linear
    channels2: Linear


@dataclass(frozen=True)
class PatchGrid:
    """How images of one size are cut. The patches of each `merge` by `merge` block follow one another."""

    images: int
    down: int  # patches
    across: int
    patch: int  # pixels along an edge
    merge: int
    rows: int  # for each image: its patches, then zeros

    @property
    def blocks(self) -> tuple[int, ...]:
        """The pixels' axes: block row over all images, patch row in it, y, block column, patch column in it, bytes."""
        merge = self.merge
        return self.images * self.down // merge, merge, self.patch, self.across // merge, merge, 3 * self.patch


PATCH_ORDER = (0, 3, 1, 4, 2, 5)  # of `PatchGrid.blocks`, so that the last two axes are one patch


class Ops(ABC):
    """Preparing layers, once, from float32 host tensors, and running them."""

    tile: int  # attention lengths and group heights are multiples of this
    static: bool  # every shape must be known before the first call
    keeps_prefix = False  # its tensors are the host's own, so work on a prompt's start can be kept between calls

    def __init__(self) -> None:
        self.cancelled = threading.Event()

    def aligned(self, size: int) -> int:
        return -(-size // self.tile) * self.tile

    def head_size(self, size: int, count: int, precision: Precision) -> int:
        """The size to which each of an attention's `count` heads is padded."""
        return self.aligned(size)

    def stop_if_cancelled(self) -> None:
        """Loading and compiling take minutes, so they call this often enough for Ctrl-C to feel prompt."""
        if self.cancelled.is_set():
            raise DeviceError("The device was closed.")

    def linear_layer(
        self, weight: HostTensor, bias: HostTensor | None, precision: Precision, activation: Activation | None = None
    ) -> Linear:
        return replace(self.make_linear(weight, bias, precision, activation), ops=self)

    def norm_layer(
        self, gain: HostTensor | None, bias: HostTensor | None, epsilon: float, precision: Precision, rms: bool = False
    ) -> Norm:
        return replace(self.make_norm(gain, bias, epsilon, precision, rms), ops=self)

    @abstractmethod
    def constant(self, values: HostTensor, precision: Precision) -> Tensor: ...

    @abstractmethod
    def make_linear(
        self, weight: HostTensor, bias: HostTensor | None, precision: Precision, activation: Activation | None = None
    ) -> Linear:
        """`weight` is `[out, in]`."""

    @abstractmethod
    def make_norm(
        self, gain: HostTensor | None, bias: HostTensor | None, epsilon: float, precision: Precision, rms: bool = False
    ) -> Norm: ...

    @abstractmethod
    def patches(self, pixels: Tensor, grid: PatchGrid) -> Tensor:
        """Bytes `[images * height, width * 3]` to `[images * grid.rows, patch * patch * 3]`, less `GREY`."""

    @abstractmethod
    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        """The result has the layer's precision, whatever that of `x`."""

    @abstractmethod
    def norm(self, x: Tensor, norm: Norm) -> Tensor: ...

    def total(self, terms: Sequence[Tensor], gate: Tensor | None = None) -> Tensor:
        """The sum of the terms, the last of them times the row `gate`."""
        if gate is not None:
            return self.multiply_add(self.total(terms[:-1]), terms[-1], gate)
        return reduce(self.add, terms)

    def add_norm(self, terms: Sequence[Tensor], gate: Tensor | None, norm: Norm) -> tuple[list[Tensor], Tensor]:
        """The sum `total(terms, gate)` and its norm. A kernel that does not store the sum returns its terms instead."""
        total = self.total(terms, gate)
        return [total], self.norm(total, norm)

    def map_groups(self, function: Callable[[Tensor, int], Tensor], x: Tensor, groups: int) -> Tensor:
        """`function(x, groups)`, which treats each group on its own, so that a back end may take a few at a time."""
        return function(x, groups)

    def fused_mixer(self, blocks: Sequence[MixerLayers]) -> Callable[[Tensor, int], Tensor] | None:
        """These blocks and then `group_means` as one function of `x` and `groups`, if there is a kernel for them."""
        return None

    @abstractmethod
    def attention(
        self,
        qkv: Tensor,
        heads: Heads,
        batch: int = 1,
        mask: Tensor | None = None,
        rotation: tuple[Tensor, Tensor] | None = None,
        head_norms: tuple[Norm, Norm] | None = None,
    ) -> Tensor:
        """Self-attention within each batch entry, from packed `[Q | K | V]` columns.

        All entries share `mask`, which is added to the scores: `[rows, rows]`, or one row at a wide precision.
        Queries and keys pass through `head_norms` and then `rotation`, the cosines and sines of RoPE as `[rows, size]`,
        in which the second half of a row repeats the first.
        """

    @abstractmethod
    def keys(self, kv: Tensor, heads: Heads) -> tuple[Tensor, ...]:
        """Packed `[K | V]` columns made ready for any number of `cross_attention` calls."""

    def lasting_keys(self, context: Tensor, layer: Linear, heads: Heads) -> tuple[Tensor, ...]:
        """The `keys` of a product that later stages read, so that a back end can write it where it will stay."""
        return self.keys(self.linear(context, layer), heads)

    @abstractmethod
    def cross_attention(self, q: Tensor, keys: tuple[Tensor, ...], heads: Heads, mask: Tensor | None) -> Tensor: ...

    @abstractmethod
    def add(self, a: Tensor, b: Tensor, activation: Activation | None = None) -> Tensor:
        """If `b` has fewer rows it is repeated for each group of `a`."""

    @abstractmethod
    def multiply_add(self, base: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """`base + a * b`, where `b` may be one row or one column."""

    def weighted_sum(self, terms: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """The sum of each tensor times its row of weights."""
        total = self.binary("multiply", *terms[0])
        for x, weights in terms[1:]:
            total = self.multiply_add(total, x, weights)
        return total

    @abstractmethod
    def binary(self, name: Binary, a: Tensor, b: Tensor | float) -> Tensor:
        """Element by element, with axes of length one broadcast. `less` gives 1 or 0."""

    @abstractmethod
    def sqrt(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def fold_rows(self, name: Literal["sum", "min"], x: Tensor) -> Tensor:
        """The sum or the least of each row, as one column."""

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """The product of two activations, at `SINGLE` precision."""

    @abstractmethod
    def group_means(self, x: Tensor, groups: int) -> Tensor:
        """`[groups * rows, width]` to `[groups, width]`."""

    @abstractmethod
    def first_rows(self, x: Tensor, groups: int) -> Tensor:
        """`[groups * rows, width]` to `[groups, width]`."""

    @abstractmethod
    def transpose(self, x: Tensor, groups: int) -> Tensor:
        """`[groups * rows, width]` to `[groups * width, rows]`."""

    @abstractmethod
    def join_rows(self, x: Tensor, count: int) -> Tensor:
        """`[rows, width]` to `[rows / count, count * width]`."""

    @abstractmethod
    def pad_rows(self, x: Tensor, rows: int) -> Tensor:
        """`x` with zeros below it."""

    @abstractmethod
    def slice(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor: ...

    @abstractmethod
    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...
