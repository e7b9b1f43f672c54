"""The verdict on a bag's plans or on a drive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from tt_policy_nodes.replay.result import Case, Verdict
from tt_policy_nodes.scoring.encounters import Contact
from tt_policy_nodes.scoring.limits import Limits
from tt_policy_nodes.scoring.measures import DISPLACEMENTS, HORIZONS, STARTS, Quantity, Reading
from tt_policy_nodes.terminal import one_line, printable

Place = tuple[int, float, float | None]  # a Measure's stamp, time and ahead

_GRAVEST = ("collisions", "red_lights", "off_road", "road_border")
_COLUMNS = {  # of the table of errors
    "ade_{}s": "ADE",
    "ade_{}s_p95": "p95",
    "fde_{}s": "FDE",
    "fde_{}s_p95": "p95",
    "fde_along_{}s": "along",
    "fde_across_{}s": "across",
    "miss_rate_{}s": "missed",
    "best_ade_{}s": "best ADE",
    "best_fde_{}s": "best FDE",
    "baseline_ade_{}s": "CV ADE",
    "baseline_fde_{}s": "CV FDE",
}


@dataclass(frozen=True)
class Measure:
    name: str
    value: float | None
    unit: str = ""
    limit: float | None = None
    at_least: bool = False  # the limit is a lower one
    is_owed: bool = False  # the user set the limit, and the data for it is missing
    detail: str = ""  # what happens at the worst moment, or why there is no value
    stamp: int | None = None  # of the worst plan, or of the worst moment of a drive; ns
    time: float | None = None  # the same, in seconds from the beginning
    ahead: float | None = None  # seconds into that plan

    @property
    def passed(self) -> bool:
        if self.value is None or self.limit is None:
            return not self.is_owed
        return self.value >= self.limit if self.at_least else self.value <= self.limit

    @property
    def is_listed(self) -> bool:
        """The many errors stand in a table of their own, unless one has a limit."""
        return self.limit is not None or self.name not in DISPLACEMENTS

    @property
    def verdict(self) -> str:
        return "FAIL" if not self.passed else "" if self.value is None or self.limit is None else "PASS"

    @property
    def size(self) -> str:
        if self.value is None:
            return "not scored"
        return f"{self.value:.2f} {self.unit}".strip() if isinstance(self.value, float) else str(self.value)

    @property
    def bound(self) -> str:
        return "" if self.limit is None else f"at {'least' if self.at_least else 'most'} {self.limit:g}"

    @property
    def remark(self) -> str:
        if self.time is None:
            return self.detail
        into = "" if self.ahead is None else f"{self.ahead:.1f} s into the plan "
        return f"{self.detail}{', ' if self.detail else ''}{into}at {self.time:.2f} s"

    def case(self) -> Case:
        if not self.passed:
            return Case(self.name, failure=str(self))
        return Case(self.name, skipped=self.detail) if self.value is None else Case(self.name, output=str(self))

    def __str__(self) -> str:
        return f"{self.name}: {', '.join(filter(None, (self.size, self.bound)))}{self.remark and f' ({self.remark})'}"


def measures_of(
    readings: Mapping[str, Reading],
    quantities: Mapping[str, Quantity],
    limits: Limits,
    place: Callable[[int, int], Place],
) -> dict[str, Measure]:
    """`place` tells when the step of a path is."""
    measures = {}
    for name, quantity in quantities.items():
        reading, limit = readings[name], limits.get(name, quantity.limit)
        is_owed = reading.is_lacking and limits.get(name) is not None
        when = () if reading.path is None else place(reading.path, reading.step)
        measures[name] = Measure(
            name, reading.value, quantity.unit, limit, quantity.at_least, is_owed, reading.detail, *when
        )
    return measures


def contacts_by_object(contacts: Sequence[Contact], place: Callable[[int, int], Place]) -> list[Measure]:
    """The first collision and the first contact from behind with each object. The value counts the paths."""
    grouped: dict[tuple[bool, str], list[Contact]] = {}
    for contact in contacts:
        grouped.setdefault((contact.is_from_behind, contact.name), []).append(contact)
    listed = []
    for (is_from_behind, name), found in grouped.items():
        stamp, time, ahead = place(found[0].path, found[0].step)
        kind = "rear_contacts" if is_from_behind else "collisions"
        listed.append(Measure(kind, len(found), detail=name, stamp=stamp, time=time, ahead=ahead))
    return listed


@dataclass(repr=False)
class Score(Verdict):
    """True if there was no problem and every measure is within its limit."""

    COMMAND = "score"

    source: str  # the bag or the scenario
    summary: str = ""  # what was judged, or how the drive ended
    duration: float = 0.0  # seconds
    measures: dict[str, Measure] = field(default_factory=dict)
    plans: dict[str, int] = field(default_factory=dict)  # behind the errors, by start and horizon: `moving.3s`
    contacts: list[Measure] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    backend: str = ""  # this and the next three as in replay's Result, if our node made the plans
    backend_name: str = ""
    precision: str = ""
    setup: dict[str, dict[str, Any]] = field(default_factory=dict)
    pictures: list[tuple[str, bytes]] = field(default_factory=list)  # a caption and a PNG file

    @classmethod
    def from_json(cls, content: Mapping[str, Any], /) -> Score:
        def measure(given: Mapping[str, Any], **more: Any) -> Measure:
            return Measure(**{key: value for key, value in given.items() if key != "passed"}, **more)

        values = {key: value for key, value in content.items() if key not in (cls.NOUN, "passed")}
        values["measures"] = {name: measure(each, name=name) for name, each in content["measures"].items()}
        values["contacts"] = list(map(measure, content["contacts"]))
        return cls(content[cls.NOUN], **values)

    def to_json(self) -> dict[str, Any]:
        content = asdict(replace(self, pictures=[]))
        for each in content["measures"].values():
            each["passed"] = self.measures[each.pop("name")].passed
        del content["pictures"]
        return {self.NOUN: content.pop("source"), "passed": self.passed, **content}

    @property
    def name(self) -> str:
        return self.source

    @property
    def failures(self) -> list[str]:
        return [name for name, measure in self.measures.items() if not measure.passed]

    @property
    def passed(self) -> bool:
        return not self.problems and not self.failures

    @property
    def headline(self) -> str:
        worst = [problem.partition("\n")[0] for problem in self.problems[:1]]
        return one_line("; ".join(worst or [str(self.measures[name]) for name in self.failures]))

    @property
    def badness(self) -> tuple[float, ...]:
        """What could not be judged, then what fails by the gravest measure, and then by the error at 3 s."""
        failed = [not self.measures[name].passed if name in self.measures else False for name in _GRAVEST]
        error = self["fde_3s"] if "fde_3s" in self.measures else None
        return bool(self.problems), *failed, len(self.failures), error or 0.0

    def cases(self) -> list[Case]:
        """Those that the terminal shows for all plans."""
        errors = {name.format(horizon) for name in _COLUMNS for horizon in HORIZONS}
        shown = [each for each in self.measures.values() if each.is_listed or each.name in errors]
        return [each.case() for each in shown]

    def __getitem__(self, name: str) -> float | None:
        return self.measures[name].value

    def __repr__(self) -> str:
        """All that a failed `assert` should show."""
        causes = f" ({', '.join(self.failures)})" if self.failures else ""
        lines = [one_line(f"{self.verdict} {self.name}{causes}{self.summary and ': '}{self.summary}")]
        lines += [f"  {line}" for text in (*self.problems, *self.warnings) for line in printable(text).splitlines()]
        rows = list(self.error_table())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  " + "  ".join(map(str.rjust, row, widths)) for row in rows]
        marks = {"PASS": "ok  ", "FAIL": "FAIL", "": "    "}
        lines += [f"  {marks[each.verdict]} {one_line(each)}" for each in self.measures.values() if each.is_listed]
        return "\n".join(lines)

    def error_table(self) -> Iterator[Sequence[str]]:
        """The heads, then a row for each start and horizon that has plans."""
        if any(self.plans.values()):
            yield "start", "horizon", "plans", *_COLUMNS.values()
        for start, horizon in ((start, horizon) for start in STARTS for horizon in HORIZONS):
            count = self.plans.get(f"{start}{horizon}s", 0)
            if count and (not start or count < self.plans[f"{horizon}s"]):
                values = {name: self[start + name.format(horizon)] for name in _COLUMNS}
                cells = [f"{value:.0%}" if "rate" in name else f"{value:.2f}" for name, value in values.items()]
                yield start.rstrip(".") or "any", f"{horizon} s", str(count), *cells

    def illustrate(self, draw: Callable[[Measure], np.ndarray]) -> None:
        """A picture for each worst moment, those of failures first. Measures that share a moment share a picture."""
        errors = [f"fde_{horizon}s" for horizon in HORIZONS]
        moments: dict[tuple[int, float | None], list[Measure]] = {}
        for measure in sorted(self.measures.values(), key=lambda measure: measure.passed):
            if measure.stamp is not None and (measure.is_listed or measure.name in errors):
                moments.setdefault((measure.stamp, measure.ahead), []).append(measure)
        for measures in moments.values():
            _, png = cv2.imencode(".png", draw(measures[0])[..., ::-1].copy())
            self.pictures.append(("\n".join(map(str, measures)), png.tobytes()))


class DriveScore(Score):
    COMMAND, NOUN = "drive", "scenario"
