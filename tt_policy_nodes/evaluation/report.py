"""An evaluation as one HTML page that needs no other file."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from tt_policy_nodes.evaluation import plots, tables
from tt_policy_nodes.evaluation.plan import Plan
from tt_policy_nodes.evaluation.predictions import MODEL, Predictions
from tt_policy_nodes.evaluation.result import Evaluation
from tt_policy_nodes.files import write_text
from tt_policy_nodes.replay.page import badge, image, page, setup_table, table, text


def write_report(path: Path, result: Evaluation, plan: Plan, predictions: Callable[[int], Predictions]) -> None:
    parts = [f"<h2>{badge(result.verdict)} {text(result.name)}</h2><p>{text(tables.extent(result))}</p>"]
    parts += [f"<pre>{text(problem)}</pre>" for problem in result.problems]
    if result.episodes:
        parts += [*_errors(result), *_episodes(result, plan, predictions), *_inputs(result, plan)]
    write_text(path, page(*parts, command=result.COMMAND))


def _errors(result: Evaluation) -> Iterator[str]:
    yield _table(tables.overall(result), "overall")
    if result.checks:
        yield table((), ([badge("PASS" if it.passed else "FAIL"), text(str(it))] for it in result.checks), "limits")
    yield from (f"<p>Note: {text(note)}</p>" for note in result.notes)
    yield "<h2>By key and joint</h2>"
    yield image(plots.errors_by_joint(result.errors), "png", "The MAE of each joint, beside the baselines'")
    yield f"<p>{text(tables.BESIDE)}</p>{_table(tables.by_joint(result), 'joints')}"
    yield "<h2>By row of the chunk</h2>"
    yield image(plots.errors_by_row(result.errors), "png", "The MAE of each key against the row of the chunk")
    yield f"<details><summary>All keys together</summary>{_table(tables.by_row(result), 'rows')}</details>"


def _episodes(result: Evaluation, plan: Plan, predictions: Callable[[int], Predictions]) -> Iterator[str]:
    yield "<h2>Episodes</h2>"
    yield f"<details><summary>All, the worst first</summary>{_table(tables.by_episode(result), 'episodes')}</details>"
    ranked = sorted(result.episodes, key=lambda each: each.errors[MODEL].mse)
    middle = {"A middling one": ranked[(len(ranked) - 1) // 2]} if len(ranked) > 1 else {}
    for rank, each in ({"The worst" if middle else "The only one": ranked[-1]} | middle).items():
        title = f"{rank}: episode {each.episode}, with an MSE of {each.errors[MODEL].mse:.4g}"
        plot = plots.episode_in_time(plan, each.episode, predictions(each.episode))
        yield f"<h3>{title}</h3>{image(plot, 'png', title)}"


def _inputs(result: Evaluation, plan: Plan) -> Iterator[str]:
    """With a frame for each camera, since two that are swapped show in no number."""
    yield f"<h2>What ran</h2>{setup_table([result])}"
    for key, camera in plan.keys.cameras.items():
        content = io.BytesIO()
        Image.fromarray(plan.dataset.frame(result.episodes[0].episode, camera)).save(content, "JPEG", quality=85)
        yield f"<figure>{image(content.getvalue(), 'jpeg', camera)}<figcaption>{text(key)}</figcaption></figure>"


def _table(rows: tables.Table, kind: str) -> str:
    return table(rows[0], ([text(cell).replace("  ", "&emsp;") for cell in row] for row in rows[1:]), kind)
