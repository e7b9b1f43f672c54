"""The verdict on a bag, for people, for JSON and for JUnit."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from xml.etree import ElementTree

_NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Check:
    """One quantity, held against what was expected."""

    name: str
    against: str  # "outputs" or "motion"
    unit: str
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
        return " ".join(filter(None, parts))


@dataclass(repr=False)
class Result:
    """True if the bag was replayed to its end, every node gave output, and every check passed."""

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

    @property
    def passed(self) -> bool:
        return not self.problems and all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        return "FAIL" if not self.passed else "PASS" if self.checks else "DONE"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        """All that a failed `assert` should show."""
        written = f", written to {self.output}" if self.output else ""
        lines = [f"{self.verdict} {self.bag}: {self.duration:.1f} s, {sum(self.messages.values())} messages{written}"]
        lines += [f"  {line}" for problem in self.problems for line in problem.splitlines()]
        lines += [f"  {'ok  ' if check.passed else 'FAIL'} {check}" for check in self.checks]
        return "\n".join(lines)


def as_json(results: Sequence[Result]) -> str:
    def plain(check: Check) -> dict[str, object]:
        values = asdict(check).items()
        return {key: None if value == math.inf else value for key, value in values} | {"passed": check.passed}

    bags = [
        asdict(each) | {"passed": each.passed, "checks": [plain(check) for check in each.checks]} for each in results
    ]
    return json.dumps({"version": 1, "passed": all(results), "bags": bags}, indent=2) + "\n"


def as_junit(results: Sequence[Result]) -> str:
    """A suite for each bag, with one case for the replay itself and one for each check."""
    suites = ElementTree.Element("testsuites", name="tt-policy replay")
    for result in results:
        cases = [("replay", "\n".join(result.problems))]
        cases += [(check.name, "" if check.passed else str(check)) for check in result.checks]
        failures = sum(bool(failure) for _, failure in cases)
        suite = ElementTree.SubElement(
            suites, "testsuite", name=result.bag, tests=str(len(cases)), failures=str(failures)
        )
        for name, failure in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=result.bag, name=name)
            if failure:
                ElementTree.SubElement(case, "failure", message=failure.splitlines()[0]).text = failure
    ElementTree.indent(suites)
    return _NOT_IN_XML.sub("?", ElementTree.tostring(suites, "unicode")) + "\n"
