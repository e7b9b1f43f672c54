"""The kept layers of Qwen3, and the adapter between them and the action head."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tt_policy_nodes.backends.layers import Stream, Weights
from tt_policy_nodes.backends.ops import Heads, Norm, Ops, Precision, Tensor
from tt_policy_nodes.groot.checkpoint.config import HeadConfig, TextConfig
from tt_policy_nodes.groot.network.blocks import DIFFUSERS, Block

HALF = Precision.HALF
_INTERLEAVED = 60 / 64  # the share of N1.7's frequencies that take time, row and column in turn


def rms_norm(ops: Ops, gain: torch.Tensor, text: TextConfig) -> Norm:
    return ops.make_norm(gain, None, text.rms_norm_eps, HALF, rms=True)


class LanguageLayer:
    def __init__(self, ops: Ops, weights: Weights, text: TextConfig) -> None:
        self._ops, width, size, hidden = ops, text.hidden_size, text.head_dim, text.intermediate_size
        self.heads = heads = Heads(text.num_attention_heads, text.num_key_value_heads, size, HALF)
        attention, mlp = weights / "self_attn", weights / "mlp"
        counts = {"q_proj": heads.count, "k_proj": heads.kv_count, "v_proj": heads.kv_count}
        self.input_layernorm = rms_norm(ops, weights.tensor("input_layernorm.weight", width), text)
        qkv = torch.cat([attention.tensor(f"{name}.weight", count * size, width) for name, count in counts.items()])
        self.qkv_proj = ops.make_linear(qkv, None, HALF)
        self.q_norm = rms_norm(ops, attention.tensor("q_norm.weight", size) * size**-0.5, text)  # the softmax scale
        self.k_norm = rms_norm(ops, attention.tensor("k_norm.weight", size), text)
        self.o_proj = ops.make_linear(attention.tensor("o_proj.weight", width, heads.count * size), None, HALF)
        self.post_attention_layernorm = rms_norm(ops, weights.tensor("post_attention_layernorm.weight", width), text)
        self.gate_proj = ops.make_linear(mlp.tensor("gate_proj.weight", hidden, width), None, HALF, "silu")
        self.up_proj = ops.make_linear(mlp.tensor("up_proj.weight", hidden, width), None, HALF)
        self.down_proj = ops.make_linear(mlp.tensor("down_proj.weight", width, hidden), None, HALF)

    def __call__(self, stream: Stream, mask: Tensor, rotation: tuple[Tensor, Tensor]) -> None:
        self.update(stream, self.attend(self.project(stream), mask, rotation))

    def project(self, stream: Stream) -> Tensor:
        return self._ops.linear(stream.normed(self.input_layernorm), self.qkv_proj)

    def attend(self, qkv: Tensor, mask: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        """The one step in which rows meet."""
        return self._ops.attention(qkv, self.heads, 1, mask, rotation, (self.q_norm, self.k_norm))

    def update(self, stream: Stream, mixed: Tensor) -> None:
        ops = self._ops
        stream.add(ops.linear(mixed, self.o_proj))
        y = stream.normed(self.post_attention_layernorm)
        stream.add(
            ops.linear(
                ops.binary("multiply", ops.linear(y, self.gate_proj), ops.linear(y, self.up_proj)), self.down_proj
            )
        )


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
        self.vlln = ops.make_norm(*weights.norm("vlln", width), 1e-5, HALF) if head.use_vlln else None
        self.blocks = []
        if (sizes := head.vl_self_attention_cfg) is not None:
            own = weights / "vl_self_attention.transformer_blocks"
            heads = sizes.num_attention_heads
            self.blocks = [
                Block(ops, own / index, DIFFUSERS, width, heads, 4 * width) for index in range(sizes.num_layers)
            ]

    def __call__(self, x: Tensor, mask: Tensor | None) -> Tensor:
        stream = Stream(self._ops, x if self.vlln is None else self._ops.norm(x, self.vlln))
        for block in self.blocks:
            block(stream, 1, mask)
        return stream.total()
