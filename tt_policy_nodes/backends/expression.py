"""Operators for a back end's tensors, so that element-wise arithmetic reads as its formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from tt_policy_nodes.backends.ops import Binary, Ops, Tensor


def _operator(name: Binary) -> Callable[[Expression, Expression | float], Expression]:
    return lambda a, b: Expression(a.ops, a.ops.binary(name, a.tensor, b.tensor if isinstance(b, Expression) else b))


class Expression:
    """A tensor, perhaps times a `factor`. A product waits until it is used, so `a + b * c` is one `multiply_add`."""

    def __init__(self, ops: Ops, tensor: Tensor, factor: Tensor | None = None) -> None:
        self.ops, self._tensor, self._factor = ops, tensor, factor

    @property
    def tensor(self) -> Tensor:
        if self._factor is not None:
            self._tensor, self._factor = self.ops.binary("multiply", self._tensor, self._factor), None
        return self._tensor

    __sub__, __truediv__, __lt__ = _operator("subtract"), _operator("divide"), _operator("less")
    minimum, maximum, _scaled = _operator("minimum"), _operator("maximum"), _operator("multiply")
    __bool__ = None  # so that `if a < b` and the built-in `min` fail, where they would give a wrong result

    def __mul__(self, other: Expression | float) -> Expression:
        return Expression(self.ops, self.tensor, other.tensor) if isinstance(other, Expression) else self._scaled(other)

    def __add__(self, other: Expression | float) -> Expression:
        if not isinstance(other, Expression):
            return self - -other  # `Ops.add` takes no number
        if other._factor is None or other is self:
            return Expression(self.ops, self.ops.add(self.tensor, other.tensor))
        return Expression(self.ops, self.ops.multiply_add(self.tensor, other._tensor, other._factor))

    def sqrt(self) -> Expression:
        return Expression(self.ops, self.ops.sqrt(self.tensor))

    def row(self, name: Literal["sum", "min"]) -> Expression:
        """The sum or the least of each row, as one column."""
        return Expression(self.ops, self.ops.fold_rows(name, self.tensor))

    def transpose(self, groups: int) -> Expression:
        return Expression(self.ops, self.ops.transpose(self.tensor, groups))

    def columns(self, start: int, stop: int) -> Expression:
        return Expression(self.ops, self.ops.slice(self.tensor, 1, start, stop))
