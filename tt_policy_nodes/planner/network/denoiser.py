"""The diffusion transformer that estimates clean trajectories, and the turn-indicator head.

An agent's trajectory is one row: all x, all y, all cosines, all sines, each padded to the back end's tile. Step 0 is
the present. The estimate is zero there, so that the solver keeps it pinned without an operation of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import gelu, silu

from tt_policy_nodes.backends.layers import Affine, CrossAttention, Mlp, SelfAttention, Stream, Weights, padded
from tt_policy_nodes.backends.ops import Norm, Ops, Tensor
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig
from tt_policy_nodes.planner.checkpoint.state_dict import PROJECTION_WIDTH
from tt_policy_nodes.planner.network.encoder import EPSILON, SINGLE, SPLIT, attention_layers, layer_norm, mlp_layers

TURN_CLASSES = 5


def to_planes(trajectories: torch.Tensor, plane: int) -> torch.Tensor:
    """`[..., steps, 4]` to `[..., 4 * plane]`."""
    return padded(trajectories, plane).transpose(-1, -2).flatten(-2)


def from_planes(rows: torch.Tensor, steps: int) -> torch.Tensor:
    return rows.unflatten(-1, (4, -1)).transpose(-1, -2)[..., :steps, :]


@dataclass(frozen=True)
class BlockModulation:
    norm1: Norm
    gate1: Tensor
    norm2: Norm
    gate2: Tensor


@dataclass(frozen=True)
class Modulation:
    """All that depends on the diffusion time."""

    blocks: list[BlockModulation]
    norm_final: Norm


@dataclass(frozen=True)
class Context:
    """All that stays the same through the evaluations of one plan."""

    batch: int
    embedding: Tensor  # [batch * agents, width]: the ego's or a neighbour's
    agent_mask: Tensor
    keys: Sequence[tuple[Tensor, ...]]  # for each block
    token_mask: Tensor


class DenoiserBlock:
    def __init__(self, ops: Ops, weights: Weights, config: PlannerConfig) -> None:
        self._ops, width = ops, config.hidden_dim

        def mlp(name: str) -> Mlp:
            fc1, fc2 = mlp_layers(weights / name, width, 4 * width, width)
            return Mlp(ops, fc1, "gelu_tanh", fc2, SPLIT)

        self.adaln = weights.linear("adaLN_modulation.1", 6 * width, width)
        self.norm1, self.norm2 = weights.norm("norm1", width), weights.norm("norm2", width)
        self.attn = SelfAttention(ops, config.num_heads, *attention_layers(weights / "attn", width), SPLIT)
        self.mlp1 = mlp("mlp1")
        self.norm3 = layer_norm(ops, weights, "norm3", width, SPLIT)
        self.cross_attn = CrossAttention(ops, config.num_heads, *attention_layers(weights / "cross_attn", width), SPLIT)
        self.norm4 = layer_norm(ops, weights, "norm4", width, SPLIT)
        self.mlp2 = mlp("mlp2")

    def modulation(self, condition: torch.Tensor) -> BlockModulation:
        ops = self._ops
        shift1, scale1, gate1, shift2, scale2, gate2 = self.adaln(condition).chunk(6)
        return BlockModulation(
            ops.norm_layer(*self.norm1.modulated(shift1, scale1), EPSILON, SPLIT),
            ops.constant(gate1[None], SINGLE),
            ops.norm_layer(*self.norm2.modulated(shift2, scale2), EPSILON, SPLIT),
            ops.constant(gate2[None], SINGLE),
        )

    def __call__(self, stream: Stream, modulation: BlockModulation, context: Context, keys: tuple[Tensor, ...]) -> None:
        stream.add(self.attn(stream.normed(modulation.norm1), context.batch, context.agent_mask), modulation.gate1)
        stream.add(self.mlp1(stream.normed(modulation.norm2)), modulation.gate2)
        stream.add(self.cross_attn(stream.normed(self.norm3), keys, context.token_mask))
        stream.add(self.mlp2(stream.normed(self.norm4)))


class Denoiser:
    def __init__(self, ops: Ops, weights: Weights, config: PlannerConfig) -> None:
        self._ops, width = ops, config.hidden_dim
        self.steps = steps = config.future_len + 1
        self.plane = plane = ops.aligned(steps)
        self.future = to_planes((torch.arange(steps) > 0).float()[:, None].expand(-1, 4), plane)  # 1 after step 0

        def planes(weight: torch.Tensor) -> torch.Tensor:
            return to_planes(weight.unflatten(-1, (steps, 4)), plane)

        fc1, fc2 = mlp_layers(weights / "preproj", 4 * steps, PROJECTION_WIDTH, width)
        self.preproj = Mlp(ops, Affine(planes(fc1.weight), fc1.bias), "gelu", fc2, SPLIT)
        self.agent_embedding = weights.tensor("agent_embedding.weight", 2, width)
        self.t_embedder = mlp_layers(weights / "t_embedder", steps, PROJECTION_WIDTH, width)
        self.blocks = [DenoiserBlock(ops, weights / "blocks" / index, config) for index in range(config.decoder_depth)]

        final = weights / "final_layer"
        self.adaln = final.linear("adaLN_modulation.1", 2 * width, width)
        self.norm_final = final.norm("norm_final", width)
        self.proj0 = layer_norm(ops, final, "proj.0", width, SPLIT)
        self.proj1 = ops.linear_layer(*final.linear("proj.1", 4 * width, width), SPLIT, "gelu_tanh")
        self.proj3 = layer_norm(ops, final, "proj.3", 4 * width, SPLIT)
        last = final.linear("proj.4", 4 * steps, 4 * width)
        self.proj4 = ops.linear_layer((planes(last.weight.T) * self.future).T, planes(last.bias) * self.future, SPLIT)

    def modulation(self, time: float) -> Modulation:
        fc1, fc2 = self.t_embedder
        condition = silu(fc2(gelu(fc1(torch.full((self.steps,), time)))))
        norm_final = self._ops.norm_layer(*self.norm_final.modulated(*self.adaln(condition).chunk(2)), EPSILON, SINGLE)
        return Modulation([block.modulation(condition) for block in self.blocks], norm_final)

    def keys(self, encoding: Tensor) -> list[tuple[Tensor, ...]]:
        return [block.cross_attn.keys(encoding) for block in self.blocks]

    def __call__(self, x: Tensor, modulation: Modulation, context: Context) -> Tensor:
        stream = Stream(self._ops, context.embedding)
        stream.add(self.preproj(x))
        for block, own, keys in zip(self.blocks, modulation.blocks, context.keys, strict=True):
            block(stream, own, context, keys)
        return self.proj4(self.proj3(self.proj1(self.proj0(stream.normed(modulation.norm_final)))))


class TurnHead:
    """Logits from every tenth point of a trajectory and the mean of the encoding."""

    def __init__(self, ops: Ops, weights: Weights, config: PlannerConfig, plane: int) -> None:
        self._ops, points = ops, config.future_len // 10
        layer = weights.linear("turn_indicator_predictor", TURN_CLASSES, 2 * points + config.hidden_dim)
        spread = torch.zeros(TURN_CLASSES, config.future_len + 1, 4)
        spread[:, 1::10, :2] = layer.weight[:, : 2 * points].unflatten(1, (points, 2))
        self.on_trajectory = ops.linear_layer(to_planes(spread, plane), layer.bias, SPLIT)
        self.on_encoding = ops.linear_layer(layer.weight[:, 2 * points :], None, SPLIT)

    def __call__(self, trajectories: Tensor, mean_encoding: Tensor) -> Tensor:
        return self._ops.add(self.on_trajectory(trajectories), self.on_encoding(mean_encoding))
