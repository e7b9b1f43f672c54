"""The part of a Lanelet2 map that the planner reads, whichever format it came in."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.geometry import FARTHEST, arc_lengths

LARGEST_MAP = 512 << 20  # bytes, of a file or a message
LONGEST_LINE = 100_000.0  # m; it bounds the points that resampling makes of a damaged map


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # frees what was read so far
        raise InputError(
            f"{name} does not fit into the memory that is left. Free some, or cut out the area that you need."
        ) from None


@dataclass(frozen=True, eq=False, slots=True)
class Line:
    """A line string, or a polygon's outline without its closing side."""

    id: int
    points: np.ndarray  # [N, 3], in the map frame
    type: str = ""

    def __post_init__(self) -> None:
        if not (np.abs(self.points) <= FARTHEST).all():
            raise InputError(f"line {self.id} has a point that is not finite or is beyond {FARTHEST:g} m")
        if arc_lengths(self.points)[-1] > LONGEST_LINE:
            raise InputError(f"line {self.id} is longer than {LONGEST_LINE / 1000:g} km")

    def inverted(self) -> Line:
        return Line(self.id, self.points[::-1], self.type)


@dataclass(frozen=True, eq=False, slots=True)
class Lanelet:
    """Its lines run in the driving direction."""

    id: int
    left: Line
    right: Line
    centre: Line | None
    attributes: Mapping[str, str]
    traffic_light: int | None  # the id of its first such regulatory element, which is the id of a light group
    stop_line: Line | None = None  # of that light


@dataclass(frozen=True, eq=False)
class LaneletMap:
    lanelets: list[Lanelet]
    lines: list[Line]
    polygons: list[Line]
