"""The language model's work on the tokens before the first image, which causal attention keeps from seeing any."""

from __future__ import annotations

from collections.abc import Sequence

from tt_policy_nodes.backends.graph import Values
from tt_policy_nodes.backends.layers import Stream
from tt_policy_nodes.backends.ops import Ops, Tensor
from tt_policy_nodes.groot.network.language import LanguageLayer


class Prefix:
    """Computed once for each prompt. Its length varies, so only a back end without static shapes can use it.

    Later calls leave its rows out of every product, and put its kept queries, keys and values into each attention.
    """

    def __init__(self, ops: Ops, layers: Sequence[LanguageLayer], values: Values, image_rows: int) -> None:
        self.text, self._ops = values["text"], ops
        blind = int((values["causal_mask"][image_rows:, 0] < 0).sum())  # text rows that cannot see the first image
        self._rows = own = slice(image_rows, image_rows + blind)
        self._qkv: dict[LanguageLayer, Tensor] = {}
        stream, mask = Stream(ops, self.text[own]), values["causal_mask"][own, own]
        for layer in layers:
            self._qkv[layer] = layer.project(stream)
            layer.update(stream, layer.attend(self._qkv[layer], mask, (values["cos"][own], values["sin"][own])))
        self._hidden = stream.total()

    def left_out(self, x: Tensor) -> Tensor:
        return self._ops.concat([x[: self._rows.start], x[self._rows.stop :]], 0)

    def run(self, layer: LanguageLayer, stream: Stream, mask: Tensor, rotation: tuple[Tensor, Tensor]) -> None:
        """One layer, on a stream without these rows."""
        qkv = self._put_in(self._qkv[layer], layer.project(stream))
        layer.update(stream, self.left_out(layer.attend(qkv, mask, rotation)))

    def completed(self, hidden: Tensor) -> Tensor:
        """The last layer's output for all rows."""
        return self._put_in(self._hidden, hidden)

    def _put_in(self, own: Tensor, rest: Tensor) -> Tensor:
        return self._ops.concat([rest[: self._rows.start], own, rest[self._rows.start :]], 0)
