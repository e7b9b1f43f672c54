"""The report's figures, each as the bytes of a PNG file."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.replay.breakdown import Breakdown
from tt_policy_nodes.replay.result import Check
from tt_policy_nodes.replay.signals import Rows, Signal, Track
from tt_policy_nodes.terminal import one_line

_OURS, _EXPECTED, _RECORDED, _WORST, _MAP = "#0072b2", "#e69f00", "#222222", "#d0002a", "#c4c4c4"
WIDTH = 11  # inches
_MOST_PLANS = 60

Series = Mapping[str, Sequence[tuple[int, float]]]  # times and values, by a label

# Names come from users' files, and a dollar sign in one is no formula.
styled = rc_context({"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False})


@styled
def columns_in_time(
    signal: Signal,
    ours: Sequence[Rows],
    theirs: Sequence[Rows],
    tracks: Sequence[Track],
    check: Check | None,
    start: int,
) -> bytes:
    """A panel for each column. Every chunk is a line that starts at a dot, so that the seams show."""
    across = min(len(signal.columns), 2)
    down = math.ceil(len(signal.columns) / across)
    figure = Figure((WIDTH, 0.6 + 1.7 * down), layout="constrained")
    for column, name in enumerate(signal.columns):
        axes = figure.add_subplot(down, across, column + 1, title=one_line(name), ylabel=signal.unit_of(column))
        for messages, colour, label in ((theirs, _EXPECTED, "expected"), (ours, _OURS, "predicted")):
            lines = [
                np.column_stack([(rows.stamp - start) / SECOND + rows.times, rows.values[:, column]])
                for rows in messages
                if len(rows.times)
            ]
            if lines:
                axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.9, alpha=0.8, label=label))
                axes.plot(*np.array([line[0] for line in lines]).T, ".", color=colour, markersize=3)
        axes.autoscale_view()
        if tracks:
            times = (tracks[column].times - start) / SECOND
            shown = (times >= axes.get_xlim()[0]) & (times <= axes.get_xlim()[1])
            axes.plot(times[shown], tracks[column].values[shown], color=_RECORDED, linewidth=1.4, label="recorded")
        if check and check.largest and check.worst_column in (name, ""):
            axes.axvline((check.worst_time or 0) + (check.worst_ahead or 0), color=_WORST, label="worst difference")
        if column >= len(signal.columns) - across:
            axes.set_xlabel("seconds")
    return png(figure)


@styled
def plans_on_map(
    ours: Sequence[Rows],
    theirs: Sequence[Rows],
    tracks: Sequence[Track],
    borders: Sequence[np.ndarray],
    check: Check | None,
    start: int,
) -> bytes:
    figure = Figure((WIDTH, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="x in the map, m", ylabel="y, m")
    for plans, colour, label in ((theirs, _EXPECTED, "expected"), (ours, _OURS, "planned")):
        if plans:
            shown = [rows.values[:, :2] for rows in plans[:: math.ceil(len(plans) / _MOST_PLANS)]]
            axes.add_collection(LineCollection(shown, colors=colour, linewidths=0.9, alpha=0.6, label=label))
    if tracks:
        axes.plot(
            tracks[0].values,
            np.interp(tracks[0].times, tracks[1].times, tracks[1].values),
            color=_RECORDED,
            linewidth=2,
            label="driven",
        )
    if check and check.largest:
        worst = min(ours, key=lambda rows: abs((rows.stamp - start) / SECOND - (check.worst_time or 0)))
        axes.plot(*worst.values[:, :2].T, color=_WORST, linewidth=1)
        place = worst.values[np.abs(worst.times - (check.worst_ahead or 0)).argmin(), :2]
        axes.plot(*place, "o", color=_WORST, label="worst difference")
    axes.update_datalim(axes.dataLim.padded(10).get_points())
    axes.add_collection(LineCollection(borders, colors=_MAP, linewidths=0.8, zorder=0), autolim=False)
    axes.set_aspect("equal", adjustable="datalim")
    axes.ticklabel_format(useOffset=False)
    axes.autoscale_view()
    return png(figure)


def values_in_time(series: Series, unit: str, start: int) -> bytes:
    return panels_in_time({unit: series}, start)


@styled
def panels_in_time(panels: Mapping[str, Series], start: int) -> bytes:
    """A panel for each label of the vertical axis. A series keeps its colour in all."""
    figure = Figure((WIDTH, 0.6 + 1.7 * len(panels)), layout="constrained")
    labels = list(dict.fromkeys(label for series in panels.values() for label in series))
    for axes, unit in zip(figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], panels, strict=True):
        for label, points in panels[unit].items():
            times, values = [(time - start) / SECOND for time, _ in points], [value for _, value in points]
            axes.plot(times, values, ".-", color=f"C{labels.index(label)}", label=one_line(label), clip_on=False)
        axes.set(ylabel=unit, ylim=(0, None))
    axes.set_xlabel("seconds")
    return png(figure)


@styled
def errors_by_row(errors: Breakdown) -> bytes:
    """A line for each column, and a pair of panels for each unit."""
    units = list(dict.fromkeys(errors.units))
    figure = Figure((WIDTH, 0.8 + 1.8 * len(units)), layout="constrained")
    for pair, unit in zip(figure.subplots(len(units), 2, squeeze=False), units, strict=True):
        for axes, title, sizes in zip(pair, ("largest", "RMS"), (errors.largest, errors.rms_by_row), strict=True):
            for column, name in enumerate(errors.columns):
                if errors.units[column] == unit:
                    axes.plot(errors.ahead, sizes[:, column], ".-", color=f"C{column}", label=one_line(name))
            axes.set(title=title, xlabel="seconds ahead; a dot is a row", ylabel=unit, ylim=(0, None))
    return png(figure)


def png(figure: Figure) -> bytes:
    legend = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if legend:
        figure.legend(legend.values(), legend, loc="outside upper right", ncols=min(len(legend), 5), frameon=False)
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=130)
    return data.getvalue()
