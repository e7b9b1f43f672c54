"""The pre-norm transformer block that the vision towers and the VL adapter share, under three sets of names."""

from __future__ import annotations

from typing import NamedTuple

from tt_policy_nodes.backends.layers import Mlp, SelfAttention, Stream, Weights
from tt_policy_nodes.backends.ops import Ops, Precision, Tensor


class BlockNames(NamedTuple):
    norm1: str
    qkv: tuple[str, ...]  # three layers, or one that holds all three
    out: str
    norm2: str
    fc1: str
    fc2: str
    epsilon: float


SIGLIP = BlockNames(
    "layer_norm1",
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.out_proj",
    "layer_norm2",
    "mlp.fc1",
    "mlp.fc2",
    1e-6,
)
QWEN_VISION = BlockNames("norm1", ("attn.qkv",), "attn.proj", "norm2", "mlp.linear_fc1", "mlp.linear_fc2", 1e-6)
DIFFUSERS = BlockNames(
    "norm1", ("attn1.to_q", "attn1.to_k", "attn1.to_v"), "attn1.to_out.0", "norm3", "ff.net.0.proj", "ff.net.2", 1e-5
)


class Block:
    def __init__(self, ops: Ops, weights: Weights, names: BlockNames, width: int, heads: int, hidden: int) -> None:
        half, packed = Precision.HALF, 3 // len(names.qkv)
        qkv = [part for name in names.qkv for part in weights.linear(name, packed * width, width).chunks(packed)]
        self.norm1 = ops.norm_layer(*weights.norm(names.norm1, width), names.epsilon, half)
        self.attn = SelfAttention(ops, heads, qkv, weights.linear(names.out, width, width), half)
        self.norm2 = ops.norm_layer(*weights.norm(names.norm2, width), names.epsilon, half)
        fc1, fc2 = weights.linear(names.fc1, hidden, width), weights.linear(names.fc2, width, hidden)
        self.mlp = Mlp(ops, fc1, "gelu_tanh", fc2, half)

    def __call__(
        self, stream: Stream, batch: int, mask: Tensor | None, rotation: tuple[Tensor, Tensor] | None = None
    ) -> None:
        stream.add(self.attn(stream.normed(self.norm1), batch, mask, rotation))
        stream.add(self.mlp(stream.normed(self.norm2)))
