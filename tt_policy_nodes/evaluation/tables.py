"""An evaluation in tables, which the terminal and the report both show. The first row of each is its head."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from tt_policy_nodes.evaluation.measures import DIFFERENCE, Error
from tt_policy_nodes.evaluation.predictions import AGAINST, BLACK, MODEL, OTHER, STILL
from tt_policy_nodes.evaluation.result import Evaluation
from tt_policy_nodes.terminal import one_line

Table = list[list[str]]

LABELS = {
    MODEL: "model",
    STILL: "staying still",
    BLACK: "black frames",
    OTHER: "other instruction",
    AGAINST: "second back end",
    DIFFERENCE: "its difference",
}
BESIDE = "MSE and MAE are the model's. The other columns are each one's MAE."

_DOUBTS = {
    STILL: "The model does no better than not moving.",
    BLACK: "The model hardly uses its cameras.",
    OTHER: "The model hardly uses its instruction.",
}
_CLEARLY_WORSE = 1.05  # a baseline's MSE over the model's
_ROWS_ON_TERMINAL = 8
_PROBLEMS_ON_TERMINAL = 10


def extent(result: Evaluation) -> str:
    rows = sum(each.rows for each in result.episodes)
    return (
        f"{len(result.episodes)} episode(s), {rows} rows, {result.duration:.1f} s. Errors are in the dataset's units."
    )


def overall(result: Evaluation) -> Table:
    def remark(source: str) -> str:
        model, own = result.errors[MODEL].mse, result.errors[source]
        if source in _DOUBTS:
            wins = sum(each.errors[MODEL].mse < each.errors[source].mse for each in result.episodes)
            ratio = f"{own.mse / model:.3g} times the model's MSE, and worse" if model else "Worse"
            doubt = "" if own.mse > _CLEARLY_WORSE * model else f" {_DOUBTS[source]}"
            return f"{ratio} in {wins} of {len(result.episodes)} episode(s).{doubt}"
        remarks = {
            MODEL: f"On {result.backend_name}, {result.precision}.",
            AGAINST: f"On {result.against}, with the same noise.",
            DIFFERENCE: f"From the model's actions. The largest is {_number(own.largest)}.",
        }
        return remarks[source]

    rows = [[LABELS[source], _number(it.mse), _number(it.mae), remark(source)] for source, it in result.errors.items()]
    return [["", "MSE", "MAE", ""], *rows]


def by_joint(result: Evaluation) -> Table:
    table = [_head("key, joint", result)]
    for key, own in result.errors[MODEL].keys.items():
        keys = {source: errors.keys[key] for source, errors in result.errors.items()}
        table.append(_row(key, keys))
        table += [_row(f"  {name}", {source: it.joints[name] for source, it in keys.items()}) for name in own.joints]
    return table


def by_row(result: Evaluation) -> Table:
    return [_head("frames ahead", result)] + [
        _row(str(own.frame), {source: errors.rows[place] for source, errors in result.errors.items()})
        for place, own in enumerate(result.errors[MODEL].rows)
    ]


def by_episode(result: Evaluation) -> Table:
    worst_first = sorted(result.episodes, key=lambda each: -each.errors[MODEL].mse)
    return [_head("episode", result), *(_row(str(each.episode), each.errors) for each in worst_first)]


def as_text(result: Evaluation) -> str:
    lines = [f"{result.verdict} {one_line(result.name)}: {extent(result)}"]
    if result.episodes:
        head, *rows = by_row(result)
        some_rows = [head, *rows[: -1 : math.ceil(len(rows) / _ROWS_ON_TERMINAL)], rows[-1]]
        lines += ["", *_aligned(overall(result)), "", *_aligned(by_joint(result)), "", *_aligned(some_rows), BESIDE]
    closing = [f"Note: {note}" for note in result.notes]
    closing += [f"FAIL {problem}" for problem in result.problems[:_PROBLEMS_ON_TERMINAL]]
    if (more := len(result.problems) - _PROBLEMS_ON_TERMINAL) > 0:
        closing.append(f"FAIL and {more} more")
    closing += [f"{'ok  ' if check.passed else 'FAIL'} {check}" for check in result.checks]
    return "\n".join([*lines, *([""] if closing else []), *map(one_line, closing)])


def _head(first: str, result: Evaluation) -> list[str]:
    return [first, "MSE", "MAE", *(LABELS[source] for source in result.errors if source != MODEL)]


def _row(label: str, errors: Mapping[str, Error]) -> list[str]:
    return [label, _number(errors[MODEL].mse), *(_number(error.mae) for error in errors.values())]


def _number(value: float) -> str:
    return f"{value:.4g}"


def _aligned(table: Table) -> Iterator[str]:
    cells = [list(map(one_line, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
