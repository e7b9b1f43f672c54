import numpy as np
import pytest

from support.policy import key
from tt_policy_nodes.control.ranges import check_range
from tt_policy_nodes.control.robot import State
from tt_policy_nodes.policy.embodiment import StateKey


@pytest.mark.parametrize(
    ("units", "trained", "position", "level", "words"),
    [
        ({}, (-2, 2), 1.0, "ok", "within"),
        ({}, (-2, 2), 2.1, "ok", "within"),
        ({}, (-2, 2), 2.5, "warning", "elbow is 2.5, outside the training range of -2 to 2"),
        ({}, (-2, 2), 90.0, "error", "far outside"),
        ({}, (0, 0), 0.01, "warning", "outside"),
        ({}, (-100, 100), 1.0, "error", "this looks like radians, the checkpoint expects degrees"),
        ({}, (30, 100), 1.0, "error", "this looks like radians, the checkpoint expects degrees"),
        ({}, (-100, 100), 45.0, "ok", "within"),
        ({"scale": 1}, (0, 100), 1.0, "ok", "within"),
        ({"unit": "degrees"}, (-100, 100), 1.0, "ok", "within"),
        ({"unit": "degrees"}, (-2, 2), 1.0, "error", "this looks like degrees, the checkpoint expects radians"),
    ],
)
def test_state_is_judged_against_the_training_range(units, trained, position, level, words):
    state = State(topic="/joint_states", joints=["elbow"], **units)

    finding = check_range("arm", state, key(1, *trained), state.to_dataset(np.array([[position]])))

    assert finding.level == level
    assert words in finding.text


def test_a_key_without_a_recorded_range_is_not_judged():
    trained = StateKey(1, np.zeros(1), np.ones(1), has_range=False)

    assert check_range("rest", State(topic="/joint_states", joints=["rail"]), trained, np.array([[9.0]])).level == "ok"
