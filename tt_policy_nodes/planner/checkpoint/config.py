"""The sizes and normalisers of a Diffusion Planner model, from the JSON file of its training arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import read_json

STEP_SECONDS = 0.1  # between two rows of a history or a plan
VERSIONS = (4, 5)
LARGEST_SIZE = 4096  # of any count or width; it keeps a damaged file from asking for all memory
MASKS = ("lanes_has_speed_limit", "route_lanes_has_speed_limit")  # bool; all other inputs are float32

# Upstream's code or Autoware's tensors fix these, whatever the file says.
_FIXED = {"agent_state_dim": 11, "static_objects_state_dim": 10, "time_len": 31, "future_len": 80}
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


@dataclass(frozen=True, eq=False, kw_only=True)
class PlannerConfig:
    """Fields carry the JSON's names. The defaults are those of v5.0."""

    observation_normalizer: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)  # mean, std by column
    state_mean: np.ndarray = field(repr=False)  # [agent_num + 1, 1, 4]
    state_std: np.ndarray = field(repr=False)
    major_version: int = 5
    agent_num: int = 320  # neighbours, without the ego
    static_objects_num: int = 5
    lane_num: int = 140
    lane_len: int = 20
    route_num: int = 25
    route_len: int = 20
    polygon_num: int = 10
    polygon_len: int = 40
    line_string_num: int = 60
    line_string_len: int = 20
    time_len: int = 31
    future_len: int = 80
    hidden_dim: int = 256
    num_heads: int = 8
    encoder_mixer_depth: int = 6
    encoder_fusion_depth: int = 6
    decoder_depth: int = 3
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


def read_config(path: Path) -> PlannerConfig:
    """The configuration in `diffusion_planner.param.json`, or in the `args.json` of a training run."""
    arguments = read_json(path)
    try:
        return parse_config(arguments)
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None


def parse_config(arguments: Mapping[str, Any]) -> PlannerConfig:
    """The configuration for upstream's training arguments. Keys that only concern training are ignored."""
    _refuse_other_networks(arguments)
    settings: dict[str, Any] = {}
    for setting in fields(PlannerConfig):
        if setting.name in arguments and setting.name != "later_revision" and isinstance(setting.default, int):
            read = _flag if isinstance(setting.default, bool) else _size
            settings[setting.name] = read(setting.name, arguments[setting.name])

    agents = settings.get("agent_num", PlannerConfig.agent_num)
    if arguments.get("predicted_neighbor_num", agents) != agents:
        raise CheckpointError(f"predicted_neighbor_num must equal agent_num, which is {agents}.")
    state_mean, state_std = _state_normaliser(arguments.get("state_normalizer"), agents + 1)
    normalisers: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    config = PlannerConfig(observation_normalizer=normalisers, state_mean=state_mean, state_std=state_std, **settings)
    if config.hidden_dim % config.num_heads:
        raise CheckpointError(f"hidden_dim {config.hidden_dim} is not a multiple of num_heads {config.num_heads}.")
    normalisers.update(_observation_normalisers(arguments.get("observation_normalizer"), config.input_shapes()))
    return config


def _refuse_other_networks(arguments: Mapping[str, Any]) -> None:
    version = arguments.get("major_version", PlannerConfig.major_version)
    if version not in VERSIONS:
        raise CheckpointError(f"major_version is {version!r}. It must be the number 4 or 5, as in models v4.0 or v5.0.")
    if (kind := arguments.get("diffusion_model_type", "x_start")) != "x_start":
        raise CheckpointError(f"diffusion_model_type is {kind!r}, and only 'x_start' is supported.")
    if _flag("use_velocity_representation", arguments.get("use_velocity_representation", False)):
        raise CheckpointError("use_velocity_representation is true, and only models of positions are supported.")
    for name, fixed in _FIXED.items():
        if arguments.get(name, fixed) != fixed:
            raise CheckpointError(f"{name} is {arguments[name]!r}, and only {fixed} is supported.")


def _flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise CheckpointError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def _size(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= LARGEST_SIZE or value % 1:
        raise CheckpointError(f"{name} must be a whole number from 1 to {LARGEST_SIZE}, not {value!r}.")
    return int(value)


def _mean_and_std(name: str, entry: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.errstate(over="ignore"):
            mean, std = (np.array(entry[key], dtype=np.float32) for key in ("mean", "std"))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise CheckpointError(f"{name} must hold 'mean' and 'std', each a list of numbers.") from None
    if mean.shape != std.shape:
        raise CheckpointError(f"{name} has a mean of shape {list(mean.shape)} and a std of {list(std.shape)}.")
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
        raise CheckpointError(f"{name} must have a finite mean and a finite std above zero.")
    return mean, std


def _state_normaliser(entry: object, rows: int) -> tuple[np.ndarray, np.ndarray]:
    mean, std = _mean_and_std("state_normalizer", entry)
    if mean.size not in (4, rows * 4) or mean.shape[-1] != 4:
        raise CheckpointError(f"state_normalizer has shape {list(mean.shape)}, not [{rows}, 1, 4] or [4].")
    ones = np.ones((rows, 1, 4), np.float32)
    return mean.reshape(-1, 1, 4) * ones, std.reshape(-1, 1, 4) * ones


def _observation_normalisers(
    entries: object, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    if not isinstance(entries, Mapping):
        raise CheckpointError("observation_normalizer is missing. Is this the JSON file that came with the model?")
    normalisers = {}
    for name in _NORMALISED:
        mean, std = _mean_and_std(f"observation_normalizer.{name}", entries.get(name))
        columns = shapes[name][-1]
        if mean.shape != (columns,):
            raise CheckpointError(f"observation_normalizer.{name} has {mean.size} columns, not {columns}.")
        normalisers[name] = mean, std
    return normalisers
