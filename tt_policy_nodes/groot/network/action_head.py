"""The flow-matching action head, for one embodiment.

Its rows are the actions, then the state, then N1.5's future tokens, then padding. Upstream puts the actions last, but
attention does not see the order, and this way the sampler's state needs no slicing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import silu

from tt_policy_nodes.backends import layers
from tt_policy_nodes.backends.layers import Affine, CrossAttention, Mlp, SelfAttention, Stream, Weights, padded
from tt_policy_nodes.backends.ops import Linear, Norm, Ops, Precision, Tensor
from tt_policy_nodes.groot.checkpoint.config import GrootConfig, HeadConfig
from tt_policy_nodes.groot.network.blocks import DIFFUSERS
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.tensors import TensorSource

COARSE, HALF, SINGLE = Precision.COARSE, Precision.HALF, Precision.SINGLE
PREFIX = "action_head"


def _sinusoids(times: torch.Tensor, count: int, divisor: int) -> tuple[torch.Tensor, torch.Tensor]:
    angles = times[:, None] * 10000.0 ** (-torch.arange(count) / divisor)
    return angles.sin(), angles.cos()


class DitBlock:
    """Even blocks attend to the backbone's features, odd ones to the head's own rows."""

    def __init__(self, ops: Ops, weights: Weights, head: HeadConfig, index: int, conditions: torch.Tensor) -> None:
        sizes, names = head.diffusion_model_cfg, DIFFUSERS
        width, crosses = sizes.width, index % 2 == 0
        sources = [width, *[head.backbone_embedding_dim if crosses else width] * 2]
        qkv = [weights.linear(name, width, source) for name, source in zip(names.qkv, sources, strict=True)]
        kind = CrossAttention if crosses else SelfAttention
        self.attn = kind(ops, sizes.num_attention_heads, qkv, weights.linear(names.out, width, width), COARSE)
        self.reads = "all"  # which of the backbone's rows, if it crosses
        if head.use_alternate_vl_dit:
            self.reads = "text" if index % (2 * head.attend_text_every_n_blocks) == 0 else "image"
        scales, shifts = weights.linear("norm1.linear", 2 * width, width)(conditions).chunk(2, dim=1)
        self.norm1 = [ops.norm_layer(1 + scale, shift, 1e-5, HALF) for scale, shift in zip(scales, shifts, strict=True)]
        self.norm3 = ops.norm_layer(None, None, sizes.norm_eps, HALF)
        fc1, fc2 = weights.linear(names.fc1, 4 * width, width), weights.linear(names.fc2, width, 4 * width)
        self.ff = Mlp(ops, fc1, "gelu_tanh", fc2, COARSE)

    def __call__(self, stream: Stream, norm1: Norm, keys: tuple[Tensor, ...], mask: Tensor | None) -> None:
        y = stream.normed(norm1)
        stream.add(self.attn(y, keys, mask) if isinstance(self.attn, CrossAttention) else self.attn(y, 1, mask))
        stream.add(self.ff(stream.normed(self.norm3)))


@dataclass(frozen=True)
class Step:
    """The layers outside the blocks that depend on the sampler's time."""

    action_encoder: Linear
    norm_out: Norm


class ActionHead:
    def __init__(
        self, ops: Ops, tensors: TensorSource, config: GrootConfig, embodiment: Embodiment, tick: Callable[[], object]
    ) -> None:
        self._ops, head = ops, config.head
        weights, width, hidden = Weights(tensors.read) / PREFIX, head.input_embedding_dim, head.hidden_size
        self.horizon = head.action_horizon if config.release.has_processor else embodiment.rows
        self.columns, history = head.max_action_dim, len(embodiment.state_history)
        state_rows = 1 if config.release.joins_state_history else history
        self.state_shape = state_rows, history // state_rows * head.max_state_dim

        def slot(name: str, inputs: int, outputs: int) -> Affine:
            slots, own = head.max_num_embodiments, embodiment.slot
            weight = tensors.read(f"{PREFIX}.{name}.W", (slots, inputs, outputs), own)
            return Affine(weight.T, tensors.read(f"{PREFIX}.{name}.b", (slots, outputs), own))

        count = head.num_inference_timesteps
        times = torch.tensor([float(int(step / count * head.num_timestep_buckets)) for step in range(count)])
        embedder = weights / "model.timestep_encoder.timestep_embedder"
        sines, cosines = _sinusoids(times, 128, 127)
        conditions = silu(embedder.linear("linear_1", width, 256)(torch.cat([cosines, sines], dim=1)))
        conditions = silu(embedder.linear("linear_2", width, width)(conditions))

        # W1 feeds W2 with no activation between, and the time's share of W2 is a bias.
        w2 = slot("action_encoder.W2", 2 * width, width)
        encoder = Affine(w2.weight[:, :width], w2.bias).after(slot("action_encoder.W1", head.max_action_dim, width))
        time_biases = torch.cat(_sinusoids(times, width // 2, width // 2), dim=1) @ w2.weight[:, width:].T
        shifts, scales = weights.linear("model.proj_out_1", 2 * width, width)(conditions).chunk(2, dim=1)
        self.steps = [
            Step(
                ops.linear_layer(encoder.weight, encoder.bias + bias, HALF, "silu"),
                ops.norm_layer(1 + scale, shift, 1e-6, HALF),
            )
            for bias, scale, shift in zip(time_biases, scales, shifts, strict=True)
        ]
        self.w3 = ops.linear_layer(*slot("action_encoder.W3", width, width), HALF)
        fc1, fc2 = (
            slot("state_encoder.layer1", self.state_shape[1], hidden),
            slot("state_encoder.layer2", hidden, width),
        )
        self.state_encoder = Mlp(ops, fc1, "relu", fc2, HALF)
        decoder = slot("action_decoder.layer1", hidden, hidden).after(weights.linear("model.proj_out_2", hidden, width))
        self.decoder1 = ops.linear_layer(*decoder, HALF, "relu")
        self.decoder2 = ops.linear_layer(*slot("action_decoder.layer2", hidden, head.max_action_dim), SINGLE)

        self.blocks = []
        for index in range(head.diffusion_model_cfg.num_layers):
            self.blocks.append(DitBlock(ops, weights / "model.transformer_blocks" / index, head, index, conditions))
            tick()
        self._lay_out_rows(tensors, head)

    def _lay_out_rows(self, tensors: TensorSource, head: HeadConfig) -> None:
        ops, width = self._ops, head.input_embedding_dim
        learned = [torch.zeros(self.horizon, width), torch.zeros(self.state_shape[0], width)]
        if head.add_pos_embed:
            table = f"{PREFIX}.position_embedding.weight"
            learned[0] = tensors.read(table, (head.max_seq_len, width), slice(self.horizon))
        if f"{PREFIX}.future_tokens.weight" in tensors:  # the earliest N1.5 checkpoints were trained without
            learned.append(tensors.read(f"{PREFIX}.future_tokens.weight", (head.num_target_vision_tokens, width)))
        used = sum(map(len, learned))
        self.rows = ops.aligned(used)
        row = torch.arange(self.rows)[:, None].expand(-1, width)
        self._learned = ops.constant(padded(torch.cat(learned), self.rows), HALF)
        self._is_action = ops.constant((row < self.horizon).float(), HALF)
        is_state = (row >= self.horizon) & (row < self.horizon + self.state_shape[0])
        self._is_state = ops.constant(is_state.float(), HALF)
        self.self_mask = layers.padding_mask(ops, used)

    def fixed_rows(self, state: Tensor) -> Tensor:
        """All of the blocks' input that no step changes. `state` has the normalised state in its own rows."""
        return self._ops.multiply_add(self._learned, self.state_encoder(state), self._is_state)

    def embed(self, actions: Tensor, fixed_rows: Tensor, step: Step) -> Tensor:
        return self._ops.multiply_add(fixed_rows, self.w3(step.action_encoder(actions)), self._is_action)

    def velocity(self, stream: Stream, step: Step) -> Tensor:
        return self.decoder2(self.decoder1(stream.normed(step.norm_out)))
