"""The verdict on a bag, for people, for JSON and for JUnit."""

from __future__ import annotations

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar
from xml.etree import ElementTree

from tt_policy_nodes.terminal import one_line, printable

_NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Check:
    """One quantity, held against what was expected."""

    name: str
    against: str  # "outputs" or "motion"
    unit: str  # of the largest difference
    tolerance: float
    compared: int = 0  # messages
    largest: float | None = None  # the difference that is judged
    rms: float | None = None
    worst_time: float | None = None  # of the message, in seconds from the replay's start
    worst_ahead: float | None = None  # seconds into that message
    worst_column: str = ""
    problem: str = ""  # such as a missing output

    @property
    def passed(self) -> bool:
        return not self.problem and self.largest is not None and self.largest <= self.tolerance

    @property
    def excess(self) -> float:
        """The largest difference in tolerances, by which checks in unlike units are ranked."""
        if self.problem or self.largest is None:
            return math.inf
        return self.largest / self.tolerance if self.tolerance else math.inf if self.largest else 0.0

    @property
    def worst_place(self) -> str:
        if not self.largest:
            return ""
        column = f"{self.worst_column}, " if self.worst_column else ""
        return f"{column}{self.worst_ahead:.2f} s into the message at {self.worst_time:.2f} s"

    def __str__(self) -> str:
        parts = [f"{self.name}:", self.problem]
        if self.largest is not None:
            size = f"{self.largest:.3g} {self.unit}".strip()
            place = f" ({self.worst_place})" if self.worst_place else ""
            parts.append(f"largest difference {size}{place}, tolerance {self.tolerance:g}, {self.compared} compared")
        return one_line(" ".join(filter(None, parts)))


class Case(NamedTuple):
    """One of JUnit's."""

    name: str
    failure: str = ""
    skipped: str = ""  # the reason
    output: str = ""


class Verdict(ABC):
    """What the JSON, JUnit and a fleet's index need of a result. A subclass is a dataclass whose name comes first."""

    COMMAND: ClassVar[str]
    NOUN: ClassVar[str] = "bag"

    duration: float
    problems: list[str]
    backend: str
    backend_name: str
    precision: str
    setup: dict[str, dict[str, Any]]

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def passed(self) -> bool: ...

    @property
    def verdict(self) -> str:
        return "PASS" if self.passed else "FAIL"

    @property
    @abstractmethod
    def headline(self) -> str:
        """The worst that there is to say, on one line."""

    @property
    @abstractmethod
    def badness(self) -> tuple[float, ...]:
        """Results are ranked by it."""

    @abstractmethod
    def cases(self) -> list[Case]: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_json(cls: type[V], content: Mapping[str, Any], /) -> V: ...

    @classmethod
    def unfinished(cls: type[V], name: object, problem: str = "") -> V:
        make: Callable[..., V] = cls
        return make(str(name), problems=[problem or f"The run ended before this {cls.NOUN} had a verdict."])

    def __bool__(self) -> bool:
        return self.passed


V = TypeVar("V", bound=Verdict)


@dataclass(repr=False)
class Result(Verdict):
    """True if the bag was replayed to its end, every node gave output, and every check passed."""

    COMMAND = "replay"

    bag: str
    output: str | None = None
    expected: str | None = None
    backend: str = ""  # in words
    duration: float = 0.0  # seconds of the bag's clock
    messages: dict[str, int] = field(default_factory=dict)  # published, by topic
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    backend_name: str = ""  # as the parameter `backend` spells it
    precision: str = ""  # the one in force
    not_compared: list[str] = field(default_factory=list)  # topics of ours that the expected bag lacks
    setup: dict[str, dict[str, Any]] = field(default_factory=dict)  # by node: its model, files and seed

    @classmethod
    def from_json(cls, bag: Mapping[str, Any]) -> Result:
        """From an entry of the JSON's `bags`, as any release wrote it."""

        def fields(given: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
            return {key: value for key, value in given.items() if key != "passed"} | changes

        def check(given: Mapping[str, Any]) -> Check:
            infinite = [key for key in ("largest", "rms") if given[key] is None and given["compared"]]
            return Check(**fields(given, **dict.fromkeys(infinite, math.inf)))

        return cls(**fields(bag, checks=[check(each) for each in bag["checks"]]))

    def to_json(self) -> dict[str, Any]:
        def plain(check: Check) -> dict[str, object]:
            values = asdict(check).items()
            return {key: None if value == math.inf else value for key, value in values} | {"passed": check.passed}

        return asdict(self) | {"passed": self.passed, "checks": [plain(check) for check in self.checks]}

    @property
    def name(self) -> str:
        return self.bag

    @property
    def passed(self) -> bool:
        return not self.problems and all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        return "FAIL" if not self.passed else "PASS" if self.checks else "DONE"

    @property
    def worst_check(self) -> Check | None:
        return max(self.checks, key=lambda check: check.excess, default=None)

    @property
    def headline(self) -> str:
        if self.problems:
            return one_line(self.problems[0].partition("\n")[0])
        return str(worst) if (worst := self.worst_check) and worst.excess else ""

    @property
    def badness(self) -> tuple[float, ...]:
        """Bags that could not be judged, and then by how many tolerances the worst check is off."""
        excesses = [check.excess for check in self.checks]
        finite = [excess for excess in excesses if excess < math.inf]
        return bool(self.problems), max(excesses, default=0.0), max(finite, default=0.0)

    def cases(self) -> list[Case]:
        cases = [Case(check.name, "" if check.passed else str(check)) for check in self.checks]
        return cases + [Case(topic, skipped="Not compared: the expected bag lacks it.") for topic in self.not_compared]

    def __repr__(self) -> str:
        """All that a failed `assert` should show."""
        written = f", written to {self.output}" if self.output else ""
        count = sum(self.messages.values())
        lines = [one_line(f"{self.verdict} {self.bag}: {self.duration:.1f} s, {count} messages{written}")]
        lines += [f"  {line}" for problem in self.problems for line in printable(problem).splitlines()]
        lines += [f"  {'ok  ' if check.passed else 'FAIL'} {check}" for check in self.checks]
        lines += [f"  not compared, since the expected bag lacks it: {one_line(topic)}" for topic in self.not_compared]
        return "\n".join(lines)


def worst_first(results: Iterable[V]) -> list[V]:
    return sorted(results, key=lambda result: result.badness, reverse=True)


def kind_of(results: Sequence[Verdict]) -> type[Verdict]:
    return type(results[0]) if results else Result


def summary(results: Sequence[Verdict]) -> str:
    failed = [f"  FAIL {one_line(each.name)}: {each.headline}" for each in worst_first(results) if not each]
    return "\n".join([f"{len(results) - len(failed)} of {len(results)} {kind_of(results).NOUN}s passed.", *failed])


def as_json(results: Sequence[Verdict]) -> str:
    listed = {f"{kind_of(results).NOUN}s": [each.to_json() for each in results]}
    return json.dumps({"version": 1, "passed": all(results), **listed}, indent=2) + "\n"


def as_junit(results: Sequence[Verdict]) -> str:
    """A suite for each result, with one case for the run itself and then its own."""
    suites = ElementTree.Element("testsuites", name=f"tt-policy {kind_of(results).COMMAND}")
    for result in results:
        cases = [Case(result.COMMAND, "\n".join(result.problems)), *result.cases()]
        counts = {
            "tests": len(cases),
            "failures": sum(bool(case.failure) for case in cases),
            "skipped": sum(bool(case.skipped) for case in cases),
        }
        attributes = {"name": result.name} | {key: str(count) for key, count in counts.items()}
        suite = ElementTree.SubElement(suites, "testsuite", attributes)
        for name, failure, skipped, output in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=result.name, name=name)
            if failure:
                ElementTree.SubElement(case, "failure", message=failure.splitlines()[0]).text = failure
            if skipped:
                ElementTree.SubElement(case, "skipped", message=skipped)
            if output:
                ElementTree.SubElement(case, "system-out").text = output
    ElementTree.indent(suites)
    return _NOT_IN_XML.sub("?", printable(ElementTree.tostring(suites, "unicode"))) + "\n"
