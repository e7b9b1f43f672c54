"""The sizes and normalisers of a Diffusion Planner model, from the JSON file of its training arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, create_model

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import read_json, validated

STEP_SECONDS = 0.1  # between two rows of a history or a plan
Version: TypeAlias = Literal[4, 5]
VERSIONS = get_args(Version)
LARGEST_SIZE = 4096  # of any count or width; it keeps a damaged file from asking for all memory
MASKS = ("lanes_has_speed_limit", "route_lanes_has_speed_limit")  # bool; all other inputs are float32

_NORMALISED = (
    "ego_agent_past",
    "ego_current_state",
    "neighbor_agents_past",
    "static_objects",
    "lanes",
    "lanes_speed_limit",
    "route_lanes",
    "route_lanes_speed_limit",
    "polygons",
    "line_strings",
    "goal_pose",
)
_FLOAT32 = np.finfo(np.float32)
_WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
_Size: TypeAlias = Annotated[int, Field(ge=1, le=LARGEST_SIZE, strict=True), _WHOLE]  # 8.0 is one, and true is not
_Number: TypeAlias = Annotated[float, Field(ge=-float(_FLOAT32.max), le=float(_FLOAT32.max), allow_inf_nan=False)]


@dataclass(frozen=True, eq=False, kw_only=True)
class PlannerConfig:
    """Fields carry the JSON's names. The defaults are those of v5.0."""

    observation_normalizer: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)  # mean, std by column
    state_mean: np.ndarray = field(repr=False)  # [agent_num + 1, 1, 4]
    state_std: np.ndarray = field(repr=False)
    major_version: Version = 5
    agent_num: _Size = 320  # neighbours, without the ego
    static_objects_num: _Size = 5
    lane_num: _Size = 140
    lane_len: _Size = 20
    route_num: _Size = 25
    route_len: _Size = 20
    polygon_num: _Size = 10
    polygon_len: _Size = 40
    line_string_num: _Size = 60
    line_string_len: _Size = 20
    time_len: Literal[31] = 31  # upstream's code or Autoware's tensors fix these two
    future_len: Literal[80] = 80
    hidden_dim: _Size = 256
    num_heads: _Size = 8
    encoder_mixer_depth: _Size = 6
    encoder_fusion_depth: _Size = 6
    decoder_depth: _Size = 3
    use_ego_history: bool = True
    use_turn_indicators: bool = True
    later_revision: bool = False  # reads the newest ego history rows and masks absent tokens in cross-attention

    @property
    def token_num(self) -> int:
        """Rows of the encoding: every slot, then the ego's history, its goal, its shape and its turn indicators."""
        slots = self.agent_num + self.static_objects_num + self.lane_num + self.route_num
        return slots + self.polygon_num + self.line_string_num + 4

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The raw input tensors, without a batch axis."""
        return {
            "ego_agent_past": (self.time_len, 4),
            "neighbor_agents_past": (self.agent_num, self.time_len, 11),
            "static_objects": (self.static_objects_num, 10),
            "lanes": (self.lane_num, self.lane_len, 33),
            "lanes_speed_limit": (self.lane_num, 1),
            "lanes_has_speed_limit": (self.lane_num, 1),
            "route_lanes": (self.route_num, self.route_len, 33),
            "route_lanes_speed_limit": (self.route_num, 1),
            "route_lanes_has_speed_limit": (self.route_num, 1),
            "polygons": (self.polygon_num, self.polygon_len, 3),
            "line_strings": (self.line_string_num, self.line_string_len, 4),
            "goal_pose": (4,),
            "ego_shape": (3,),
            "turn_indicators": (self.time_len,),
            "ego_current_state": (10,),
            "sampled_trajectories": (self.agent_num + 1, self.future_len + 1, 4),
            "delay": (1,),
        }


def _rows(values: object) -> list[Any]:
    array = np.array(values, object, ndmin=1)
    return array.reshape(-1, array.shape[-1]).tolist()


class _Columns(BaseModel):
    mean: list[_Number]
    std: list[_Number]


class _Rows(BaseModel):
    mean: Annotated[list[tuple[_Number, _Number, _Number, _Number]], BeforeValidator(_rows)]
    std: Annotated[list[tuple[_Number, _Number, _Number, _Number]], BeforeValidator(_rows)]


class _Arguments(BaseModel):
    """What the JSON says beside the numbers and flags of `PlannerConfig`."""

    diffusion_model_type: Literal["x_start"] = "x_start"
    use_velocity_representation: Literal[False] = False
    agent_state_dim: Literal[11] = 11
    static_objects_state_dim: Literal[10] = 10
    state_normalizer: _Rows
    observation_normalizer: dict[str, Any]


_SCALARS: dict[str, Any] = {it.name: (it.type, it.default) for it in fields(PlannerConfig) if it.default is not MISSING}
_Scalars = create_model("_Scalars", **_SCALARS)


def read_config(path: Path) -> PlannerConfig:
    """The configuration in `diffusion_planner.param.json`, or in the `args.json` of a training run."""
    return parse_config(read_json(path), path)


def parse_config(arguments: Mapping[str, Any], origin: object = "The planner's JSON") -> PlannerConfig:
    """The configuration for upstream's training arguments. Keys that only concern training are ignored."""
    scalars = dict(validated(_Scalars, {**arguments, "later_revision": False}, origin))
    others, agents = validated(_Arguments, arguments, origin), scalars["agent_num"]
    if arguments.get("predicted_neighbor_num", agents) != agents:
        raise CheckpointError(f"{origin}: predicted_neighbor_num must equal agent_num, which is {agents}.")
    mean, std = _arrays(others.state_normalizer, [(agents + 1, 4), (1, 4)], f"{origin}: state_normalizer")
    ones = np.ones((agents + 1, 1, 4), np.float32)
    normalisers: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    config = PlannerConfig(
        observation_normalizer=normalisers, state_mean=mean[:, None] * ones, state_std=std[:, None] * ones, **scalars
    )
    if config.hidden_dim % config.num_heads:
        raise CheckpointError(f"{origin}: hidden_dim must be a multiple of num_heads, which is {config.num_heads}.")
    for name in _NORMALISED:
        place = f"{origin}: observation_normalizer.{name}"
        columns = validated(_Columns, others.observation_normalizer.get(name, {}), place)
        normalisers[name] = _arrays(columns, [config.input_shapes()[name][-1:]], place)
    return config


def _arrays(entry: _Columns | _Rows, shapes: list[tuple[int, ...]], place: str) -> tuple[np.ndarray, np.ndarray]:
    mean, std = np.array(entry.mean, np.float32), np.array(entry.std, np.float32)
    if mean.shape != std.shape or mean.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise CheckpointError(f"{place} has a mean of {list(mean.shape)} and a std of {list(std.shape)}, not {wanted}.")
    if (std <= 0).any():
        raise CheckpointError(f"{place} must have a std above zero.")
    return mean, std
