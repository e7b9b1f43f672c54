import math

import numpy as np
import pytest

from support.bags import write_bag
from support.recorded_drive import START, cruising, messages
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.scoring import score
from tt_policy_nodes.scoring.measures import DISPLACEMENTS

NO_MAP = {"map_path": None}


def diagonal(left=0.0, faster=0.0, since=0.0, yaw=2.5):
    """Far from the origin and along no axis, so that neither float32 nor x for `along` would pass."""

    def motion(seconds):
        along = 5 * seconds + faster * (seconds - since)
        cos, sin = math.cos(yaw), math.sin(yaw)
        return 81234.5 + cos * along - sin * left, 49876.5 + sin * along + cos * left, yaw

    return motion


def test_a_plan_equal_to_the_drive_scores_zero(scored):
    result = scored(diagonal(), settings=NO_MAP)
    assert result and result.plans["8s"] == 4  # those at 3, 4, 5 and 6 s of 14
    assert [result[name] for name in DISPLACEMENTS if "standing" not in name] == pytest.approx(
        [0] * (2 * len(DISPLACEMENTS) // 3), abs=1e-6
    )


def test_a_plan_one_metre_aside_is_off_by_one_all_across(scored):
    result = scored(diagonal(), lambda now: diagonal(left=-1), settings=NO_MAP)
    for horizon in (1, 3, 5, 8):
        values = [result[f"{name}_{horizon}s"] for name in ("ade", "fde", "ade_across", "fde_across", "ade_along")]
        assert values == pytest.approx([1, 1, 1, 1, 0], abs=1e-6)
    assert result["miss_rate_8s"] == 0


def test_a_plan_one_metre_a_second_too_fast_has_the_worked_values(scored):
    result = scored(diagonal(), lambda now: diagonal(faster=1, since=now), settings=NO_MAP)
    names = ("fde_8s", "ade_8s", "ade_along_8s", "fde_across_8s", "fde_8s_p95", "ade_1s", "baseline_fde_8s")
    assert [result[name] for name in names] == pytest.approx([8, 4.05, 4.05, 0, 8, 0.55, 0], abs=1e-6)
    assert (result["miss_rate_1s"], result["miss_rate_3s"]) == (0, 1)


def test_the_first_candidate_is_the_plan_and_the_nearest_is_the_best(scored):
    result = scored(diagonal(), lambda now: [diagonal(left=3), diagonal(left=-0.5), diagonal(left=1)], settings=NO_MAP)
    names = ("ade_3s", "best_ade_3s", "best_fde_8s", "miss_rate_3s", "best_miss_rate_3s")
    assert [result[name] for name in names] == pytest.approx([3, 0.5, 0.5, 1, 0], abs=1e-6)


def test_standing_starts_are_apart_and_the_baseline_keeps_its_velocity(scored):
    def setting_off(seconds):
        return 10 + max(seconds - 4, 0) ** 2 / 2, 0, 0

    result = scored(setting_off)
    assert (result.plans["standing.3s"], result.plans["moving.3s"]) == (2, 7)
    assert result["standing.baseline_fde_3s"] == pytest.approx((2 + 4.5) / 2, abs=1e-2)
    assert result["moving.baseline_fde_3s"] == pytest.approx(4.5) and result["fde_3s"] == pytest.approx(0)


def test_the_warm_up_is_left_out_and_the_worst_plan_is_named(scored):
    def plan(now):
        return cruising(y={0: 9, 1: 9, 2: 9, 5: 0.6}.get(now, 0))

    result = scored(plan=plan)
    worst = result.measures["fde_3s"]
    assert result["fde_3s"] == pytest.approx(0.6 / 9) and result["fde_3s_p95"] == pytest.approx(0.6 * 0.6)
    assert (worst.stamp, worst.time, worst.ahead) == (START + 5 * SECOND, 5, 3)
    assert scored(plan=plan, settings={"warm_up": 0}).measures["fde_3s"].time == 0


def test_a_short_bag_says_so_and_scores_the_shorter_horizons(scored):
    result = scored(seconds=7)
    assert result and result["fde_3s"] == pytest.approx(0) and result["fde_5s"] is None
    assert "The bag is too short: no plan is followed by 5 s of odometry." in result.warnings
    assert scored(seconds=7, settings={"limits": {"fde_5s": 1, "standing.fde_3s": 1}}).failures == ["fde_5s"]


def test_plans_with_other_steps_and_ends_are_read_by_their_times(scored):
    result = scored(plan=lambda now: cruising(y=0.5), ahead=np.arange(0, 6.1, 0.25))
    assert result["ade_5s"] == pytest.approx(0.5) and "The plans end before 8 s." in result.warnings


def test_no_horizon_spans_a_gap_in_the_odometry(tmp_path):
    kept = [row for row in messages() if "kinematic" not in row[0] or not 8 < (row[1] - START) / SECOND < 10]
    result = score(write_bag(tmp_path / "bag", kept))
    assert (result.plans["3s"], result.plans["8s"]) == (5, 0)  # those at 3, 4, 5, 10 and 11 s
