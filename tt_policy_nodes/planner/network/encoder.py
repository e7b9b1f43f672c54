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
    return ops.norm_layer(*weights.norm(name, width), EPSILON, precision)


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

    Most history rows are zeroed, and through the biases they add a large offset that would use up the card's
    precision. So the values that an all-zero entity has after each activation are computed at load, and the products
    get only the difference from them. Zeroed rows then add nothing and are left out: only the `used` ones come in.
    """

    def __init__(self, ops: Ops, weights: Weights, points: int, columns: int, used: slice) -> None:
        self._ops = ops
        channel1, channel2 = mlp_layers(weights / "channel_pre_project", columns, MIXER_CHANNELS, MIXER_CHANNELS)
        token1, token2 = mlp_layers(weights / "token_pre_project", points, MIXER_TOKENS, MIXER_TOKENS)
        zero_channels = gelu(channel1.bias)
        zero_tokens = token1(channel2(zero_channels)[:, None].expand(-1, points))
        used_points = token1.weight[:, used]
        self.points, self.columns = ops.aligned(used_points.shape[1]), columns
        self._channel1 = ops.linear_layer(*channel1, SPLIT, "gelu")
        self._minus_zero_channels = ops.constant(-zero_channels[None], SINGLE)
        self._channel2 = ops.linear_layer(channel2.weight, None, SPLIT)
        self._token1 = ops.linear_layer(padded(used_points, MIXER_TOKENS, self.points), None, SPLIT)
        self._zero_tokens = ops.constant(zero_tokens, SINGLE)
        self._minus_zero_tokens = ops.constant(-gelu(zero_tokens), SINGLE)
        self._token2 = ops.linear_layer(token2.weight, None, SPLIT)
        self._zero_output = ops.constant(token2(gelu(zero_tokens)).T, SINGLE)

    def __call__(self, x: Tensor, count: int) -> Tensor:
        add, transpose = self._ops.add, self._ops.transpose
        x = add(self._channel1(x), self._minus_zero_channels)
        x = transpose(self._channel2(x), count)
        x = add(self._token1(x), self._zero_tokens, "gelu")
        x = add(x, self._minus_zero_tokens)
        return add(transpose(self._token2(x), count), self._zero_output)


class MixerBlock:
    def __init__(self, ops: Ops, weights: Weights) -> None:
        self._ops = ops
        self.norm1 = layer_norm(ops, weights, "norm1", MIXER_CHANNELS, SINGLE)
        self.norm2 = layer_norm(ops, weights, "norm2", MIXER_CHANNELS, SPLIT)
        self.tokens_mlp = _mlp(ops, weights / "tokens_mlp", MIXER_TOKENS, MIXER_TOKENS, MIXER_TOKENS, SINGLE)
        # What these weights lose to rounding is the same for every point, so it survives the mean over them.
        self.channels_mlp = _mlp(ops, weights / "channels_mlp", MIXER_CHANNELS, MIXER_CHANNELS, MIXER_CHANNELS, SPLIT)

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
        self.attribute_emb = None if attributes is None else ops.linear_layer(*attributes, SPLIT)
        self.head = Head(ops, weights, config.hidden_dim)

    def __call__(self, x: Tensor, attributes: Tensor | None) -> Tensor:
        pooled = Stream(self._ops, self._ops.map_groups(self._trunk, x, x.shape[0] // self.points))
        if self.attribute_emb is not None:
            pooled.add(self.attribute_emb(attributes))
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
        # Keys that are not normalised give large scores, and so large errors in the softmax.
        self.attn = CrossAttention(ops, config.num_heads, *attention_layers(weights / "attn", width), SPLIT, exact=True)
        self.norm2 = layer_norm(ops, weights, "norm2", width, SPLIT)
        self.mlp = _mlp(ops, weights / "mlp", width, 4 * width, width, SPLIT)

    def __call__(self, stream: Stream, mask: Tensor) -> None:
        queries = stream.normed(self.norm1)
        stream.add(self.attn(queries, self.attn.keys(stream.total()), mask))  # keys and values are not normalised
        stream.add(self.mlp(stream.normed(self.norm2)))


def _lane_attributes(weights: Weights) -> Affine:
    """On `[limit, has one, has none, lights and line types]`, so that the choice of speed embedding is a product."""
    limit = weights.linear("speed_limit_emb", MIXER_CHANNELS, 1)
    attributes = weights.linear("attribute_emb", MIXER_CHANNELS, 25)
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
        self.pos_emb = ops.linear_layer(torch.cat([position.weight, slots.T], dim=1), position.bias, SPLIT)
        fusion = weights / "fusion"
        self.blocks = [FusionBlock(ops, fusion / "blocks" / i, config) for i in range(config.encoder_fusion_depth)]
        self.norm = layer_norm(ops, fusion, "norm", width, SINGLE)

    def tokens(self, embeddings: list[Tensor], positions: Tensor, valid: Tensor) -> Tensor:
        """`valid` is a column of ones and zeros, and may be longer than the embeddings together."""
        ops = self._ops
        stacked = ops.pad_rows(ops.concat(embeddings, 0), valid.shape[0])
        return ops.binary("multiply", ops.add(stacked, self.pos_emb(positions)), valid)

    def fuse(self, tokens: Tensor, mask: Tensor) -> Tensor:
        stream = Stream(self._ops, tokens)
        for block in self.blocks:
            block(stream, mask)
        return stream.normed(self.norm)
