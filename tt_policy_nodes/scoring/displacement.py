"""How far plans lie from the drive that was recorded: ADE, FDE and their parts, by horizon."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.scoring.measures import BEST_ERRORS, DISPLACEMENTS, HORIZONS, STARTS, Reading, lacking
from tt_policy_nodes.scoring.recording import AHEAD, STEP, Odometry, Plans
from tt_policy_nodes.scoring.shapes import along_and_across

MOVING = 0.5  # m/s
MISS = 2.0  # m


def displacements(plans: Plans, odometry: Odometry) -> tuple[dict[str, Reading], dict[str, int]]:
    """The readings, and the number of plans behind those of each start and horizon, such as `moving.3s`."""
    driven = odometry.at(plans.times)
    start, velocity = odometry.at(plans.stamps), odometry.at(plans.stamps, odometry.velocities)
    baseline = start[:, None, :2] + velocity[:, None] * AHEAD[:, None] / SECOND
    is_moving = np.hypot(*velocity.T) >= MOVING
    firsts = np.searchsorted(plans.owners, np.arange(len(plans.stamps)))

    readings: dict[str, Reading] = {}
    counts: dict[str, int] = {}
    for horizon in HORIZONS:
        steps = horizon * SECOND // STEP
        is_recorded = ~np.isnan(start[:, 0]) & ~np.isnan(driven[:, :steps, 0]).any(axis=1)
        is_used = is_recorded & ~np.isnan(plans.poses[:, steps - 1, 0])
        if not is_used.any():
            cause = "The plans end before" if is_recorded.any() else "The bag is too short: no plan is followed by"
            reason = lacking(f"{cause} {horizon} s{'' if is_recorded.any() else ' of odometry'}.")
            readings |= {name: reason for name in DISPLACEMENTS if f"_{horizon}s" in name}
            counts |= {f"{name}{horizon}s": 0 for name in STARTS}
            continue

        each = _errors(plans.candidates[:, :steps], driven[plans.owners, :steps])
        errors = {name: values[firsts] for name, values in each.items()}
        errors |= {f"best_{name}": np.fmin.reduceat(each[name], firsts) for name in BEST_ERRORS}
        errors |= {
            f"baseline_{name}": values for name, values in _errors(baseline[:, :steps], driven[:, :steps]).items()
        }
        for group, is_in in zip(STARTS, (is_used, is_used & is_moving, is_used & ~is_moving), strict=True):
            counts[f"{group}{horizon}s"] = int(is_in.sum())
            for name, suffix, reading in _statistics(errors, np.flatnonzero(is_in), steps - 1, group):
                readings[f"{group}{name}_{horizon}s{suffix}"] = reading
    return readings, counts


def _errors(points: np.ndarray, driven: np.ndarray) -> dict[str, np.ndarray]:
    """A value for each path. It is NaN for one that does not reach the last step."""
    offsets = points - driven[..., :2]
    along, across = along_and_across(offsets, driven[..., 2])
    errors = {}
    for part, values in (("", np.hypot(along, across)), ("_along", np.abs(along)), ("_across", np.abs(across))):
        known = np.maximum(np.count_nonzero(~np.isnan(values), axis=1), 1)  # a coarse plan begins after the first step
        errors[f"ade{part}"] = np.where(np.isnan(values[:, -1]), np.nan, np.nansum(values, axis=1) / known)
        errors[f"fde{part}"] = values[:, -1]
    return errors | {"miss_rate": errors["fde"]}


def _statistics(
    errors: dict[str, np.ndarray], plans: np.ndarray, step: int, group: str
) -> Iterator[tuple[str, str, Reading]]:
    if not len(plans):
        none = Reading(None, detail=f"No plan begins {group.rstrip('.')}.")
        yield from ((name, suffix, none) for name in errors for suffix in ("", "_p95"))
        return
    table = np.array([values[plans] for values in errors.values()])
    for name, values, high in zip(errors, table, np.percentile(table, 95, axis=1), strict=True):
        mean, worst = np.mean(values > MISS if name.endswith("miss_rate") else values), int(plans[values.argmax()])
        yield name, "", Reading(float(mean), worst, step)
        yield name, "_p95", Reading(float(high), worst, step)
