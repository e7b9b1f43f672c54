import math

import numpy as np
import pytest

from tt_policy_nodes.control.curve import SECOND
from tt_policy_nodes.control.steadiness import Steadiness

NOISE = np.random.default_rng(0).normal(0, 1e-4, 50)
SECONDS = np.arange(50) / 50


def after(values, is_firm=True):
    steadiness = Steadiness(["a"] * is_firm)
    for index, value in enumerate(values):
        steadiness.add("a", float(value), index * SECOND // 50, index * SECOND // 50)
    return steadiness


@pytest.mark.parametrize(
    ("values", "is_firm"),
    [(30 * SECONDS**2, True), (0.5 + 0.05 * (np.arange(50) % 2), True), (SECONDS // 0.2 % 2, False)],
    ids=["a fast wheel", "a shaking joint", "a gripper that is open or closed"],
)
def test_real_motion_is_steady(values, is_firm):
    assert after(values, is_firm).problem(SECOND) is None


@pytest.mark.parametrize("is_firm", [True, False])
@pytest.mark.parametrize("zeros", [1, 4], ids=["seldom", "mostly"])
def test_zeros_between_the_true_values_are_a_second_publisher(is_firm, zeros):
    values = np.where(np.arange(50) % 5 < zeros, 0.0, 0.08 + NOISE)

    assert "second publisher" in after(values, is_firm).problem(SECOND)


def test_a_jump_by_a_turn_is_a_wrap_unless_it_is_a_grippers_count():
    assert after([3.1, 3.2 - math.tau]).wrapping == {"a"}
    assert not after([0, 6.2], is_firm=False).wrapping
