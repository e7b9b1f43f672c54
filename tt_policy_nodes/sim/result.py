"""The episodes of a run, their success rate with its interval, and the verdict on the user's limits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from scipy.stats import binomtest

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.replay.result import Case, Verdict
from tt_policy_nodes.scoring.limits import Limits
from tt_policy_nodes.scoring.measures import Quantity
from tt_policy_nodes.scoring.result import Measure
from tt_policy_nodes.terminal import one_line

MEASURES = {
    "success_rate": Quantity(at_least=True),
    "success_rate_low": Quantity(at_least=True),  # the interval's lower end
    "seconds_to_success": Quantity("s"),  # the mean
    "holds": Quantity(),  # in all episodes
}


def check_limits(limits: Limits, is_judged: bool) -> None:
    for name, limit in limits.items():
        if limit is not None and "rate" in name and limit > 1:
            raise ConfigError(f"The limit {name} is {limit:g}. It must be a share from 0 to 1.")
        if limit is not None and "success" in name and not is_judged:
            raise ConfigError(f"The limit {name} needs a judge. Give --judge, or a task file whose goals have 'near'.")


@dataclass
class EpisodeResult:
    seed: int
    instruction: str
    success: bool | None  # None without a judge
    text: str  # how it ended
    seconds: float  # from the first command until the goal was reached for good, or else until the end
    distance: float | None = None  # between the goal's two, at the end
    holds: int = 0
    is_sound: bool = True  # False if no command came, or the physics became unstable
    folder: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return "PASS" if self.success else "DONE" if self.success is None and self.is_sound else "FAIL"

    def __str__(self) -> str:
        return one_line(f'{self.verdict} seed {self.seed}, "{self.instruction}": {self.text}')


@dataclass(repr=False)
class SimResult(Verdict):
    """True if every episode was sound, and every measure is within its limit."""

    COMMAND, NOUN = "sim", "run"

    model: str
    episodes: list[EpisodeResult] = field(default_factory=list)
    limits: Limits = field(default_factory=dict)
    duration: float = 0.0  # simulated seconds
    problems: list[str] = field(default_factory=list)
    backend: str = ""  # this and the next three as in replay's Result
    backend_name: str = ""
    precision: str = ""
    setup: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.model

    @property
    def successes(self) -> int:
        return sum(bool(each.success) for each in self.episodes)

    @property
    def success_rate(self) -> float | None:
        is_judged = any(each.success is not None for each in self.episodes)
        return self.successes / len(self.episodes) if is_judged else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's, at 95 %."""
        if self.success_rate is None:
            return None
        low, high = binomtest(self.successes, len(self.episodes)).proportion_ci(method="wilson")
        return float(low), float(high)

    @property
    def measures(self) -> list[Measure]:
        times = [each.seconds for each in self.episodes if each.success]
        values = {
            "success_rate": self.success_rate,
            "success_rate_low": interval[0] if (interval := self.interval) else None,
            "seconds_to_success": fmean(times) if times else None,
            "holds": sum(each.holds for each in self.episodes),
        }
        return [
            Measure(name, values[name], it.unit, self.limits.get(name), it.at_least, self.limits.get(name) is not None)
            for name, it in MEASURES.items()
        ]

    @property
    def summary(self) -> str:
        if not (interval := self.interval):
            return "Nothing judged the episodes. Give --judge, or a task file whose goals have 'near'."
        return (
            f"{self.successes} of {len(self.episodes)} episodes succeeded: {100 * (self.success_rate or 0):.0f} %, "
            f"with a 95 % interval of {100 * interval[0]:.0f} to {100 * interval[1]:.0f} %."
        )

    @property
    def passed(self) -> bool:
        return not self.problems and all(measure.passed for measure in self.measures)

    @property
    def verdict(self) -> str:
        return "FAIL" if not self.passed else "PASS" if any(it.verdict for it in self.measures) else "DONE"

    @property
    def headline(self) -> str:
        return one_line("; ".join(self.problems[:1] or [str(it) for it in self.measures if not it.passed]))

    @property
    def badness(self) -> tuple[float, ...]:
        return bool(self.problems), not self.passed, -(self.success_rate or 0)

    def cases(self) -> list[Case]:
        """Only the limits decide, so an episode that did not succeed is no failure of its own."""
        episodes = [Case(f"seed {each.seed}", output=str(each)) for each in self.episodes]
        return [*(measure.case() for measure in self.measures), *episodes]

    def to_json(self) -> dict[str, Any]:
        measures = {measure.name: measure.value for measure in self.measures}
        return {"passed": self.passed, "measures": measures, "interval": self.interval, **asdict(self)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], /) -> SimResult:
        values = {key: value for key, value in content.items() if key not in ("passed", "measures", "interval")}
        values["episodes"] = [EpisodeResult(**each) for each in content["episodes"]]
        return cls(**values)

    def __repr__(self) -> str:
        """All that a failed `assert` should show."""
        lines = [
            one_line(f"{self.verdict} {self.name}: {self.summary}"),
            *(f"  {one_line(it)}" for it in self.problems),
        ]
        marks = {"PASS": "ok  ", "FAIL": "FAIL"}
        return "\n".join([*lines, *(f"  {marks[it.verdict]} {it}" for it in self.measures if it.verdict)])
