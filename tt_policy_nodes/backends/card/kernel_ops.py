"""Running a kernel of ours on tensors, and the one that the others build on: the sum."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import ttnn

from tt_policy_nodes.backends.card.numerics import TILE, tiles
from tt_policy_nodes.backends.card.ops import SplitOperand, StockOps
from tt_policy_nodes.backends.card.programs import Buffer, launch
from tt_policy_nodes.backends.card.timing import Kernel

MOST_TERMS = 3
_WITH_ALL_REGISTERS = "norm", "rotate", "attention"


def same_shape(terms: Sequence[ttnn.Tensor]) -> bool:
    return all(term.shape == terms[0].shape for term in terms)


def gated(terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None) -> list[tuple[ttnn.Tensor, ttnn.Tensor | None]]:
    return [*((term, None) for term in terms[:-1]), (terms[-1], gate)]


class KernelOps(StockOps):
    def split(self, x: ttnn.Tensor) -> SplitOperand:
        return self._sum([(x, None)], self._result(x.shape, x.dtype, split=True))

    def total(self, terms: Sequence[ttnn.Tensor], gate: ttnn.Tensor | None = None) -> ttnn.Tensor:
        if len(terms) > MOST_TERMS:
            return self.total([self.total(terms[:MOST_TERMS]), *terms[MOST_TERMS:]], gate)
        is_mixed = any(term.dtype != terms[0].dtype for term in terms)  # which ttnn's own sum would truncate
        if not same_shape(terms) or not (is_mixed or len(terms) == MOST_TERMS):
            return super().total(terms, gate)
        return self._sum(gated(terms, gate), self._empty(terms[0].shape, ttnn.float32 if is_mixed else terms[0].dtype))

    def weighted_sum(self, terms: Sequence[tuple[ttnn.Tensor, ttnn.Tensor]]) -> ttnn.Tensor:
        if len(terms) > MOST_TERMS:
            return super().weighted_sum(terms)
        return self._sum(terms, self._empty(terms[0][0].shape, terms[0][0].dtype))

    def _sum(
        self,
        terms: Sequence[tuple[ttnn.Tensor, ttnn.Tensor | None]],
        result: ttnn.Tensor,
        copy: ttnn.Tensor | None = None,
    ) -> ttnn.Tensor:
        buffers, (rows, width) = {} if copy is None else {"COPY": Buffer(copy)}, terms[0][0].shape
        for index, (x, weights) in enumerate(terms):
            buffers[f"X{index}"] = Buffer(x)
            if weights is not None:
                buffers[f"W{index}"] = Buffer(weights)
        return self._launch("sum", tiles(rows) * tiles(width), buffers, {}, result)

    def _launch(
        self,
        kernel: str,
        items: int,
        buffers: Mapping[str, Buffer],
        constants: Mapping[str, float],
        result: ttnn.Tensor | SplitOperand,
        at_once: int = 1,
    ) -> ttnn.Tensor | SplitOperand:
        """Run a kernel that fills `result`, `at_once` tiles at a time."""
        if isinstance(result, SplitOperand):
            columns = tiles(result.parts.shape[1]) // 3
            outputs = {
                "OUT": Buffer(result.parts, 2 * at_once),
                "WHOLE": Buffer(ttnn.float32, at_once),
                "HIGH": Buffer(ttnn.bfloat8_b, at_once),
                "SCRATCH": Buffer(ttnn.bfloat16, 1),
            }
        else:
            columns, outputs = tiles(result.shape[1]), {"OUT": Buffer(result, 2 * at_once)}
        constants = {**constants, "COLUMNS": columns, "SPLIT": isinstance(result, SplitOperand)}
        self._run(kernel, items, {**buffers, **outputs}, constants)
        return result

    def _run(self, kernel: str, items: int, buffers: Mapping[str, Buffer], constants: Mapping[str, float]) -> None:
        launch(kernel, items, self.grid, buffers, constants, self.most_passes, kernel in _WITH_ALL_REGISTERS)
        self.planned.append(Kernel(kernel, math.ceil(items / self.cores), set(buffers), constants))

    def _result(self, shape: Sequence[int], dtype: ttnn.DataType, split: bool) -> ttnn.Tensor | SplitOperand:
        """Room for a matrix of this shape and type, or for its split operand."""
        if split:
            return SplitOperand(self._empty((shape[0], 3 * self.aligned(shape[1]) + TILE), ttnn.bfloat16))
        return self._empty(shape, dtype)

    def _empty(
        self, shape: Sequence[int], dtype: ttnn.DataType, memory: ttnn.MemoryConfig | None = None
    ) -> ttnn.Tensor:
        return ttnn.empty(list(shape), dtype, ttnn.TILE_LAYOUT, self.device, memory or self.memory(list(shape), dtype))
