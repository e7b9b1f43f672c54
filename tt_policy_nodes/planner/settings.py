"""What a caller chooses for the planner: guidance, and the scene sizes for which a device has traces."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig

MOST_STEPS, LARGEST_BATCH = 100, 64


@dataclass(frozen=True)
class Guidance:
    """Corrections to the ego's estimate between solver steps. A term whose setting is None is off."""

    start_distance: float | None = None  # metres; a plan that ends nearer than this is stretched to it,
    start_max_scale: float = 30.0  # but at most by this factor
    stop_distance: float | None = None  # metres; a plan that ends farther than this is shrunk to it
    centerline_from: float | None = None  # seconds; later points move onto the route's centre line

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None and not math.isfinite(value):
                raise ConfigError(f"Guidance's {setting.name} must be finite or None, not {value}.")
        if self.stop_distance is not None and self.stop_distance < 0:
            raise ConfigError(f"Guidance's stop_distance must not be negative, but is {self.stop_distance}.")

    @property
    def is_on(self) -> bool:
        return (self.start_distance, self.stop_distance, self.centerline_from) != (None, None, None)


class Bucket(NamedTuple):
    """The most entities of each kind that one set of traces holds. The defaults are all that v5.0 takes."""

    neighbors: int = 320
    lanes: int = 140
    route_lanes: int = 25
    polygons: int = 10
    line_strings: int = 60
    static_objects: int = 5

    def holds(self, counts: Bucket) -> bool:
        return all(count <= room for count, room in zip(counts, self, strict=True))


# With the ego, these neighbour counts fill whole tiles of 32 rows.
DEFAULT_BUCKETS = (Bucket(31, 64, 16, 6, 32), Bucket(31), Bucket(63), Bucket(127), Bucket())


def fitted(buckets: Iterable[Sequence[int] | int] | None, config: PlannerConfig) -> tuple[Bucket, ...]:
    """The distinct buckets, cut to the model's capacity, smallest first. A number alone counts neighbours."""
    capacity = Bucket(
        config.agent_num,
        config.lane_num,
        config.route_num,
        config.polygon_num,
        config.line_string_num,
        config.static_objects_num,
    )
    result = set()
    for entry in DEFAULT_BUCKETS if buckets is None else buckets:
        counts = (entry,) if isinstance(entry, int) else tuple(entry)
        if len(counts) > len(capacity) or not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ConfigError(f"A bucket is whole numbers for {', '.join(Bucket._fields)}, not {entry!r}.")
        result.add(Bucket(*map(min, counts, capacity), *capacity[len(counts) :]))
    if buckets is None:
        result.add(capacity)
    if not result:
        raise ConfigError("buckets is empty. Give at least one, or None for the default ones.")
    return tuple(sorted(result, key=lambda bucket: (sum(bucket), bucket)))


def smallest_for(counts: Bucket, buckets: Sequence[Bucket]) -> Bucket:
    for bucket in buckets:
        if bucket.holds(counts):
            return bucket
    raise InputError(f"The scene needs {counts}, and the largest that was loaded is {buckets[-1]}. Load a larger one.")
