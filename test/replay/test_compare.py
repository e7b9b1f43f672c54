import math
from dataclasses import replace

import numpy as np
import pytest

from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.replay.breakdown import breakdown
from tt_policy_nodes.replay.compare import against_motion, against_outputs, with_outputs
from tt_policy_nodes.replay.seams import kinks, seams
from tt_policy_nodes.replay.signals import Rows, Signal, Track

SIGNAL = Signal("arm", "arm", 0.0, "rad", ("a", "b"), "each", "/chunks", "", rows=None)
LIMITS = (0.5, 0, math.inf)  # tolerance, start, horizon


def rows(seconds, *values):
    return Rows(round(seconds * SECOND), np.arange(len(values)) / 10, np.array(values, float))


def test_the_worst_difference_is_placed():
    ours = [rows(0, [0, 0], [0, 0]), rows(1, [0, 0], [0, 0])]
    check = against_outputs(SIGNAL, ours, [ours[0], rows(1, [0, 0], [3, -4])], *LIMITS)
    assert (check.largest, check.worst_time, check.worst_ahead, check.worst_column) == (4, 1, 0.1, "b")
    assert check.rms == pytest.approx(math.sqrt(25 / 8))
    assert not check.passed


@pytest.mark.parametrize(
    ("metric", "ours", "theirs", "size"),
    [
        ("distance", [1, 1], [4, 5], 5),
        ("angle", [0, 0, 0, 1], [0, 0, -math.sin(0.15), -math.cos(0.15)], 0.3),
        ("angle", [0, 0, 0, 1], [0, 0, 0, 1.5], 0.5),
        ("each", [0, 0], [0, math.nan], math.inf),
    ],
)
def test_each_kind_of_output_has_its_own_measure(metric, ours, theirs, size):
    check = against_outputs(
        replace(SIGNAL, metric=metric, columns=tuple("abcd")[: len(ours)]), [rows(0, ours)], [rows(0, theirs)], *LIMITS
    )
    assert check.largest == pytest.approx(size)


def test_outputs_of_another_phase_are_compared_at_the_same_instants():
    def ramp(start):
        return rows(start, *([start + step / 10] * 2 for step in range(4)))

    check = against_outputs(SIGNAL, [ramp(0), ramp(1)], [ramp(0.04), ramp(1.04)], *LIMITS)
    assert check.passed
    assert check.largest == pytest.approx(0, abs=1e-9)


def test_missing_unexpected_and_shorter_outputs_fail():
    three = [rows(time, [0, 0], [0, 0]) for time in range(3)]
    assert (
        "1 of 3 expected outputs are missing, the first at 2.00 s"
        in against_outputs(SIGNAL, three[:2], three, *LIMITS).problem
    )
    assert "1 of 3 outputs were not expected" in against_outputs(SIGNAL, three, three[1:], *LIMITS).problem
    assert "differ in length" in against_outputs(SIGNAL, three[:1], [rows(0, [0, 0])], *LIMITS).problem
    assert not against_outputs(SIGNAL, [], [], *LIMITS).passed


def test_motion_counts_only_where_it_was_measured():
    track = Track(np.array([0, SECOND // 5, 2 * SECOND]), np.array([0.0, 2.0, 2.0]))
    check = against_motion(SIGNAL, [rows(0, [0, 0], [1.25, 1], [2, 2], [9, 9]), rows(5, [9, 9])], [track] * 2, *LIMITS)
    assert (check.largest, check.compared, check.passed) == (0.25, 1, True)
    assert "Nothing to compare" in against_motion(SIGNAL, [rows(5, [9, 9])], [track] * 2, *LIMITS).problem


def test_a_seam_is_the_jump_from_the_last_prediction():
    chunks = [rows(0, [0, 0], [1, 1], [2, 2]), rows(0.1, [1.5, 1], [7, 7]), rows(9, [0, 0], [0, 0])]
    assert seams(SIGNAL, chunks) == [(SECOND // 10, 0.5), (9 * SECOND, 7)]


@pytest.mark.parametrize("late", [0, 0.03], ids=["on a row", "between rows"])
def test_a_kink_lies_where_the_copied_rows_end(late):
    chunks = [rows(0, *([step, 0] for step in range(6))), rows(0.2 + late, [2, 0], [3, 0], [4.5, 0], [6, 0])]
    ((time, size),) = kinks(SIGNAL, chunks)
    assert (time / SECOND, size) == pytest.approx((0.3 + late, 5))


def test_without_copied_rows_a_kink_is_the_change_of_slope_and_not_the_jump():
    chunks = [rows(0, [0, 0], [1, 0], [2, 0]), rows(0.1, [7, 1], [8, 1.2], [9, 9])]
    assert kinks(SIGNAL, chunks) == [(SECOND // 10, pytest.approx(2))]


def test_the_error_is_broken_down_by_column_and_by_row():
    ours = [rows(0, [0, 0], [0, 0]), rows(1, [0, 0], [0, 0])]
    errors = breakdown(SIGNAL, with_outputs(ours, [rows(0, [1, 0], [3, 0]), rows(1, [0, 0], [4, 2])]))
    assert (errors.ahead.tolist(), errors.largest.tolist()) == ([0, 0.1], [[1, 0], [4, 2]])
    assert errors.rms_by_column == pytest.approx([math.sqrt(26 / 4), 1])
    assert errors.rms_by_row[:, 0] == pytest.approx([math.sqrt(1 / 2), math.sqrt(25 / 2)])
