"""The measures that a CI job may set a limit on. Each must stay at or below it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.evaluation.measures import DIFFERENCE, Error, Errors
from tt_policy_nodes.evaluation.plan import Plan
from tt_policy_nodes.evaluation.predictions import BLACK, MODEL, OTHER, STILL


class _Measure(NamedTuple):
    source: str
    statistic: str
    over: str = ""  # the source whose same statistic it is divided by
    key: str = ""  # of the actions; all if empty


_MEASURES = {
    "mse": _Measure(MODEL, "mse"),
    "mae": _Measure(MODEL, "mae"),
    "vs_still": _Measure(MODEL, "mse", STILL),
    "vs_black_frames": _Measure(MODEL, "mse", BLACK),
    "vs_other_instruction": _Measure(MODEL, "mse", OTHER),
    "mean_difference": _Measure(DIFFERENCE, "mae"),
    "largest_difference": _Measure(DIFFERENCE, "largest"),
}


@dataclass(frozen=True)
class Check:
    name: str
    value: float | None  # None for a ratio to a baseline without any error, which nothing beats
    limit: float
    passed: bool

    def __str__(self) -> str:
        value = "cannot be taken, since the baseline has no error" if self.value is None else f"is {self.value:.6g}"
        return f"{self.name} {value}, and the limit is {self.limit:g}"


def measures(plan: Plan) -> dict[str, _Measure]:
    """By their names: each for all keys, and as `KEY.NAME` for one."""
    by_key = {f"{key.lower()}.{name}": it._replace(key=key) for key in plan.actions for name, it in _MEASURES.items()}
    return _MEASURES | by_key


def refuse_unmeasured(plan: Plan, limits: Mapping[str, float], has_second_backend: bool) -> None:
    known = measures(plan)
    for name in limits:
        if name not in known:
            raise ConfigError(f"There is no measure '{name}'. {choices(name, known)}")
        if known[name].source == DIFFERENCE and not has_second_backend:
            raise ConfigError(f"The limit on {name} needs a second back end. Name one with --against.")
        if known[name].over in (BLACK, OTHER) and not plan.settings.baselines:
            raise ConfigError(f"The limit on {name} needs that baseline. Leave --no-baselines out.")


def checks(plan: Plan, limits: Mapping[str, float], errors: Mapping[str, Errors]) -> Iterator[Check]:
    def size(source: str, measure: _Measure) -> float:
        error: Error = errors[source].keys[measure.key] if measure.key else errors[source]
        return getattr(error, measure.statistic)

    known = measures(plan)
    for name, limit in limits.items():
        measure = known[name]
        divisor = size(measure.over, measure) if measure.over else 1
        value = size(measure.source, measure) / divisor if divisor else None
        yield Check(name, value, limit, value is not None and value <= limit)
