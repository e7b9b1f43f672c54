"""The operation set in stock ttnn operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import ttnn

from tt_policy_nodes.backends.card.matmul import plan_matmul
from tt_policy_nodes.backends.card.numerics import PRODUCT_GAIN, TILE, compensate_truncation, split_weights, tiles
from tt_policy_nodes.backends.card.shards import Shards
from tt_policy_nodes.backends.card.timing import Program
from tt_policy_nodes.backends.card.weight_cache import WeightCache, tiled
from tt_policy_nodes.backends.layers import Affine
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
from tt_policy_nodes.errors import CheckpointError

TILE_BYTES = {ttnn.float32: 4096, ttnn.bfloat16: 2048, ttnn.bfloat8_b: 1088}
_L1_SHARE = 64 << 10  # bytes on each core that one activation may take; a larger one goes to DRAM
_ACTIVATIONS = {
    "gelu": (ttnn.UnaryOpType.GELU, 0.0),  # 0 is the exact form
    "gelu_tanh": (ttnn.UnaryOpType.GELU_TANH,),
    "silu": (ttnn.UnaryOpType.SILU,),
    "relu": (ttnn.UnaryOpType.RELU,),
}
_BINARY = {
    "subtract": ttnn.subtract,
    "multiply": ttnn.multiply,
    "divide": ttnn.divide,
    "minimum": ttnn.minimum,
    "maximum": ttnn.maximum,
    "less": ttnn.lt,
}


@dataclass(frozen=True)
class Product:
    """A matrix product as it was dispatched, padding included."""

    flops: int
    passes: int  # of the matrix unit over each tile: 2 in HiFi2, 4 in HiFi4
    cores: int | None  # None where ttnn chooses them
    output_tiles: int


@dataclass(frozen=True)
class SplitOperand:
    """A float32 activation as `[high | high | low | 1]` in bfloat16, to multiply with `split_weights`."""

    parts: ttnn.Tensor


def _compute_config(passes: int) -> ttnn.DeviceComputeKernelConfig:
    return ttnn.WormholeComputeKernelConfig(
        math_fidelity=ttnn.MathFidelity[f"HiFi{passes}"],
        math_approx_mode=False,
        fp32_dest_acc_en=True,
        packer_l1_acc=True,
    )


class StockOps(Ops):
    tile, static = TILE, True

    def __init__(self, device: ttnn.MeshDevice, fast: bool) -> None:
        super().__init__()
        self.device, self._fast = device, fast
        grid = device.compute_with_storage_grid_size()
        self.grid, self.cores = (grid.x, grid.y), grid.x * grid.y
        self.weights: set[int] = set()  # the ids of the tensors that were uploaded at load
        self.use_l1 = True
        self.products: list[Product] = []  # since the list was last cleared
        self.planned: list[Program] = []  # likewise: the programs whose work ttnn's recording does not show
        self.persistent: dict[tuple[int, object], ttnn.Tensor] = {}  # what the warm-up made, by a weight's id and use
        self._cache = WeightCache()
        self._ones: dict[int, ttnn.Tensor] = {}
        # With four passes and float32 sums, Wormhole now and then gives a value that is off by a power of two.
        self.most_passes = 3 if device.arch() == ttnn.Arch.WORMHOLE_B0 else 4
        self._exact = _compute_config(self.most_passes)
        # Two passes drop the last bit of a bfloat16 activation, which nearly doubles GR00T's error. Of a split
        # operand they drop only that of the low part.
        self._passes = dict.fromkeys((Precision.COARSE, Precision.HALF), 2 if fast else 3)
        self._passes |= {Precision.SINGLE: self.most_passes, Precision.SPLIT: 2}

    def granted(self, precision: Precision) -> Precision:
        """The fast precision gives each layer one step less than it asks for."""
        lower = {Precision.SPLIT: Precision.SINGLE, Precision.HALF: Precision.COARSE}
        return lower.get(precision, precision) if self._fast else precision

    @staticmethod
    def dtype(precision: Precision) -> ttnn.DataType:
        return ttnn.float32 if precision.wide else ttnn.bfloat16

    def memory(self, shape: Sequence[int], dtype: ttnn.DataType) -> ttnn.MemoryConfig:
        """Where an activation of this shape goes."""
        *batch, rows, width = shape
        size = math.prod(batch) * tiles(rows) * tiles(width) * TILE_BYTES[dtype]
        fits = self.use_l1 and size <= _L1_SHARE * self.cores
        return ttnn.L1_MEMORY_CONFIG if fits else ttnn.DRAM_MEMORY_CONFIG

    def allocate_persistent(self, shape: Sequence[int], dtype: ttnn.DataType) -> ttnn.Tensor:
        """A buffer for a value that crosses stages. Only the warm-up may ask for one."""
        return ttnn.empty(list(shape), dtype, ttnn.TILE_LAYOUT, self.device, ttnn.DRAM_MEMORY_CONFIG)

    def _like(self, x: ttnn.Tensor) -> ttnn.MemoryConfig:
        return self.memory(list(x.shape), x.dtype)

    def upload(self, values: torch.Tensor, dtype: ttnn.DataType) -> ttnn.Tensor:
        # The matrix unit takes NaN and infinity for large numbers, so the outputs might not show them.
        if not values.sum().isfinite():
            raise CheckpointError("The checkpoint has weights that are not finite, which the card would hide.")
        tensor = ttnn.to_device(self._cache.tiled(values, dtype), self.device, ttnn.DRAM_MEMORY_CONFIG)
        self.weights.add(tensor.tensor_id)
        return tensor

    def constant(self, values: torch.Tensor, precision: Precision) -> ttnn.Tensor:
        return self.upload(values, self.dtype(precision))

    def make_linear(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        precision: Precision,
        activation: Activation | None = None,
    ) -> Linear:
        self.stop_if_cancelled()
        precision = self.granted(precision)
        if precision is Precision.SPLIT:
            stack = split_weights(Affine(weight, torch.zeros(len(weight)) if bias is None else bias))
            return Linear(self.upload(stack, ttnn.bfloat16), None, activation, precision)
        if precision is Precision.SINGLE:
            weight, bias = compensate_truncation(weight, bias)
        stored = ttnn.bfloat8_b if precision is Precision.COARSE else self.dtype(precision)
        return Linear(self.upload(weight.T, stored), self._row(bias, precision), activation, precision)

    def make_norm(
        self,
        gain: torch.Tensor | None,
        bias: torch.Tensor | None,
        epsilon: float,
        precision: Precision,
        rms: bool = False,
    ) -> Norm:
        if gain is not None and len(gain) % TILE:
            raise CheckpointError(f"On the card a model's widths must be multiples of {TILE}, and one is {len(gain)}.")
        return Norm(self._row(gain, precision), self._row(bias, precision), epsilon, rms, self.granted(precision))

    def _row(self, values: torch.Tensor | None, precision: Precision) -> ttnn.Tensor | None:
        return None if values is None else self.constant(values[None], precision)

    def patches(self, pixels: ttnn.Tensor, grid: PatchGrid) -> ttnn.Tensor:
        count, width = grid.down * grid.across, 3 * grid.patch**2
        x = ttnn.permute(ttnn.reshape(ttnn.typecast(pixels, ttnn.bfloat16), grid.blocks), PATCH_ORDER)
        x = ttnn.subtract(ttnn.to_layout(ttnn.reshape(x, (grid.images, count, width)), ttnn.TILE_LAYOUT), GREY)
        if count < grid.rows:
            x = ttnn.pad(x, [(0, 0), (0, grid.rows - count), (0, 0)], 0.0)
        return ttnn.reshape(x, (grid.images * grid.rows, width))

    def linear(self, x: ttnn.Tensor | SplitOperand, layer: Linear) -> ttnn.Tensor:
        self.stop_if_cancelled()
        if isinstance(x, SplitOperand):
            x = x.parts
        elif layer.precision is Precision.SPLIT:
            x = self.split(x).parts
        return self._product(x, layer)

    def matmul(self, a: ttnn.Tensor, b: ttnn.Tensor) -> ttnn.Tensor:
        return self._product(a, Linear(b, None, None, Precision.SINGLE))

    def _product(self, x: ttnn.Tensor, layer: Linear, out: ttnn.Tensor | None = None) -> ttnn.Tensor:
        dtype, (rows, inner), columns = self.dtype(layer.precision), x.shape, layer.weight.shape[1]
        shape = tiles(rows), tiles(inner), tiles(columns)
        sizes = TILE_BYTES[x.dtype], TILE_BYTES[layer.weight.dtype], TILE_BYTES[dtype]
        passes = self._passes[layer.precision]
        plan = plan_matmul(shape, self.grid, sizes, passes, layer.activation)
        self.products.append(Product(2 * math.prod(shape) * TILE**3, passes, plan.cores, shape[0] * shape[2]))
        self.planned.append(plan.modelled(shape, sizes, passes, layer.activation))
        settings = {
            "compute_with_storage_grid_size": self.grid,
            "in0_block_w": plan.step,
            "per_core_M": plan.per_core[0],
            "per_core_N": plan.per_core[1],
            "out_block_h": plan.block[0],
            "out_block_w": plan.block[1],
            "out_subblock_h": plan.subblock[0],
            "out_subblock_w": plan.subblock[1],
            "fused_activation": layer.activation and ttnn.UnaryWithParam(*_ACTIVATIONS[layer.activation]),
            "fuse_batch": True,
        }
        if plan.shared == "both":
            program = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(**settings, transpose_mcast=plan.turned)
        else:
            program = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(**settings, mcast_in0=plan.shared == "left")
        return ttnn.linear(
            x,
            layer.weight,
            bias=layer.bias,
            dtype=dtype,
            program_config=program,
            compute_kernel_config=_compute_config(passes),
            memory_config=self.memory((rows, columns), dtype) if out is None else ttnn.DRAM_MEMORY_CONFIG,
            optional_output_tensor=out,
        )

    def split(self, x: ttnn.Tensor) -> SplitOperand:
        rows, width = x.shape
        if width % TILE:
            x = ttnn.pad(x, [(0, 0), (0, -width % TILE)], 0.0)
        if rows not in self._ones:  # first needed in the warm-up, so never allocated after a capture
            self._ones[rows] = ttnn.to_device(tiled(torch.ones(rows, TILE), ttnn.bfloat16), self.device)
        exact = ttnn.typecast(ttnn.typecast(x, ttnn.bfloat8_b), ttnn.float32)
        high, low = (ttnn.typecast(part, ttnn.bfloat16) for part in (exact, ttnn.subtract(x, exact)))
        return SplitOperand(self.concat([high, high, low, self._ones[rows]], 1))

    def norm(self, x: ttnn.Tensor, norm: Norm) -> ttnn.Tensor | SplitOperand:
        if not norm.precision.wide:
            return self._half_norm(x, None, norm)
        # ttnn's own norm truncates its input to 10 bits, which ruins rows with a large common offset.
        centred = x if norm.rms else ttnn.subtract(x, self._mean(x, -1))
        variance = self._mean(ttnn.multiply(centred, centred), -1)
        y = ttnn.multiply(centred, ttnn.rsqrt(ttnn.add(variance, norm.epsilon)))
        y = y if norm.gain is None else ttnn.multiply(y, norm.gain)
        return y if norm.bias is None else ttnn.add(y, norm.bias)

    def add_norm(
        self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None, norm: Norm
    ) -> tuple[list[ttnn.Tensor], ttnn.Tensor]:
        if len(terms) == 2 and gate is None and not norm.precision.wide:
            return list(terms), self._half_norm(terms[0], terms[1], norm)
        return super().add_norm(terms, gate, norm)

    def _half_norm(
        self, x: ttnn.Tensor, update: ttnn.Tensor | None, norm: Norm, shards: Shards | None = None
    ) -> ttnn.Tensor:
        return (ttnn.rms_norm if norm.rms else ttnn.layer_norm)(
            x,
            epsilon=norm.epsilon,
            weight=norm.gain,
            bias=norm.bias,
            residual_input_tensor=update,
            compute_kernel_config=self._exact,
            memory_config=shards.memory if shards else self._like(x),
            program_config=shards and shards.norm_program,
        )

    def _mean(self, x: ttnn.Tensor, axis: int) -> ttnn.Tensor:
        return ttnn.mean(x, dim=axis, keepdim=True, compute_kernel_config=self._exact)

    def attention(
        self,
        qkv: ttnn.Tensor,
        heads: Heads,
        batch: int = 1,
        mask: ttnn.Tensor | None = None,
        rotation: tuple[ttnn.Tensor, ttnn.Tensor] | None = None,
        head_norms: tuple[Norm, Norm] | None = None,
    ) -> ttnn.Tensor | SplitOperand:
        if heads.size % TILE:  # which ttnn would pad without a word
            raise CheckpointError(f"On the card these heads must be a multiple of {TILE} wide, and are {heads.size}.")
        q, k, v = self._split_heads(qkv, batch, heads.count, heads.kv_count)
        return self._attend(*self._rotate(q, k, rotation, head_norms), v, mask)

    def _rotate(
        self,
        q: ttnn.Tensor,
        k: ttnn.Tensor,
        rotation: tuple[ttnn.Tensor, ttnn.Tensor] | None,
        head_norms: tuple[Norm, Norm] | None,
    ) -> tuple[ttnn.Tensor, ttnn.Tensor]:
        if head_norms is not None:
            q, k = self.norm(q, head_norms[0]), self.norm(k, head_norms[1])
        if rotation is not None:
            cos, sin = map(_rank4, rotation)
            q, k = (ttnn.experimental.rotary_embedding(x, cos, sin, compute_kernel_config=self._exact) for x in (q, k))
        return q, k

    def keys(self, kv: ttnn.Tensor, heads: Heads) -> tuple[ttnn.Tensor, ...]:
        width = heads.kv_count * heads.size
        return tuple(
            self._split_heads(self.slice(kv, 1, start, start + width), 1, heads.kv_count, 0)[0] for start in (0, width)
        )

    def cross_attention(
        self, q: ttnn.Tensor, keys: tuple[ttnn.Tensor, ...], heads: Heads, mask: ttnn.Tensor | None
    ) -> ttnn.Tensor | SplitOperand:
        return self._attend(self._split_heads(q, 1, heads.count, 0)[0], keys[0], keys[1], mask)

    def _split_heads(self, packed: ttnn.Tensor, batch: int, count: int, kv_count: int) -> tuple[ttnn.Tensor, ...]:
        rows, width = packed.shape
        return ttnn.experimental.nlp_create_qkv_heads(
            ttnn.reshape(packed, (batch, 1, rows // batch, width)),
            num_heads=count,
            num_kv_heads=kv_count,
            transpose_k_heads=False,
            memory_config=self._like(packed),
        )

    def _attend(self, q: ttnn.Tensor, k: ttnn.Tensor, v: ttnn.Tensor, mask: ttnn.Tensor | None) -> ttnn.Tensor:
        (batch, count, rows, size), keys = q.shape, k.shape[2]
        flops, items = 4 * batch * count * rows * keys * size, batch * count * tiles(rows)
        if q.dtype == ttnn.float32:  # which ttnn's fused attention does not take
            self.products.append(Product(flops, self.most_passes, None, items))
            mixed = self._wide_attention(q, k, v, mask)
        else:
            together = 2 if tiles(rows) % 2 == 0 and items > self.cores else 1  # rows of query tiles on one core
            self.products.append(Product(flops, self.most_passes, min(items // together, self.cores), items))
            chunks = ttnn.SDPAProgramConfig(
                compute_with_storage_grid_size=self.grid,
                q_chunk_size=TILE * together,
                k_chunk_size=TILE * max(length for length in range(1, 9) if tiles(keys) % length == 0),
                exp_approx_mode=False,
            )
            mixed = ttnn.transformer.scaled_dot_product_attention(
                *(q, k, v),
                attn_mask=None if mask is None else _rank4(mask),
                is_causal=False,
                scale=1.0,
                program_config=chunks,
                compute_kernel_config=self._exact,
                memory_config=self._like(q),
            )
        return self._join_heads(mixed)

    def _join_heads(self, x: ttnn.Tensor) -> ttnn.Tensor:
        batch, count, rows, size = x.shape
        joined = ttnn.experimental.nlp_concat_heads(x, memory_config=self._like(x))
        return ttnn.reshape(joined, (batch * rows, count * size))

    def _wide_attention(self, q: ttnn.Tensor, k: ttnn.Tensor, v: ttnn.Tensor, mask: ttnn.Tensor | None) -> ttnn.Tensor:
        """The softmax is spelled out, because ttnn's own truncates its input to 10 bits."""
        if q.shape[1] != k.shape[1]:
            raise CheckpointError("The card has no float32 attention with grouped heads. Use backend:=cuda or torch.")

        def product(a: ttnn.Tensor, b: ttnn.Tensor) -> ttnn.Tensor:
            y = ttnn.matmul(a, b, compute_kernel_config=self._exact, memory_config=ttnn.DRAM_MEMORY_CONFIG)
            return ttnn.multiply(y, PRODUCT_GAIN)

        scores = product(q, ttnn.transpose(k, -1, -2))
        if mask is not None:
            scores = ttnn.add(scores, mask)
        weights = ttnn.exp(
            ttnn.subtract(scores, ttnn.max(scores, dim=-1, keepdim=True, compute_kernel_config=self._exact))
        )
        return ttnn.divide(product(weights, v), self.fold_rows("sum", weights))

    def add(self, a: ttnn.Tensor, b: ttnn.Tensor, activation: Activation | None = None) -> ttnn.Tensor:
        shape, rows = tuple(a.shape), b.shape[0]
        after = [ttnn.UnaryWithParam(*_ACTIVATIONS[activation])] if activation else []
        if rows not in (1, shape[0]):
            a = ttnn.reshape(a, (shape[0] // rows, rows, shape[1]))
        return ttnn.reshape(ttnn.add(a, b, activations=after, memory_config=self._like(a)), shape)

    def multiply_add(self, base: ttnn.Tensor, a: ttnn.Tensor, b: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.addcmul(base, a, b, memory_config=self._like(base))

    def binary(self, name: Binary, a: ttnn.Tensor, b: ttnn.Tensor | float) -> ttnn.Tensor:
        shape = a.shape if isinstance(b, float) else map(max, a.shape, b.shape)
        return _BINARY[name](a, b, memory_config=self.memory(list(shape), a.dtype))

    def sqrt(self, x: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.sqrt(x)

    def fold_rows(self, name: Literal["sum", "min"], x: ttnn.Tensor) -> ttnn.Tensor:
        return (ttnn.sum if name == "sum" else ttnn.min)(x, dim=-1, keepdim=True, compute_kernel_config=self._exact)

    def group_means(self, x: ttnn.Tensor, groups: int) -> ttnn.Tensor:
        return ttnn.reshape(self._mean(_grouped(x, groups), 1), (groups, x.shape[1]))

    def first_rows(self, x: ttnn.Tensor, groups: int) -> ttnn.Tensor:
        return ttnn.reshape(ttnn.slice(_grouped(x, groups), (0, 0, 0), (groups, 1, x.shape[1])), (groups, x.shape[1]))

    def transpose(self, x: ttnn.Tensor, groups: int) -> ttnn.Tensor:
        turned = ttnn.transpose(_grouped(x, groups), -1, -2, memory_config=self._like(x))
        return ttnn.reshape(turned, (groups * x.shape[1], x.shape[0] // groups))

    def join_rows(self, x: ttnn.Tensor, count: int) -> ttnn.Tensor:
        return ttnn.reshape(x, (x.shape[0] // count, count * x.shape[1]))

    def pad_rows(self, x: ttnn.Tensor, rows: int) -> ttnn.Tensor:
        return x if rows == x.shape[0] else ttnn.pad(x, [(0, rows - x.shape[0]), (0, 0)], 0.0)

    def slice(self, x: ttnn.Tensor, axis: int, start: int, stop: int) -> ttnn.Tensor:
        starts, stops = [0, 0], list(x.shape)
        starts[axis], stops[axis] = start, stop
        return ttnn.slice(x, starts, stops)

    def concat(self, parts: Sequence[ttnn.Tensor], axis: int) -> ttnn.Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return ttnn.concat(list(parts), axis, memory_config=self.memory(shape, parts[0].dtype))


def _rank4(x: ttnn.Tensor) -> ttnn.Tensor:
    return ttnn.reshape(x, (1, 1, *x.shape))


def _grouped(x: ttnn.Tensor, groups: int) -> ttnn.Tensor:
    return ttnn.reshape(x, (groups, x.shape[0] // groups, x.shape[1]))
