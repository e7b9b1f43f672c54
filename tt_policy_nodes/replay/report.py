"""One HTML page that needs no other file and runs no script."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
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
from tt_policy_nodes.replay.result import Check, Result
from tt_policy_nodes.replay.signals import Rows, Signal, Track

_PICTURES = 5  # of each camera
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Replay report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h2 { border-top: 1px solid #ccc; padding-top: 1em; overflow-wrap: anywhere; }
img { max-width: 100%; }
table { border-collapse: collapse; }
th, td { text-align: left; padding: .25em 1.2em .25em 0; border-bottom: 1px solid #e4e4e4; vertical-align: top; }
td:not(:last-child) { white-space: nowrap; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f5f5f5; padding: .7em; }
figure { display: inline-block; margin: 0 6px 6px 0; max-width: 170px; vertical-align: top; }
figcaption { font-size: 13px; color: #555; }
.PASS, .FAIL, .DONE { color: white; padding: .1em .5em; border-radius: 4px; font-weight: 600; }
.PASS { background: #1a7f37; } .FAIL { background: #c4002a; } .DONE { background: #57606a; }
</style>
<h1>Replay report</h1>
"""


class Report:
    """Collects a section for each bag. Every text that goes into it passes through `escape`."""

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
        compared = f" Compared with {result.expected}." if result.expected else " Nothing was expected."
        parts = [
            f'<h2 id="bag{len(self._results)}">{_badge(result.verdict)} {escape(result.bag)}</h2>',
            f"<p>{escape(f'{result.duration:.1f} s on {result.backend}.{compared}')}</p>",
            *(f"<pre>{escape(problem)}</pre>" for problem in result.problems),
        ]
        if result.checks:
            heads = ("", "output", "against", "largest difference", "RMS", "tolerance", "messages", "the worst lies at")
            parts.append(_table(heads, map(_check_cells, result.checks)))
        parts.append(figures or "")
        if result.warnings:
            lines = escape("\n".join(result.warnings))
            parts.append(f"<h3>The nodes' warnings</h3><pre>{lines}</pre>")
        self._results.append(result)
        self._sections.append("\n".join(parts))

    def write(self) -> None:
        links = [
            (_badge(each.verdict), f'<a href="#bag{n}">{escape(each.bag)}</a>') for n, each in enumerate(self._results)
        ]
        write_text(
            self._path, "\n".join([_HEAD, _table(("", "bag"), links) if len(links) > 1 else "", *self._sections])
        )


class _Figures:
    def __init__(self, result: Result, source: Bag, written: Bag, expected: Bag | None, start: int) -> None:
        self._source, self._written, self._expected, self._start = source, written, expected, start
        self._checks = {check.name: check for check in result.checks}

    def of_node(self, host: Host, signals: Sequence[Signal]) -> Iterator[str]:
        outputs = [(signal, ours) for signal in signals if signal.is_main and (ours := signal.read(self._written))]
        if outputs:
            yield from (self._planner if signals[0].type == autoware.TRAJECTORY else self._policy)(host, outputs)

    def _policy(self, host: Host, outputs: Sequence[tuple[Signal, list[Rows]]]) -> Iterator[str]:
        chunks = [(record.time, record.message.decode()) for record in self._written.records([outputs[0][0].topic])]
        instructions = "\n".join(dict.fromkeys(chunk.instruction for _, chunk in chunks))
        yield f"<h3>Instructions</h3><pre>{escape(instructions)}</pre>"
        for signal, ours in outputs:
            yield _figure(signal.name, plots.columns_in_time(signal, ours, *self._references(signal), self._start))
        seams = {f"{signal.name} ({signal.unit})": compare.seams(signal, ours) for signal, ours in outputs}
        title = "Seams: how far each chunk starts from the one before, before they are joined"
        yield _figure(title, plots.values_in_time(seams, "each group's units", self._start))
        yield "<h3>What the model saw</h3>"
        worst = max((self._checks[s.name] for s, _ in outputs if s.name in self._checks), key=_excess, default=None)
        for topic in sorted(name for name, topic in self._written.topics.items() if topic.type == IMAGE):
            yield f"<p>{escape(topic)}</p><div>{''.join(self._pictures(topic, worst))}</div>"
        latency = {
            "inference, on this machine": [(time, nanoseconds(chunk.inference_time) / 1e6) for time, chunk in chunks],
            "observation to chunk, on the bag's clock": [
                (time, (time - nanoseconds(chunk.header.stamp)) / 1e6) for time, chunk in chunks
            ],
        }
        yield _figure("The policy's latency", plots.values_in_time(latency, "ms", self._start))

    def _planner(self, host: Host, outputs: Sequence[tuple[Signal, list[Rows]]]) -> Iterator[str]:
        ((signal, ours),) = outputs
        theirs, tracks, check = self._references(signal)
        plans = plots.plans_on_map(ours, theirs, tracks, self._borders(host), check, self._start)
        yield _figure("Plans from above", plans)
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
        topic = self._expected and compare.expected_topic(signal, self._expected)
        theirs = signal.read(self._expected, topic) if self._expected and topic else []
        return theirs, signal.motion(self._source) if signal.motion else [], self._checks.get(signal.name)

    def _borders(self, host: Host) -> list[np.ndarray]:
        lanelets = read_osm(host.parameters["map_path"]).lanelets if host.parameters["map_path"] else []
        for record in () if lanelets else self._source.records([host.resolve("~/input/vector_map")]):
            with suppress(InputError):  # the node has reported it
                lanelets = read_archive(record.message.decode().data).lanelets
        return [line.points[:, :2] for lanelet in lanelets for line in (lanelet.left, lanelet.right)]

    def _pictures(self, topic: str, worst: Check | None) -> Iterator[str]:
        chosen = set(np.linspace(0, self._written.topics[topic].count - 1, _PICTURES).round().astype(int))
        for index, record in enumerate(self._written.records([topic])):
            image = record.message.decode()
            time = (nanoseconds(image.header.stamp) - self._start) / SECOND
            is_worst = worst and worst.largest and time == worst.worst_time
            if index in chosen or is_worst:
                _, jpeg = cv2.imencode(".jpg", to_rgb(image)[..., ::-1].copy())
                caption = f"{time:.2f} s{', the worst difference' if is_worst else ''}"
                yield f"<figure>{_image(jpeg.tobytes(), 'jpeg', topic)}<figcaption>{caption}</figcaption></figure>"


def _excess(check: Check) -> float:
    return (check.largest or 0.0) / (check.tolerance or 1e-12)


def _check_cells(check: Check) -> list[str]:
    sizes = ["" if size is None else f"{size:.3g} {check.unit}" for size in (check.largest, check.rms)]
    texts = (
        check.name,
        check.against,
        *sizes,
        f"{check.tolerance:g}",
        str(check.compared),
        f"{check.problem} {check.worst_place}",
    )
    return [_badge("PASS" if check.passed else "FAIL"), *map(escape, texts)]


def _badge(verdict: str) -> str:
    return f'<span class="{verdict}">{verdict}</span>'


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>{body}</table>"


def _figure(title: str, png: bytes) -> str:
    return f"<h3>{escape(title)}</h3>{_image(png, 'png', title)}"


def _image(data: bytes, kind: str, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'
