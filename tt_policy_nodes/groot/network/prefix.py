"""The language model's work on the tokens before the first image, which causal attention keeps from seeing any."""

from __future__ import annotations

from collections.abc import Sequence

from tt_policy_nodes.backends.graph import Values
from tt_policy_nodes.backends.layers import Stream
from tt_policy_nodes.backends.ops import Ops
from tt_policy_nodes.groot.network.language import CachedRows, LanguageLayer


class Prefix:
    """Computed once for each prompt. Later calls leave its rows out of every product, and attend to its cached ones."""

    def __init__(self, ops: Ops, layers: Sequence[LanguageLayer], values: Values, image_rows: int) -> None:
        self.text = values["text"]
        length = int((values["causal_mask"][image_rows:, 0] < 0).sum())  # text rows that cannot see the first image
        own = slice(image_rows, image_rows + length)
        stream, mask = Stream(ops, self.text[own]), values["causal_mask"][own, own]
        rotation = values["cos"][own], values["sin"][own]
        self.qkv = [CachedRows(own, layer(stream, mask, rotation)) for layer in layers]
        self.hidden = CachedRows(own, stream.total())
