"""The outcome of an evaluation, for JSON and JUnit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from tt_policy_nodes.evaluation.limits import Check
from tt_policy_nodes.evaluation.measures import Error, Errors
from tt_policy_nodes.evaluation.predictions import MODEL
from tt_policy_nodes.replay.result import Case, Verdict


@dataclass(frozen=True)
class EpisodeErrors:
    episode: int
    rows: int
    errors: dict[str, Error]  # by source


@dataclass
class Evaluation(Verdict):
    """True if every episode was evaluated and every limit holds."""

    COMMAND, NOUN = "eval", "dataset"

    dataset: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    duration: float = 0.0  # of the rows that were compared, in seconds
    backend: str = ""
    backend_name: str = ""
    precision: str = ""
    against: str = ""  # the second back end and its precision
    setup: dict[str, dict[str, Any]] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    errors: dict[str, Errors] = field(default_factory=dict)  # by source, over the episodes that have no problem
    episodes: list[EpisodeErrors] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.dataset

    @property
    def passed(self) -> bool:
        return bool(self.episodes) and not self.problems and all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        return "FAIL" if not self.passed else "PASS" if self.checks else "DONE"

    @property
    def headline(self) -> str:
        failures = [*self.problems, *(str(check) for check in self.checks if not check.passed)]
        return failures[0] if failures else f"MSE {self.errors[MODEL].mse:.4g}, MAE {self.errors[MODEL].mae:.4g}"

    @property
    def badness(self) -> tuple[float, ...]:
        return len(self.problems), sum(not check.passed for check in self.checks)

    def cases(self) -> list[Case]:
        return [Case(check.name, "" if check.passed else str(check), output=str(check)) for check in self.checks]

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], /) -> Evaluation:
        return TypeAdapter(cls).validate_python(content)
