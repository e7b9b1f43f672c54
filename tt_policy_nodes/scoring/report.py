"""Scores as one HTML page that needs no other file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tt_policy_nodes.files import write_text
from tt_policy_nodes.replay.page import badge, image, page, ranking, setup_table, table, text
from tt_policy_nodes.scoring.birds_eye import LEGEND, SIZE
from tt_policy_nodes.scoring.result import Score

_ERRORS = (
    "In metres, as means over plans and their 95th percentiles. Along and across are the parts of the FDE. Missed is "
    "the share with an FDE over 2 m. Best is the nearest candidate, and CV a constant velocity."
)


def write_report(path: Path, scores: Sequence[Score]) -> None:
    index = ranking(scores, {place: f"#score{place}" for place in range(len(scores))}) if len(scores) > 1 else ""
    sections = (part for place, score in enumerate(scores) for part in _section(place, score))
    write_text(path, page(index, *sections, command=scores[0].COMMAND))


def _section(place: int, score: Score) -> Iterator[str]:
    yield f'<h2 id="score{place}">{badge(score.verdict)} {text(score.name)}</h2><p>{text(score.summary)}</p>'
    if score.backend:
        yield setup_table([score])
    yield from (f"<pre>{text(problem)}</pre>" for problem in score.problems)
    if rows := [
        [it.verdict and badge(it.verdict), *map(text, (it.name, it.size, it.bound, it.remark))]
        for it in score.measures.values()
        if it.is_listed
    ]:
        yield table(("", "measure", "value", "limit", "the worst"), rows, "measures")
    if errors := list(score.error_table()):
        yield f"<h3>Against the drive</h3>{table(errors[0], errors[1:], 'errors')}<p>{_ERRORS}</p>"
    if score.contacts:
        rows = [list(map(text, (it.name, it.size, it.remark))) for it in score.contacts]
        yield f"<h3>Contacts</h3>{table(('kind', 'count', 'the first'), rows, 'contacts')}"
    if score.pictures:
        yield f"<h3>The worst moments</h3><p>{LEGEND}</p>"
    for caption, png in score.pictures:
        lines = "<br>".join(map(text, caption.splitlines()))
        picture = image(png, "png", caption)
        yield f'<figure style="width: {SIZE[0]}px">{picture}<figcaption>{lines}</figcaption></figure>'
    if score.warnings:
        lines = text("\n".join(score.warnings))
        yield f"<h3>Warnings</h3><pre>{lines}</pre>"
