"""From a scene's raw tensors to the normalised entities that are really there.

Absent entities are dropped here. Their encodings still matter, but are all equal, so the network carries one of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.checkpoint.config import MASKS, PlannerConfig
from tt_policy_nodes.planner.geometry import heading
from tt_policy_nodes.planner.settings import Bucket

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
KIND_CLASSES = {kind: min(index, 8) for index, kind in enumerate(KINDS)}  # the last two kinds share a class
# The large tensors, each with the others that share its slots.
_SLOTTED = {
    **dict.fromkeys(("neighbor_agents_past", "polygons", "line_strings"), ()),
    **{name: (f"{name}_speed_limit", f"{name}_has_speed_limit") for name in ("lanes", "route_lanes")},
}
_FIRST_SLOT = np.zeros(1, int)
_AHEAD = np.array([0, 0, 1, 0], np.float32)  # the ego's own pose


class Entities(NamedTuple):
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
    route_lanes: np.ndarray  # the raw tensor

    @property
    def route(self) -> np.ndarray:
        """`[points, 2]` in metres, in driving order."""
        return self.route_lanes[self.route_lanes.any(-1)][:, :2]

    @property
    def counts(self) -> Bucket:
        return Bucket(**{field: len(self.entities[kind].slots) for kind, field in KINDS.items() if field})


# For each raw road tensor of the last scene: a hash of it and of its speed limits, and its entities.
RoadCache: TypeAlias = dict[str, tuple[list[bytes], Entities]]


def capacities(bucket: Bucket) -> dict[str, int]:
    """The tokens of each kind that has any."""
    counts = {kind: getattr(bucket, field) if field else 1 for kind, field in KINDS.items()}
    return {kind: count for kind, count in counts.items() if count}


def position_features(
    kind: str, entities: Entities, config: PlannerConfig, zeros: np.ndarray | None = None
) -> np.ndarray:
    """Pose, one-hot class and, for the route, one-hot slot: all that is embedded linearly on top of a token."""
    features = np.zeros((len(entities.slots), 4 + CLASSES + config.route_num), np.float32) if zeros is None else zeros
    features[:, :4] = entities.poses
    features[:, 4 + KIND_CLASSES[kind]] = 1
    if kind == "route":
        features[np.arange(len(features)), 4 + CLASSES + entities.slots] = 1
    return features


def read_scene(
    scene: Mapping[str, ArrayLike], config: PlannerConfig, batch_size: int, road: RoadCache | None = None
) -> Scene:
    """`road` keeps the road's entities from one call to the next, for as long as their tensors are unchanged."""
    raw, kept = _checked(scene, config, batch_size), {} if road is None else road

    def normalised(name: str, part: Any = slice(None)) -> np.ndarray:
        """The unused rows of a tensor stay zero."""
        values = raw[name][part].copy()
        is_used = _is_used(values)
        mean, std = _normaliser(config, name, values.shape[1:] if values.ndim == 3 else values.shape[-1:])
        values -= mean
        values /= std
        if np.count_nonzero(is_used) < is_used.size:
            is_whole_row = values.shape[-1] == raw[name].shape[-1]  # else any of the other columns may be set
            values[~(is_used if is_whole_row else _is_used(raw[name]))] = 0
        return values

    def lanes(name: str) -> Entities:
        """Of a lane's attribute columns the network reads only those of its first point."""
        limit, mask = normalised(f"{name}_speed_limit"), raw.get(f"{name}_has_speed_limit")
        has_limit = limit > _ZERO if mask is None else mask != 0
        return _lanes(normalised(name, np.s_[..., :8]), normalised(name, np.s_[:, 0])[:, 8:], limit, has_limit)

    def outlines(name: str) -> Entities:
        return _outlines(normalised(name))

    def objects(name: str) -> Entities:
        static = normalised(name)
        return _present(static[:, None] != 0, static, static[:, :4])

    def unless_kept(read: Callable[[str], Entities], name: str) -> Entities:
        content = [_digest(raw[each]) for each in (name, *_SLOTTED.get(name, ())) if each in raw]
        if (entry := kept.get(name)) is None or entry[0] != content:
            entry = kept[name] = content, read(name)
        return entry[1]

    ego_rows = np.s_[-HISTORY_ROWS:] if config.later_revision else np.s_[:HISTORY_ROWS]
    ego = normalised("ego_agent_past", ego_rows) * config.use_ego_history
    neighbors = normalised("neighbor_agents_past", np.s_[:, -HISTORY_ROWS:])
    goal = normalised("goal_pose")
    entities = {
        "ego": _one(ego, ego[-1] if config.later_revision else 0 * _AHEAD),
        "neighbor": _neighbors(neighbors),
        "static": unless_kept(objects, "static_objects"),
        "lane": unless_kept(lanes, "lanes"),
        "route": unless_kept(lanes, "route_lanes"),
        "polygon": unless_kept(outlines, "polygons"),
        "line_string": unless_kept(outlines, "line_strings"),
        "goal_pose": _one(goal, goal),
        "ego_shape": _one(raw["ego_shape"], _AHEAD),
        "turn_indicator": _one(raw["turn_indicators"][:-1] * config.use_turn_indicators, _AHEAD),
    }

    # The denoiser's test of presence is stricter than the encoder's: it needs a pose now.
    current = np.concatenate([normalised("ego_current_state")[None, :4], neighbors[:, -1, :4]])
    is_present = _any_in_row(current != 0)
    is_present[0] = True
    (agents,) = is_present.nonzero()
    start = raw["sampled_trajectories"][:, agents]
    start[:, :, 0] = current[agents]
    return Scene(entities, agents, start, raw["route_lanes"])


def _checked(scene: Mapping[str, ArrayLike], config: PlannerConfig, batch_size: int) -> dict[str, np.ndarray]:
    """The raw tensors in float32, without a batch axis and without the empty slots after the last entity."""
    raw = {}
    with np.errstate(over="ignore"):  # a number too large for float32 becomes infinite, and is refused below
        for name, shape in config.input_shapes().items():
            if name in scene:
                raw[name] = _shaped(name, scene[name], shape, batch_size if name == "sampled_trajectories" else 1)
            elif name not in (*MASKS, "delay"):  # the masks follow from the limits, and the delay has no effect
                raise InputError(f"The scene lacks '{name}', of shape {list(shape)}.")
    # Most of a usual scene is those empty slots. Only all-zero ones are cut, so no bad value escapes the check.
    counts = {name: _used_slots(raw[name]) for name in _SLOTTED}
    large = [raw["sampled_trajectories"], *(raw[name][:count] for name, count in counts.items())]
    small = [values for name, values in raw.items() if name not in counts and name != "sampled_trajectories"]
    if not all(map(_is_finite, (*large, np.concatenate(small, axis=None)))):
        name = next(name for name, values in raw.items() if not _is_finite(values))
        raise InputError(f"The scene's '{name}' holds values that are not finite.")
    for name, count in counts.items():
        raw |= {each: raw[each][:count] for each in (name, *_SLOTTED[name]) if each in raw}
    return raw


def _is_finite(values: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # which is quicker than `all` on small arrays


def _shaped(name: str, given: ArrayLike, shape: tuple[int, ...], batch: int) -> np.ndarray:
    try:
        values = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The scene's '{name}' is not an array of numbers: {error}") from None
    if values.shape != (batch, *shape) and (batch > 1 or values.shape != shape):
        wanted = [batch, *shape] if batch > 1 else list(shape)
        raise InputError(f"The scene's '{name}' has shape {list(values.shape)}, and the model takes {wanted}.")
    return values.reshape(batch, *shape) if name == "sampled_trajectories" else values.reshape(shape)


def _used_slots(values: np.ndarray) -> int:
    """The slots up to the last that has a bit set. numpy scans integers several times as fast as floats."""
    (used,) = values.reshape(len(values), -1).view(np.uint32).max(1).nonzero()
    return int(used[-1]) + 1 if len(used) else 0


def _digest(values: np.ndarray) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(values).data)


def _is_used(values: np.ndarray) -> np.ndarray:
    return _any_in_row(np.abs(values) >= _ZERO)


@lru_cache(maxsize=32)
def _normaliser(config: PlannerConfig, name: str, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The mean and the std for the first columns of an entity, repeated for each point: numpy is slow on short rows."""
    return [np.broadcast_to(row[: shape[-1]], shape).copy() for row in config.observation_normalizer[name]]


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    """`flags.any(-1)`. That loops over short rows slowly, so each is compared as one string of bytes."""
    return np.ascontiguousarray(flags).view(f"S{flags.shape[-1]}")[..., 0] != b""


def _one(features: np.ndarray, pose: np.ndarray) -> Entities:
    return Entities(_FIRST_SLOT, features[None], pose[None])


def _neighbors(history: np.ndarray) -> Entities:
    features = history[..., :9].copy()
    features[..., 8] = seen = _any_in_row(history[..., :8] != 0)
    features[..., 4:6] = 0  # the network was trained without velocities
    return _present(seen[..., None], features, history[:, -1, :4], history[:, -1, 8:])


def _lanes(points: np.ndarray, attributes: np.ndarray, limit: np.ndarray, has_limit: np.ndarray) -> Entities:
    attributes = np.concatenate([limit * has_limit, has_limit, ~has_limit, attributes], axis=-1)
    return _present(points != 0, points, _middle_poses(points), attributes)


def _outlines(points: np.ndarray) -> Entities:
    features = np.zeros((*points.shape[:2], points.shape[2] + 2), np.float32)
    features[..., :-2] = points
    features[:, :-1, -2:] = points[:, 1:, :2] - points[:, :-1, :2]
    return _present(features[..., :4] != 0, features, _middle_poses(features))


def _present(is_set: np.ndarray, *arrays: np.ndarray) -> Entities:
    """Those with anything set. They seldom have gaps between them, and then nothing is copied."""
    (slots,) = is_set.any((1, 2)).nonzero()
    return Entities(slots, *(arrays if len(slots) == len(is_set) else (x[slots] for x in arrays)))


def _middle_poses(points: np.ndarray) -> np.ndarray:
    """Columns 2 and 3 are a direction only for lanes. The network was trained with this angle for outlines too."""
    poses = points[:, points.shape[1] // 2, :4].copy()
    angle = heading(poses[:, 2:])
    poses[:, 2], poses[:, 3] = np.cos(angle), np.sin(angle)
    return poses
