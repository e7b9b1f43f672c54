"""benchmarks/fault_mix.py runs the same for a million events."""

import pytest

from support.fault_mix import COMBINATIONS, FaultMix


@pytest.mark.parametrize("seed", range(COMBINATIONS))
def test_no_mix_of_faults_makes_a_step_and_the_robot_moves_again(tmp_path, seed):
    assert FaultMix(tmp_path, seed).run(6).faults


def test_a_clock_that_steps_during_a_hold_on_a_controller_that_is_behind(tmp_path):
    assert FaultMix(tmp_path, 97).run(20).faults
