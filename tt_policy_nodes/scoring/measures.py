"""What is measured of plans and of drives, and the limits that hold unless the user sets others."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

ARRIVED = 2.0  # m from a goal
HORIZONS = (1, 3, 5, 8)  # seconds
STARTS = ("", "moving.", "standing.")  # all plans, and those by the speed at their stamp
ERRORS = ("ade", "fde", "ade_along", "ade_across", "fde_along", "fde_across", "miss_rate")
BEST_ERRORS = ("ade", "fde", "miss_rate")


@dataclass(frozen=True)
class Quantity:
    unit: str = ""  # none for a count or a share
    limit: float | None = None
    at_least: bool = False  # the limit is a lower one


def _displacements() -> dict[str, Quantity]:
    errors = [*ERRORS, *(f"best_{name}" for name in BEST_ERRORS), *(f"baseline_{name}" for name in ERRORS)]
    return {
        f"{start}{error}_{horizon}s{statistic}": Quantity("" if error.endswith("rate") else "m")
        for start, horizon, error, statistic in product(STARTS, HORIZONS, errors, ("", "_p95"))
        if not (statistic and error.endswith("rate"))
    }


DISPLACEMENTS = _displacements()
_COMMON = {
    "collisions": Quantity(limit=0),
    "rear_contacts": Quantity(),
    "clearance": Quantity("m", at_least=True),
    "road_border": Quantity("m", 0.2, at_least=True),
    "off_road": Quantity(limit=0),
    "red_lights": Quantity(limit=0),
    "speeding": Quantity("m/s", 0.5),
    "acceleration": Quantity("m/s²"),
    "deceleration": Quantity("m/s²"),
    "jerk": Quantity("m/s³"),
    "lateral_acceleration": Quantity("m/s²", 2.0),
    "yaw_rate": Quantity("rad/s", 1.0),
}
OPEN_LOOP = {**_COMMON, "jump": Quantity("m"), **DISPLACEMENTS}
CLOSED_LOOP = {
    "goal_distance": Quantity("m", ARRIVED),
    "stuck": Quantity("s", 10.0),
    "lane_margin": Quantity("m", at_least=True),
    **_COMMON,
}


@dataclass(frozen=True)
class Reading:
    """A value, and where it is at its worst: at a step of a path, which is one plan or a whole drive."""

    value: float | None
    path: int | None = None
    step: int = 0
    detail: str = ""  # what happens there, or why there is no value
    is_lacking: bool = False  # there is no value because data is missing, and not because the case never arose


def lacking(reason: str) -> Reading:
    return Reading(None, detail=reason, is_lacking=True)
