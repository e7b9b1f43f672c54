"""What a report shows of each bag: one HTML page that needs no other file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import write_text
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, nanoseconds
from tt_policy_nodes.messages.images import IMAGE, to_rgb
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.planner.maps.archive import read_archive
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.replay import compare, plots
from tt_policy_nodes.replay.breakdown import breakdown
from tt_policy_nodes.replay.page import badge, image, page, ranking, setup_table, table, text
from tt_policy_nodes.replay.result import Check, Result
from tt_policy_nodes.replay.seams import kinks, seams
from tt_policy_nodes.replay.signals import Rows, Signal, Track
from tt_policy_nodes.replay.signals.base import only_columns, per_second

_PICTURES = 5  # of each camera

Outputs = Sequence[tuple[Signal, list[Rows]]]


class Report:
    """Collects a section for each bag."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._results: list[Result] = []
        self._sections: list[str] = []

    def draw(
        self,
        result: Result,
        signals: Mapping[LockstepHost, Sequence[Signal]],
        source: Bag,
        written: Bag,
        expected: Bag | None,
        start: int,
    ) -> str:
        figures = _Figures(result, source, written, expected, start)
        return "\n".join(part for host, listed in signals.items() for part in figures.of_node(host, listed))

    def add(self, result: Result, figures: str | None) -> None:
        compared = f"Compared with {result.expected}." if result.expected else "Nothing was expected."
        parts = [
            f'<h2 id="bag{len(self._results)}">{badge(result.verdict)} {text(result.bag)}</h2>',
            f"<p>{result.duration:.1f} s. {text(compared)}</p>",
            setup_table([result]),
            *(f"<pre>{text(problem)}</pre>" for problem in result.problems),
        ]
        if result.checks:
            heads = ("", "output", "against", "largest difference", "RMS", "tolerance", "messages", "the worst lies at")
            parts.append(table(heads, map(_check_cells, result.checks), "checks"))
        if result.not_compared:
            parts.append(
                f"<p>Not compared, since the expected bag lacks it: {text(', '.join(result.not_compared))}</p>"
            )
        parts.append(figures or "")
        if result.warnings:
            lines = text("\n".join(result.warnings))
            parts.append(f"<h3>The nodes' warnings</h3><pre>{lines}</pre>")
        self._results.append(result)
        self._sections.append("\n".join(parts))

    def write(self) -> None:
        links = {place: f"#bag{place}" for place in range(len(self._results))}
        write_text(self._path, page(ranking(self._results, links) if len(links) > 1 else "", *self._sections))


class _Figures:
    def __init__(self, result: Result, source: Bag, written: Bag, expected: Bag | None, start: int) -> None:
        self._source, self._written, self._expected, self._start = source, written, expected, start
        self._checks = {check.name: check for check in result.checks}

    def of_node(self, host: Host, signals: Sequence[Signal]) -> Iterator[str]:
        outputs = [(signal, ours) for signal in signals if signal.is_main and (ours := signal.read(self._written))]
        if outputs:
            yield from (self._planner if signals[0].type == autoware.TRAJECTORY else self._policy)(host, outputs)

    def _policy(self, host: Host, outputs: Outputs) -> Iterator[str]:
        chunks = [(record.time, record.message.decode()) for record in self._written.records([outputs[0][0].topic])]
        instructions = "\n".join(dict.fromkeys(chunk.instruction for _, chunk in chunks))
        yield f"<h3>Instructions</h3><pre>{text(instructions)}</pre>"
        for signal, ours in outputs:
            theirs, tracks, check = self._references(signal)
            yield _figure(signal.name, plots.columns_in_time(signal, ours, theirs, tracks, check, self._start))
            yield from self._errors(signal, ours, theirs, tracks)
        yield from self._seams(outputs)
        yield "<h3>What the model saw</h3>"
        checks = [self._checks[signal.name] for signal, _ in outputs if signal.name in self._checks]
        worst = max((check for check in checks if check.largest), key=lambda check: check.excess, default=None)
        for topic in sorted(name for name, topic in self._written.topics.items() if topic.type == IMAGE):
            yield f"<p>{text(topic)}</p><div>{''.join(self._pictures(topic, worst))}</div>"
        latency = {
            "inference, on this machine": [(time, nanoseconds(chunk.inference_time) / 1e6) for time, chunk in chunks],
            "stamp to chunk, on the bag's clock": [
                (time, (time - nanoseconds(chunk.header.stamp)) / 1e6) for time, chunk in chunks
            ],
        }
        yield _figure("The policy's latency", plots.values_in_time(latency, "ms", self._start))

    def _planner(self, host: Host, outputs: Outputs) -> Iterator[str]:
        ((signal, ours),) = outputs
        theirs, tracks, check = self._references(signal)
        plans = plots.plans_on_map(ours, theirs, tracks, self._borders(host), check, self._start)
        yield _figure("Plans from above", plans)
        yield from self._errors(signal, ours, theirs, tracks)
        latency = {
            label: [(each.time, each.message.decode().data) for each in self._written.records([host.resolve(topic)])]
            for label, topic in (
                ("inference", "~/debug/inference_time_ms"),
                ("whole tick", "~/debug/processing_time_ms"),
            )
        }
        yield _figure("The planner's latency, on this machine", plots.values_in_time(latency, "ms", self._start))

    def _references(self, signal: Signal) -> tuple[list[Rows], list[Track], Check | None]:
        """What our output is drawn beside: the expected one, the recorded motion, and the verdict."""
        check, theirs, recording = self._checks.get(signal.name), [], self._source
        if self._expected and check and check.against == "motion":
            recording = self._expected
        elif self._expected and (topic := compare.expected_topic(signal, self._expected)):
            theirs = signal.read(self._expected, topic)
        tracks = signal.motion(recording) if signal.motion else []
        return theirs, tracks if compare.is_measured(tracks) else [], check

    def _errors(self, signal: Signal, ours: list[Rows], theirs: list[Rows], tracks: list[Track]) -> Iterator[str]:
        pairs = compare.with_outputs(ours, theirs) if theirs or not tracks else compare.with_motion(ours, tracks)
        if (errors := breakdown(signal, pairs)) is None:
            return
        reference = "expected output" if theirs else "recorded motion"
        yield f"<h4>{text(signal.name)}: the error against the {reference}</h4>"
        by_column = zip(errors.columns, errors.units, errors.largest.max(axis=0), errors.rms_by_column, strict=True)
        cells = ([text(name), _size(largest, unit), _size(rms, unit)] for name, unit, largest, rms in by_column)
        yield table(("", "largest", "RMS"), cells, "by-column")
        if errors.largest.any():
            yield image(plots.errors_by_row(errors), "png", f"{signal.name}: the error by row")
            by_row = zip(errors.ahead, errors.largest, strict=True)
            cells = ([f"{ahead:.3f} s", *map(_size, sizes, errors.units)] for ahead, sizes in by_row)
            rows = table(("ahead", *errors.columns), cells, "by-row")
            yield f"<details><summary>The largest error in each row</summary>{rows}</details>"

    def _seams(self, outputs: Outputs) -> Iterator[str]:
        """A panel for each measure and unit, so that metres never share an axis with radians."""
        panels: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(dict)
        cells = []
        for whole, chunks in outputs:
            for unit in dict.fromkeys(whole.units or [whole.unit]):
                signal, ours = only_columns(whole, chunks, unit)
                row = [text(signal.name)]
                for name, measure, per in (("jump", seams, unit), ("kink", kinks, per_second(unit))):
                    sizes = panels[f"{name}, {per}".removesuffix(", ")][signal.name] = measure(signal, ours)
                    row.append(_size(max((size for _, size in sizes), default=None), per))
                cells.append(row)
        yield (
            "<h3>Seams</h3><p>Before the node joins them: how far each chunk starts from the one before (the jump), "
            "and how much its first step of its own differs from that one's (the kink). Under rtc a chunk starts "
            "with copies of the earlier rows, so it has no jump, and its kink lies where the copies end.</p>"
        )
        yield table(("", "largest jump", "largest kink"), cells, "seams")
        yield image(plots.panels_in_time(dict(sorted(panels.items())), self._start), "png", "Seams")

    def _borders(self, host: Host) -> list[np.ndarray]:
        lanelets = read_osm(host.parameters["map_path"]).lanelets if host.parameters["map_path"] else []
        for record in () if lanelets else self._source.records([host.resolve("~/input/vector_map")]):
            with suppress(InputError):  # the node has reported it
                lanelets = read_archive(record.message.decode().data).lanelets
        return [line.points[:, :2] for lanelet in lanelets for line in (lanelet.left, lanelet.right)]

    def _pictures(self, topic: str, worst: Check | None) -> Iterator[str]:
        chosen = set(np.linspace(0, self._written.topics[topic].count - 1, _PICTURES).round().astype(int))
        for index, record in enumerate(self._written.records([topic])):
            frame = record.message.decode()
            time = (nanoseconds(frame.header.stamp) - self._start) / SECOND
            is_worst = worst and time == worst.worst_time
            if index in chosen or is_worst:
                _, jpeg = cv2.imencode(".jpg", to_rgb(frame)[..., ::-1].copy())
                caption = f"{time:.2f} s{', the worst difference' if is_worst else ''}"
                yield f"<figure>{image(jpeg.tobytes(), 'jpeg', topic)}<figcaption>{caption}</figcaption></figure>"


def _check_cells(check: Check) -> list[str]:
    return [
        badge("PASS" if check.passed else "FAIL"),
        *map(text, (check.name, check.against)),
        *(_size(size, check.unit) for size in (check.largest, check.rms, check.tolerance)),
        str(check.compared),
        text(f"{check.problem} {check.worst_place}"),
    ]


def _size(size: float | None, unit: str) -> str:
    return "" if size is None else text(f"{size:.3g} {unit}".strip())


def _figure(title: str, png: bytes) -> str:
    return f"<h3>{text(title)}</h3>{image(png, 'png', title)}"
