"""The kept layers of Qwen3, and the adapter between them and the action head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from tt_policy_nodes.backends.layers import Stream, Weights
from tt_policy_nodes.backends.ops import Heads, Norm, Ops, Precision, Tensor
from tt_policy_nodes.groot.checkpoint.config import HeadConfig, TextConfig
from tt_policy_nodes.groot.network.blocks import DIFFUSERS, Block

HALF = Precision.HALF
_INTERLEAVED = 60 / 64  # the share of N1.7's frequencies that take time, row and column in turn


def rms_norm(ops: Ops, gain: torch.Tensor, text: TextConfig) -> Norm:
    return ops.norm_layer(gain, None, text.rms_norm_eps, HALF, rms=True)


class CachedRows(NamedTuple):
    """Some rows of an activation, kept from an earlier call. Only for a back end that `keeps_prefix`."""

    rows: slice
    values: torch.Tensor

    def insert_into(self, others: torch.Tensor) -> torch.Tensor:
        return torch.cat([others[: self.rows.start], self.values, others[self.rows.start :]])

    def remove_from(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x[: self.rows.start], x[self.rows.stop :]])


class LanguageLayer:
    def __init__(self, ops: Ops, weights: Weights, text: TextConfig) -> None:
        self._ops, width, size, hidden = ops, text.hidden_size, text.head_dim, text.intermediate_size
        self.heads = heads = Heads(text.num_attention_heads, text.num_key_value_heads, size, HALF)
        attention, mlp = weights / "self_attn", weights / "mlp"
        counts = {"q_proj": heads.count, "k_proj": heads.kv_count, "v_proj": heads.kv_count}
        self.input_layernorm = rms_norm(ops, weights.tensor("input_layernorm.weight", width), text)
        qkv = torch.cat([attention.tensor(f"{name}.weight", count * size, width) for name, count in counts.items()])
        self.qkv_proj = ops.linear_layer(qkv, None, HALF)
        self.q_norm = rms_norm(ops, attention.tensor("q_norm.weight", size) * size**-0.5, text)  # the softmax scale
        self.k_norm = rms_norm(ops, attention.tensor("k_norm.weight", size), text)
        self.o_proj = ops.linear_layer(attention.tensor("o_proj.weight", width, heads.count * size), None, HALF)
        self.post_attention_layernorm = rms_norm(ops, weights.tensor("post_attention_layernorm.weight", width), text)
        self.gate_proj = ops.linear_layer(mlp.tensor("gate_proj.weight", hidden, width), None, HALF, "silu")
        self.up_proj = ops.linear_layer(mlp.tensor("up_proj.weight", hidden, width), None, HALF)
        self.down_proj = ops.linear_layer(mlp.tensor("down_proj.weight", width, hidden), None, HALF)

    def __call__(
        self, stream: Stream, mask: Tensor, rotation: tuple[Tensor, Tensor], cache: CachedRows | None = None
    ) -> Tensor:
        """Gives its packed queries, keys and values. `cache` has those of the rows that the stream leaves out."""
        ops, head_norms = self._ops, (self.q_norm, self.k_norm)
        qkv = self.qkv_proj(stream.normed(self.input_layernorm))
        mixed = ops.attention(cache.insert_into(qkv) if cache else qkv, self.heads, 1, mask, rotation, head_norms)
        stream.add(self.o_proj(cache.remove_from(mixed) if cache else mixed))
        x = stream.normed(self.post_attention_layernorm)
        stream.add(self.down_proj(ops.binary("multiply", self.gate_proj(x), self.up_proj(x))))
        return qkv


def rope_angles(is_image: torch.Tensor, grids: Sequence[tuple[int, int]] | None, text: TextConfig) -> torch.Tensor:
    """`[tokens, head size]`. With the token `grids` of the images, an image's tokens get a row and a column (N1.7)."""
    half = text.head_dim // 2
    frequencies = 1.0 / text.rope_theta ** (torch.arange(half) / half)
    positions = torch.arange(len(is_image)).repeat(3, 1).T.clone()
    start = 0
    for rows, columns in grids or ():
        start += int(is_image[start:].int().argmax())
        cells = torch.arange(rows * columns)
        offsets = torch.stack([0 * cells, cells // columns, cells % columns], dim=1)
        positions[start : start + len(cells)] = positions[start, 0] + offsets
        start += len(cells)
        positions[start:] -= len(cells) - max(rows, columns)
    index = torch.arange(half)
    return (positions[:, torch.where(index < _INTERLEAVED * half, index % 3, 0)] * frequencies).repeat(1, 2)


class Adapter:
    """`vlln` and the self-attention blocks that follow it in N1.5 and N1.7."""

    def __init__(self, ops: Ops, weights: Weights, head: HeadConfig) -> None:
        self._ops, width = ops, head.backbone_embedding_dim
        self.vlln = ops.norm_layer(*weights.norm("vlln", width), 1e-5, HALF) if head.use_vlln else None
        self.blocks = []
        if (sizes := head.vl_self_attention_cfg) is not None:
            own, heads = weights / "vl_self_attention.transformer_blocks", sizes.num_attention_heads
            self.blocks = [Block(ops, own / i, DIFFUSERS, width, heads, 4 * width) for i in range(sizes.num_layers)]

    def __call__(self, x: Tensor, mask: Tensor | None) -> Tensor:
        stream = Stream(self._ops, x if self.vlln is None else self.vlln(x))
        for block in self.blocks:
            block(stream, 1, mask)
        return stream.total()
