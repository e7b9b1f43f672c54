"""The figures of an evaluation's report, each as the bytes of a PNG file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tt_policy_nodes.evaluation.measures import DIFFERENCE, Errors, due_rows
from tt_policy_nodes.evaluation.plan import Plan
from tt_policy_nodes.evaluation.predictions import AGAINST, BLACK, MODEL, OTHER, STILL, TRUTH, Predictions
from tt_policy_nodes.evaluation.tables import LABELS
from tt_policy_nodes.replay.plots import WIDTH, png, styled
from tt_policy_nodes.terminal import one_line

MOST_PANELS = 64

_COLOURS = {
    MODEL: "#0072b2",
    STILL: "#999999",
    BLACK: "#d55e00",
    OTHER: "#009e73",
    AGAINST: "#e69f00",
    DIFFERENCE: "#cc79a7",
}
_RECORDED = "#222222"


@styled
def errors_by_joint(errors: Mapping[str, Errors]) -> bytes:
    keys = errors[MODEL].keys
    joints = [(key, name) for key in keys for name in keys[key].joints][:MOST_PANELS]
    figure = Figure((WIDTH, 1 + len(joints) * (0.1 + 0.07 * len(errors))), layout="constrained")
    axes, height = figure.add_subplot(xlabel="MAE"), 0.8 / len(errors)
    for place, (source, each) in enumerate(errors.items()):
        sizes = [each.keys[key].joints[name].mae for key, name in joints]
        places = np.arange(len(joints)) - 0.4 + (place + 0.5) * height
        axes.barh(places, sizes, height, color=_COLOURS[source], label=LABELS[source])
    axes.set_yticks(range(len(joints)), [_short(name) for _, name in joints])
    axes.invert_yaxis()
    return png(figure)


@styled
def errors_by_row(errors: Mapping[str, Errors]) -> bytes:
    figure, keys = Figure(layout="constrained"), list(errors[MODEL].keys)
    for key, axes in zip(keys, _panels(figure, keys, "frames ahead; a dot is a row"), strict=False):
        for source, each in errors.items():
            points = [(row.frame, row.mae) for row in each.keys[key].rows]
            axes.plot(*np.transpose(points), ".-", color=_COLOURS[source], label=LABELS[source])
        axes.set(ylabel="MAE", ylim=(0, None))
    return png(figure)


@styled
def episode_in_time(plan: Plan, episode: int, predictions: Predictions) -> bytes:
    """A panel for each joint. The rows of a chunk that count are a line, which starts at a dot."""
    figure, truth = Figure(layout="constrained"), predictions[TRUTH]
    due, exists = due_rows(plan, episode)
    # A gap after each chunk, so that the seams show.
    times = np.pad(
        np.where(exists, due / plan.dataset.fps, np.nan)[:, plan.is_played], [(0, 0), (0, 1)], constant_values=np.nan
    )
    names = [name for joints in plan.joints.values() for name in joints]
    for column, axes in enumerate(_panels(figure, names, "seconds")):
        axes.plot(np.arange(len(truth)) / plan.dataset.fps, truth[:, column], color=_RECORDED, label="recorded action")
        for source in (each for each in (STILL, AGAINST, MODEL) if each in predictions):
            values = np.pad(predictions[source][:, plan.is_played, column], [(0, 0), (0, 1)])
            axes.plot(times.ravel(), values.ravel(), color=_COLOURS[source], linewidth=1, label=LABELS[source])
            axes.plot(times[:, 0], values[:, 0], ".", color=_COLOURS[source], markersize=4)
    return png(figure)


def _panels(figure: Figure, titles: Sequence[str], below: str) -> Iterator[Axes]:
    titles = titles[:MOST_PANELS]
    across = min(len(titles), 2)
    down = math.ceil(len(titles) / across)
    figure.set_size_inches(WIDTH, 0.8 + 1.7 * down)
    for place, title in enumerate(titles):
        label = below if place >= len(titles) - across else ""
        yield figure.add_subplot(down, across, place + 1, title=_short(title), xlabel=label)


def _short(name: str) -> str:
    return one_line(name)[:60]
