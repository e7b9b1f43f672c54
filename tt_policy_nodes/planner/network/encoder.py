"""The scene encoder: an MLP-Mixer for each kind of entity, then attention between all of them."""

from __future__ import annotations

import torch
from torch.nn.functional import gelu

from tt_policy_nodes.backends.layers import Affine, CrossAttention, Mlp, Stream, Weights, padded
from tt_policy_nodes.backends.ops import MixerLayers, Norm, Ops, Precision, Tensor
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig
from tt_policy_nodes.planner.checkpoint.state_dict import MIXER_CHANNELS, MIXER_TOKENS
from tt_policy_nodes.planner.entities import CLASSES, HISTORY_ROWS

EPSILON = 1e-5
SINGLE, SPLIT = Precision.SINGLE, Precision.SPLIT


def layer_norm(ops: Ops, weights: Weights, name: str, width: int, precision: Precision) -> Norm:
    return ops.make_norm(*weights.norm(name, width), EPSILON, precision)


def mlp_layers(weights: Weights, inputs: int, hidden: int, outputs: int) -> tuple[Affine, Affine]:
    return weights.linear("fc1", hidden, inputs), weights.linear("fc2", outputs, hidden)


def attention_layers(weights: Weights, width: int) -> tuple[list[Affine], Affine]:
    packed = Affine(weights.tensor("in_proj_weight", 3 * width, width), weights.tensor("in_proj_bias", 3 * width))
    return packed.chunks(3), weights.linear("out_proj", width, width)


def _mlp(ops: Ops, weights: Weights, inputs: int, hidden: int, outputs: int, precision: Precision) -> Mlp:
    fc1, fc2 = mlp_layers(weights, inputs, hidden, outputs)
    return Mlp(ops, fc1, "gelu", fc2, precision)


class PreProjection:
    """`[n * points, columns]` to `[n * 64, 128]`: an MLP along the channels, then one along the points.

    Each product carries only the deviation from the all-zero entity, whose own values are constants. Zeroed history
    rows then drop out exactly, and the large offset that they cause does not use up the card's precision.
    """

    def __init__(self, ops: Ops, weights: Weights, points: int, columns: int, used: slice) -> None:
        self._ops = ops
        channel1, channel2 = mlp_layers(weights / "channel_pre_project", columns, MIXER_CHANNELS, MIXER_CHANNELS)
        token1, token2 = mlp_layers(weights / "token_pre_project", points, MIXER_TOKENS, MIXER_TOKENS)
        hidden = gelu(channel1.bias)
        mixed = token1(channel2(hidden)[:, None].expand(-1, points))
        used_points = token1.weight[:, used]
        self.points, self.columns = ops.aligned(used_points.shape[1]), columns
        self._channel1 = ops.make_linear(*channel1, SPLIT, "gelu")
        self._less_hidden = ops.constant(-hidden[None], SINGLE)
        self._channel2 = ops.make_linear(channel2.weight, None, SPLIT)
        self._token1 = ops.make_linear(padded(used_points, MIXER_TOKENS, self.points), None, SPLIT)
        self._mixed = ops.constant(mixed, SINGLE)
        self._less_mixed = ops.constant(-gelu(mixed), SINGLE)
        self._token2 = ops.make_linear(token2.weight, None, SPLIT)
        self._offset = ops.constant(token2(gelu(mixed)).T, SINGLE)

    def __call__(self, x: Tensor, count: int) -> Tensor:
        ops = self._ops
        x = ops.linear(ops.add(ops.linear(x, self._channel1), self._less_hidden), self._channel2)
        x = ops.add(ops.linear(ops.transpose(x, count), self._token1), self._mixed, "gelu")
        x = ops.linear(ops.add(x, self._less_mixed), self._token2)
        return ops.add(ops.transpose(x, count), self._offset)


class MixerBlock:
    def __init__(self, ops: Ops, weights: Weights) -> None:
        self._ops = ops
        self.norm1 = layer_norm(ops, weights, "norm1", MIXER_CHANNELS, SINGLE)
        self.norm2 = layer_norm(ops, weights, "norm2", MIXER_CHANNELS, SINGLE)
        self.tokens_mlp = _mlp(ops, weights / "tokens_mlp", MIXER_TOKENS, MIXER_TOKENS, MIXER_TOKENS, SINGLE)
        self.channels_mlp = _mlp(ops, weights / "channels_mlp", MIXER_CHANNELS, MIXER_CHANNELS, MIXER_CHANNELS, SINGLE)

    @property
    def layers(self) -> MixerLayers:
        tokens, channels = self.tokens_mlp, self.channels_mlp
        return MixerLayers(self.norm1, self.norm2, tokens.fc1, tokens.fc2, channels.fc1, channels.fc2)

    def __call__(self, stream: Stream, count: int) -> None:
        transpose = self._ops.transpose
        stream.add(transpose(self.tokens_mlp(transpose(stream.normed(self.norm1), count)), count))
        stream.add(self.channels_mlp(stream.normed(self.norm2)))


class Head:
    def __init__(self, ops: Ops, weights: Weights, width: int) -> None:
        self.norm = layer_norm(ops, weights, "norm", MIXER_CHANNELS, SPLIT)
        self.emb_project = _mlp(ops, weights / "emb_project", MIXER_CHANNELS, width, width, SPLIT)

    def __call__(self, stream: Stream) -> Tensor:
        return self.emb_project(stream.normed(self.norm))


class PointsEncoder:
    """One token for each entity that is a series of points."""

    def __init__(
        self,
        ops: Ops,
        weights: Weights,
        config: PlannerConfig,
        shape: tuple[int, int],
        used: slice = slice(None),
        attributes: Affine | None = None,
    ) -> None:
        self._ops = ops
        self.pre_project = PreProjection(ops, weights, *shape, used)
        self.points, self.columns = self.pre_project.points, self.pre_project.columns
        self.blocks = [MixerBlock(ops, weights / "blocks" / index) for index in range(config.encoder_mixer_depth)]
        self._fused_blocks = ops.fused_mixer([block.layers for block in self.blocks])
        self.attribute_columns = 0 if attributes is None else attributes.weight.shape[1]
        self.attribute_emb = None if attributes is None else ops.make_linear(*attributes, SPLIT)
        self.head = Head(ops, weights, config.hidden_dim)

    def __call__(self, x: Tensor, attributes: Tensor | None) -> Tensor:
        pooled = Stream(self._ops, self._ops.map_groups(self._trunk, x, x.shape[0] // self.points))
        if self.attribute_emb is not None:
            pooled.add(self._ops.linear(attributes, self.attribute_emb))
        return self.head(pooled)

    def _trunk(self, x: Tensor, count: int) -> Tensor:
        if self._fused_blocks is not None:
            return self._fused_blocks(self.pre_project(x, count), count)
        stream = Stream(self._ops, self.pre_project(x, count))
        for block in self.blocks:
            block(stream, count)
        return self._ops.group_means(stream.total(), count)


class VectorEncoder:
    """One token for each entity that is a single row of numbers."""

    points, attribute_columns = 1, 0

    def __init__(self, ops: Ops, columns: int, project: Mlp, head: Head | None) -> None:
        self._ops, self.columns, self.project, self.head = ops, columns, project, head

    def __call__(self, x: Tensor, attributes: None) -> Tensor:
        x = self.project(x)
        return x if self.head is None else self.head(Stream(self._ops, x))


class FusionBlock:
    def __init__(self, ops: Ops, weights: Weights, config: PlannerConfig) -> None:
        width = config.hidden_dim
        self.norm1 = layer_norm(ops, weights, "norm1", width, SPLIT)
        self.attn = CrossAttention(ops, config.num_heads, *attention_layers(weights / "attn", width), SPLIT)
        self.norm2 = layer_norm(ops, weights, "norm2", width, SPLIT)
        self.mlp = _mlp(ops, weights / "mlp", width, 4 * width, width, SPLIT)

    def __call__(self, stream: Stream, mask: Tensor) -> None:
        queries = stream.normed(self.norm1)
        stream.add(self.attn(queries, self.attn.keys(stream.total()), mask))  # keys and values are not normalised
        stream.add(self.mlp(stream.normed(self.norm2)))


def _lane_attributes(weights: Weights) -> Affine:
    """On `[limit, has one, has none, lights and line types]`, so that the choice of speed embedding is a product."""
    limit, attributes = (
        weights.linear("speed_limit_emb", MIXER_CHANNELS, 1),
        weights.linear("attribute_emb", MIXER_CHANNELS, 25),
    )
    unknown = weights.tensor("unknown_speed_emb.weight", 1, MIXER_CHANNELS)
    return Affine(torch.cat([limit.weight, limit.bias[:, None], unknown.T, attributes.weight], dim=1), attributes.bias)


class Encoder:
    def __init__(self, ops: Ops, weights: Weights, config: PlannerConfig) -> None:
        self._ops, width = ops, config.hidden_dim

        def points(
            kind: str, *shape: int, used: slice = slice(None), attributes: Affine | None = None
        ) -> PointsEncoder:
            return PointsEncoder(ops, weights / f"{kind}_encoder", config, (shape[0], shape[1]), used, attributes)

        def vector(kind: str, columns: int) -> VectorEncoder:
            own = weights / f"{kind}_encoder"
            project = _mlp(ops, own / "channel_pre_project", columns, MIXER_CHANNELS, MIXER_CHANNELS, SPLIT)
            return VectorEncoder(ops, columns, project, Head(ops, own, width))

        oldest, newest = slice(HISTORY_ROWS), slice(-HISTORY_ROWS, None)
        agent_type = weights.linear("neighbor_encoder.type_emb", MIXER_CHANNELS, 3)
        static = _mlp(ops, weights / "static_encoder.projection", 10, width, width, SPLIT)
        self.kinds: dict[str, PointsEncoder | VectorEncoder] = {
            "ego": points("ego", config.time_len, 4, used=newest if config.later_revision else oldest),
            "neighbor": points("neighbor", config.time_len, 9, used=newest, attributes=agent_type),
            "static": VectorEncoder(ops, 10, static, None),
            "lane": points("lane", config.lane_len, 8, attributes=_lane_attributes(weights / "lane_encoder")),
            "route": points("route", config.route_len, 8, attributes=_lane_attributes(weights / "route_encoder")),
            "polygon": points("polygon", config.polygon_len, 5),
            "line_string": points("line_string", config.line_string_len, 6),
            "goal_pose": vector("goal_pose", 4),
            "ego_shape": vector("ego_shape", 3),
            "turn_indicator": vector("turn_indicator", config.time_len - 1),
        }
        position = weights.linear("pos_emb", width, 4 + CLASSES)
        slots = weights.tensor("route_position_embedding", 1, config.route_num, width)[0]
        self.pos_emb = ops.make_linear(torch.cat([position.weight, slots.T], dim=1), position.bias, SPLIT)
        self.blocks = [
            FusionBlock(ops, weights / "fusion.blocks" / i, config) for i in range(config.encoder_fusion_depth)
        ]
        self.norm = layer_norm(ops, weights, "fusion.norm", width, SINGLE)

    def tokens(self, embeddings: list[Tensor], positions: Tensor, valid: Tensor) -> Tensor:
        """`valid` is a column of ones and zeros, and may be longer than the embeddings together."""
        ops = self._ops
        stacked = ops.pad_rows(ops.concat(embeddings, 0), valid.shape[0])
        return ops.binary("multiply", ops.add(stacked, ops.linear(positions, self.pos_emb)), valid)

    def fuse(self, tokens: Tensor, mask: Tensor) -> Tensor:
        stream = Stream(self._ops, tokens)
        for block in self.blocks:
            block(stream, mask)
        return stream.normed(self.norm)
