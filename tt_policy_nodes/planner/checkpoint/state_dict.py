"""The names and shapes of the tensors in upstream's state dict."""

from __future__ import annotations

from tt_policy_nodes.planner.checkpoint.config import PlannerConfig

MIXER_CHANNELS = 128  # upstream's code fixes these three widths
MIXER_TOKENS = 64
PROJECTION_WIDTH = 512


def tensor_shapes(config: PlannerConfig) -> dict[str, tuple[int, ...]]:
    shapes = _Shapes(config.hidden_dim)
    shapes.add_encoder(config)
    shapes.add_decoder(config)
    return dict(shapes)


class _Shapes(dict[str, tuple[int, ...]]):
    def __init__(self, width: int) -> None:
        self.width = width

    def linear(self, name: str, inputs: int, outputs: int) -> None:
        self.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    def norm(self, name: str, width: int) -> None:
        self.update({f"{name}.weight": (width,), f"{name}.bias": (width,)})

    def mlp(self, name: str, inputs: int, hidden: int, outputs: int) -> None:
        self.linear(f"{name}.fc1", inputs, hidden)
        self.linear(f"{name}.fc2", hidden, outputs)

    def attention(self, name: str) -> None:
        self.update({f"{name}.in_proj_weight": (3 * self.width, self.width), f"{name}.in_proj_bias": (3 * self.width,)})
        self.linear(f"{name}.out_proj", self.width, self.width)

    def entity(self, name: str, columns: int, rows: int = 0, depth: int = 0) -> None:
        """The encoder of one kind of entity. Without rows it has no mixer."""
        channels, tokens, name = MIXER_CHANNELS, MIXER_TOKENS, f"encoder.{name}_encoder"
        self.mlp(f"{name}.channel_pre_project", columns, channels, channels)
        if rows:
            self.mlp(f"{name}.token_pre_project", rows, tokens, tokens)
        for index in range(depth):
            self.norm(f"{name}.blocks.{index}.norm1", channels)
            self.mlp(f"{name}.blocks.{index}.channels_mlp", channels, channels, channels)
            self.norm(f"{name}.blocks.{index}.norm2", channels)
            self.mlp(f"{name}.blocks.{index}.tokens_mlp", tokens, tokens, tokens)
        self.norm(f"{name}.norm", channels)
        self.mlp(f"{name}.emb_project", channels, self.width, self.width)

    def add_encoder(self, config: PlannerConfig) -> None:
        width, depth = self.width, config.encoder_mixer_depth
        self["encoder.route_position_embedding"] = (1, config.route_num, width)
        self.entity("ego", 4, config.time_len, depth)
        self.linear("encoder.neighbor_encoder.type_emb", 3, MIXER_CHANNELS)
        self.entity("neighbor", 9, config.time_len, depth)
        self.mlp("encoder.static_encoder.projection", 10, width, width)
        for name, points in (("lane", config.lane_len), ("route", config.route_len)):
            self.linear(f"encoder.{name}_encoder.speed_limit_emb", 1, MIXER_CHANNELS)
            self[f"encoder.{name}_encoder.unknown_speed_emb.weight"] = (1, MIXER_CHANNELS)
            self.linear(f"encoder.{name}_encoder.attribute_emb", 25, MIXER_CHANNELS)
            self.entity(name, 8, points, depth)
        self.entity("polygon", 5, config.polygon_len, depth)
        self.entity("line_string", 6, config.line_string_len, depth)
        self.entity("goal_pose", 4)
        self.entity("ego_shape", 3)
        self.entity("turn_indicator", config.time_len - 1)
        for index in range(config.encoder_fusion_depth):
            block = f"encoder.fusion.blocks.{index}"
            self.norm(f"{block}.norm1", width)
            self.attention(f"{block}.attn")
            self.norm(f"{block}.norm2", width)
            self.mlp(f"{block}.mlp", width, 4 * width, width)
        self.norm("encoder.fusion.norm", width)
        self.linear("encoder.pos_emb", 14, width)

    def add_decoder(self, config: PlannerConfig) -> None:
        width, steps = self.width, config.future_len + 1
        self["decoder.dit.agent_embedding.weight"] = (2, width)
        self.mlp("decoder.dit.preproj", 4 * steps, PROJECTION_WIDTH, width)
        self.mlp("decoder.dit.t_embedder", steps, PROJECTION_WIDTH, width)
        for index in range(config.decoder_depth):
            block = f"decoder.dit.blocks.{index}"
            for number in (1, 2, 3, 4):
                self.norm(f"{block}.norm{number}", width)
            self.attention(f"{block}.attn")
            self.attention(f"{block}.cross_attn")
            self.mlp(f"{block}.mlp1", width, 4 * width, width)
            self.mlp(f"{block}.mlp2", width, 4 * width, width)
            self.linear(f"{block}.adaLN_modulation.1", width, 6 * width)
        final = "decoder.dit.final_layer"
        self.norm(f"{final}.norm_final", width)
        self.norm(f"{final}.proj.0", width)
        self.linear(f"{final}.proj.1", width, 4 * width)
        self.norm(f"{final}.proj.3", 4 * width)
        self.linear(f"{final}.proj.4", 4 * width, 4 * steps)
        self.linear(f"{final}.adaLN_modulation.1", width, 2 * width)
        self.linear("decoder.turn_indicator_predictor", 2 * (config.future_len // 10) + width, 5)
