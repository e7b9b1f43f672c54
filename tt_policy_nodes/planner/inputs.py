"""From a scene's raw tensors to the normalised entities that are really there.

Absent entities are dropped here. Their encodings still matter, but are all equal, so the network carries one of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.buckets import Bucket
from tt_policy_nodes.planner.config import MASKS, PlannerConfig

HISTORY_ROWS = 6  # of the ego and of each neighbour; the network zeroes the others
CLASSES = 10
_ZERO = np.finfo(np.float32).eps  # Autoware's test for an unused row

# Token order, and the field of `Bucket` that limits each kind. The others occur exactly once.
KINDS = {
    "ego": None,
    "neighbor": "neighbors",
    "static": "static_objects",
    "lane": "lanes",
    "route": "route_lanes",
    "polygon": "polygons",
    "line_string": "line_strings",
    "goal_pose": None,
    "ego_shape": None,
    "turn_indicator": None,
}
# The large tensors, each with those that share its slots.
_SLOTTED = (
    *((name,) for name in ("neighbor_agents_past", "polygons", "line_strings")),
    *((name, f"{name}_speed_limit", f"{name}_has_speed_limit") for name in ("lanes", "route_lanes")),
)
_LAST_CLASS = 8  # the turn indicators share the class of the ego's shape


@dataclass(frozen=True)
class Entities:
    """The valid entities of one kind."""

    slots: np.ndarray  # [n]: where they lay in the raw tensor
    features: np.ndarray  # [n, points, columns], or [n, columns] for a kind without points
    poses: np.ndarray  # [n, 4]
    attributes: np.ndarray | None = None  # [n, columns], embedded after the trunk


@dataclass(frozen=True)
class Scene:
    entities: dict[str, Entities]
    agents: np.ndarray  # the rows of the prediction that are computed: 0, then 1 + each present neighbour's slot
    start: np.ndarray  # [batch, agents, 81, 4]: the solver's start, with step 0 pinned to the present
    route: np.ndarray  # [points, 2] in metres, in driving order

    @property
    def counts(self) -> Bucket:
        return Bucket(**{field: len(self.entities[kind].slots) for kind, field in KINDS.items() if field})


def capacities(bucket: Bucket) -> dict[str, int]:
    """The tokens of each kind that has any."""
    counts = {kind: getattr(bucket, field) if field else 1 for kind, field in KINDS.items()}
    return {kind: count for kind, count in counts.items() if count}


def position_features(kind: str, entities: Entities, config: PlannerConfig) -> np.ndarray:
    """Pose, one-hot class and, for the route, one-hot slot: all that is embedded linearly on top of a token."""
    features = np.zeros((len(entities.slots), 4 + CLASSES + config.route_num), np.float32)
    features[:, :4] = entities.poses
    features[:, 4 + min(list(KINDS).index(kind), _LAST_CLASS)] = 1
    if kind == "route":
        features[np.arange(len(features)), 4 + CLASSES + entities.slots] = 1
    return features


def read_scene(scene: Mapping[str, ArrayLike], config: PlannerConfig, batch_size: int) -> Scene:
    raw = _without_spare_slots(_checked(scene, config, batch_size))

    def normalised(name: str, part: slice | tuple[slice, slice] = slice(None)) -> np.ndarray:
        values = raw[name][part]
        mean, std = config.observation_normalizer[name]
        return np.where((np.abs(values) >= _ZERO).any(-1, keepdims=True), (values - mean) / std, np.float32(0))

    def lanes(name: str) -> Entities:
        limit = normalised(f"{name}_speed_limit")
        return _lanes(normalised(name), limit, raw.get(f"{name}_has_speed_limit", limit > _ZERO) != 0)

    ego = normalised("ego_agent_past") * config.use_ego_history
    neighbors = normalised("neighbor_agents_past", np.s_[:, -HISTORY_ROWS:])
    static, goal = normalised("static_objects"), normalised("goal_pose")
    used = np.flatnonzero(static.any(-1))
    ahead = np.array([0, 0, 1, 0], np.float32)
    entities = {
        "ego": _one(ego[-HISTORY_ROWS:], ego[-1]) if config.later_revision else _one(ego[:HISTORY_ROWS], 0 * ahead),
        "neighbor": _neighbors(neighbors),
        "static": Entities(used, static[used], static[used, :4]),
        "lane": lanes("lanes"),
        "route": lanes("route_lanes"),
        "polygon": _outlines(normalised("polygons")),
        "line_string": _outlines(normalised("line_strings")),
        "goal_pose": _one(goal, goal),
        "ego_shape": _one(raw["ego_shape"], ahead),
        "turn_indicator": _one(raw["turn_indicators"][:-1] * config.use_turn_indicators, ahead),
    }

    # The denoiser's test of presence is stricter than the encoder's: it needs a pose now.
    current = np.concatenate([normalised("ego_current_state")[None, :4], neighbors[:, -1, :4]])
    agents = np.concatenate([[0], 1 + np.flatnonzero(current[1:].any(-1))])
    start = raw["sampled_trajectories"][:, agents]
    start[:, :, 0] = current[agents]
    route = raw["route_lanes"]
    return Scene(entities, agents, start, route[route.any(-1)][:, :2])


def _checked(scene: Mapping[str, ArrayLike], config: PlannerConfig, batch_size: int) -> dict[str, np.ndarray]:
    raw = {}
    for name, shape in config.input_shapes().items():
        if name not in scene:
            if name in (*MASKS, "delay"):  # the masks follow from the limits, and the delay has no effect
                continue
            raise InputError(f"The scene lacks '{name}', of shape {list(shape)}.")
        try:
            with np.errstate(over="ignore"):
                values = np.asarray(scene[name], np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"The scene's '{name}' is not an array of numbers: {error}") from None
        batch = batch_size if name == "sampled_trajectories" else 1
        if values.shape != (batch, *shape) and (batch > 1 or values.shape != shape):
            wanted = [batch, *shape] if batch > 1 else list(shape)
            raise InputError(f"The scene's '{name}' has shape {list(values.shape)}, and the model takes {wanted}.")
        if not np.isfinite(values).all():
            raise InputError(f"The scene's '{name}' holds values that are not finite.")
        raw[name] = values.reshape(batch, *shape) if name == "sampled_trajectories" else values.reshape(shape)
    return raw


def _without_spare_slots(raw: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Most of a usual scene is the zeros after the last entity of each kind, and all later steps would pay for them."""
    for names in _SLOTTED:
        values = raw[names[0]]
        used = np.flatnonzero((values.reshape(len(values), -1) != 0).any(1))
        raw |= {name: raw[name][: used[-1] + 1 if len(used) else 0] for name in names if name in raw}
    return raw


def _one(features: np.ndarray, pose: np.ndarray) -> Entities:
    return Entities(np.zeros(1, int), features[None], pose[None])


def _neighbors(history: np.ndarray) -> Entities:
    seen = history[..., :8].any(-1)
    slots = np.flatnonzero(seen.any(-1))
    history = history[slots]
    features = np.concatenate([history[..., :8], seen[slots, :, None]], axis=-1)
    features[..., 4:6] = 0  # the network was trained without velocities
    return Entities(slots, features, history[:, -1, :4], history[:, -1, 8:])


def _lanes(lanes: np.ndarray, limit: np.ndarray, has_limit: np.ndarray) -> Entities:
    slots = np.flatnonzero(lanes[..., :8].any((1, 2)))
    lanes, limit, has_limit = lanes[slots], limit[slots], has_limit[slots]
    attributes = np.concatenate([limit * has_limit, has_limit, ~has_limit, lanes[:, 0, 8:]], axis=-1)
    return Entities(slots, lanes[..., :8], _middle_poses(lanes), attributes)


def _outlines(points: np.ndarray) -> Entities:
    steps = np.diff(points[..., :2], axis=1, append=points[:, -1:, :2])
    features = np.concatenate([points, steps], axis=-1)
    slots = np.flatnonzero(features[..., :4].any((1, 2)))
    return Entities(slots, features[slots], _middle_poses(features[slots]))


def _middle_poses(points: np.ndarray) -> np.ndarray:
    """Columns 2 and 3 are a direction only for lanes. The network was trained with this angle for outlines too."""
    middle = points[:, points.shape[1] // 2]
    angle = np.arctan2(middle[:, 3], middle[:, 2])
    return np.stack([middle[:, 0], middle[:, 1], np.cos(angle), np.sin(angle)], axis=-1)
