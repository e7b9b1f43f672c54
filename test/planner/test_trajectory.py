"""Post-processing. Expected values are worked out by hand."""

import numpy as np
import pytest

from support.autoware import ahead, at
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner.geometry import Pose
from tt_policy_nodes.planner.trajectory import TurnSignal, ego_trajectory

FRAME = Pose.of(at(80_000, 50_000))


def trajectory(speeds, window=1, **settings):
    return ego_trajectory(ahead(speeds), FRAME, window, **settings)


def test_speeds_are_means_of_the_points_ahead_and_the_last_mean_repeats():
    result = trajectory(np.arange(80), window=8)
    assert result.speeds == pytest.approx([index + 3.5 for index in range(73)] + [75.5] * 7)
    assert result.accelerations == pytest.approx([10] * 72 + [0] * 8)


def test_a_speed_is_a_distance_even_backwards():
    assert trajectory(-2).speeds == pytest.approx([2] * 80)


def test_the_vehicle_stays_where_its_speed_falls_through_the_threshold():
    result = trajectory([0.1, 2, 1, 0.2] + [3] * 76, stop_below=0.3)
    assert result.speeds == pytest.approx([0.1, 2, 1] + [0] * 77)
    assert result.poses[2:, 0] - 80_000 == pytest.approx([0.31] * 78)
    assert result.accelerations[:4] == pytest.approx([19, -10, -10, 0])


def test_a_window_as_long_as_the_plan_is_refused():
    with pytest.raises(ConfigError, match="from 1 to 79"):
        trajectory(1, window=80)


@pytest.mark.parametrize(("standing", "expected"), [(0, None), (9, None), (10, 5), (75, 5)])
def test_a_stop_counts_only_if_it_lasts(standing, expected):
    assert trajectory([1] * 5 + [0] * standing + [1] * (75 - standing)).stop(0.1, 1.0) == expected


def test_a_slowdown_is_the_first_run_of_braking():
    assert trajectory([5, 5, 4, 3, 3, 1] + [1] * 74).slowdown(-0.3) == (1, 3)
    assert trajectory(np.arange(80, 0, -1)).slowdown(-0.3) == (0, 79)
    assert trajectory(5).slowdown(-0.3) is None


def test_keeping_the_indicators_is_no_decision_and_a_hold_includes_its_last_instant():
    signal = TurnSignal()
    steps = [(0, 4), (1, 2), (10**9 + 1, 1), (10**9 + 2, 1)]
    commands = [signal.command(np.eye(5)[choice] * 2, stamp, 3, -1.25, 1.0) for stamp, choice in steps]
    assert commands == [3, 2, 2, 1]


def test_poses_have_the_same_bits_wherever_their_arrays_land_in_memory():
    random, frame = np.random.default_rng(0), Pose.of([1, 2, 3, 0, 0, 0.6, 0.8])
    prediction, results, heap = random.normal(size=(200, 4)).astype(np.float32), set(), []
    for size in random.integers(130, 1000, 500):
        heap.append(np.empty(size))
        results.add(frame.map_poses(prediction).tobytes())
    assert len(results) == 1
