"""Adding to a stream and normalising it, on many cores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import ttnn

from tt_policy_nodes.backends.card.kernel_ops import MOST_TERMS, KernelOps, gated, same_shape
from tt_policy_nodes.backends.card.numerics import TILE, compensate_norm
from tt_policy_nodes.backends.card.ops import SplitOperand
from tt_policy_nodes.backends.card.programs import Buffer
from tt_policy_nodes.backends.card.shards import Shards, plan_shards
from tt_policy_nodes.backends.card.tiling import BAND, BAND_WIDTH, as_bands
from tt_policy_nodes.backends.ops import Norm, Precision

_NORM_REGISTERS = 4  # for a band of rows, and for its sum with an update


class FusedNorms(KernelOps):
    def __init__(self, device: ttnn.MeshDevice, fast: bool) -> None:
        super().__init__(device, fast)
        self._rows: dict[int, torch.Tensor] = {}  # the constants that a norm may ask for in another form, by their ids

    def constant(self, values: torch.Tensor, precision: Precision) -> ttnn.Tensor:
        tensor = super().constant(values, precision)
        if len(values) == 1:
            self._rows[tensor.tensor_id] = values.clone()
        return tensor

    def norm(self, x: ttnn.Tensor, norm: Norm) -> ttnn.Tensor | SplitOperand:
        if self._fits_bands([x], norm) or self._is_stream([x], norm):
            return self.add_norm([x], None, norm)[1]
        return super().norm(x, norm)

    def add_norm(
        self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None, norm: Norm
    ) -> tuple[list[ttnn.Tensor], ttnn.Tensor | SplitOperand]:
        if self._fits_bands(terms, norm) and (gate is None or gate.tensor_id in self._rows):
            return self._band_norm(terms, gate, norm)
        if self._is_stream(terms, norm):
            return self._stream_norm(terms, gate, norm)
        return super().add_norm(terms, gate, norm)

    @staticmethod
    def _is_stream(terms: Sequence[ttnn.Tensor], norm: Norm) -> bool:
        return not norm.precision.wide and len(terms) <= MOST_TERMS and same_shape(terms) and len(terms[0].shape) == 2

    def _stream_norm(
        self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None, norm: Norm
    ) -> tuple[list[ttnn.Tensor], ttnn.Tensor]:
        """The sum stays in float32, because a trained model's stream has values too large for bfloat16 to add to.

        ttnn's norm gets a copy in bfloat16. Unless that is sharded, each row of tiles goes to one core.
        """
        shape = list(terms[0].shape)
        shards = plan_shards(tuple(shape), self.grid) if self.use_l1 else None
        total = self._empty(shape, ttnn.float32) if len(terms) > 1 else None
        x = terms[0]
        if total is not None or shards or x.dtype != ttnn.bfloat16:
            x = self._sum(gated(terms, gate), self._empty(shape, ttnn.bfloat16, shards and shards.memory), total)
        y = self._half_norm(x, None, norm, shards)
        return [terms[0] if total is None else total], ttnn.sharded_to_interleaved(y, self._like(y)) if shards else y

    def _half_norm(
        self, x: ttnn.Tensor, update: ttnn.Tensor | None, norm: Norm, shards: Shards | None = None
    ) -> ttnn.Tensor:
        """ttnn's result is up to 0.2 % too small. That doubles a trained tower's error, so the gain makes up for it."""
        if norm.gain is not None:
            gain = self._as_pieces(norm.gain, shards.divisors if shards else ())
            norm = replace(norm, gain=gain, bias=None if norm.bias is None else self._as_pieces(norm.bias))
        return super()._half_norm(x, update, norm, shards)

    def _as_pieces(self, row: ttnn.Tensor, divisors: tuple[int, ...] | None = None) -> ttnn.Tensor:
        """In float32 and without tiles, whose other 31 rows would be read too. A gain comes with `divisors`."""
        if (key := (row.tensor_id, divisors)) not in self.persistent:
            values = self._rows[row.tensor_id]
            values = (values if divisors is None else compensate_norm(values, divisors)).reshape(1, 1, -1, TILE)
            self.persistent[key] = ttnn.to_device(ttnn.from_torch(values, ttnn.float32), self.device)
            self.weights.add(self.persistent[key].tensor_id)
        return self.persistent[key]

    @staticmethod
    def _fits_bands(terms: Sequence[ttnn.Tensor], norm: Norm) -> bool:
        shape = terms[0].shape
        is_layer_norm = norm.precision.wide and not norm.rms and norm.gain is not None and norm.bias is not None
        is_sum = len(terms) <= 2 and same_shape(terms) and len(shape) == 2
        return is_layer_norm and is_sum and len(terms) * math.ceil(shape[1] / BAND_WIDTH) <= _NORM_REGISTERS

    def _band_norm(
        self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None, norm: Norm
    ) -> tuple[list[ttnn.Tensor], ttnn.Tensor | SplitOperand]:
        total, (rows, width) = terms[0], terms[0].shape
        count, size = self.aligned(rows) // BAND, math.ceil(width / BAND_WIDTH)  # of bands, and of tiles for each
        # Narrow bands go together, as long as that leaves work for every core.
        bands = next((n for n in (4, 2) if n * width <= BAND_WIDTH and count >= n * self.cores), 1)
        buffers = {"X": Buffer(total, 2 * size)}
        for name, row in {"GAIN": norm.gain, "BIAS": norm.bias, "GATE": gate}.items():
            if row is not None:
                buffers[name] = Buffer(self._as_bands(row), size)
        if len(terms) == 2:
            total = self._empty((rows, width), ttnn.float32)
            buffers |= {"UPDATE": Buffer(terms[1], 2 * size), "TOTAL": Buffer(total, 2 * size)}
        constants = {"BANDS": bands, "TILES": size, "INVERSE_WIDTH": 1 / width, "EPSILON": norm.epsilon}
        if split := norm.precision is Precision.SPLIT:
            buffers["LOW"] = Buffer(ttnn.bfloat16, 2 * size)
        result = self._result((rows, width), ttnn.float32, split)
        return [total], self._launch("norm", count // bands, buffers, constants, result, size)

    def _as_bands(self, row: ttnn.Tensor) -> ttnn.Tensor:
        if (key := (row.tensor_id, BAND)) not in self.persistent:  # first in the warm-up, so never after a capture
            self.persistent[key] = self.upload(as_bands(self._rows[row.tensor_id]), ttnn.float32)
        return self.persistent[key]
