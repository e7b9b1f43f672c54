from types import SimpleNamespace

import pytest

from tt_policy_nodes.ros.client_watch import ClientWatch

SENDER, OTHER, PATIENCE = b"sender", b"other", 10


@pytest.mark.parametrize(
    ("sender", "silent_before", "spells", "verdict"),
    [
        (SENDER, 0, [({SENDER, OTHER}, True, 30), ({SENDER}, True, 30)], ""),
        (SENDER, 0, [({SENDER, OTHER}, True, 1), ({OTHER}, True, 1)], "lost"),
        (SENDER, 0, [({OTHER}, True, 9), ({SENDER, OTHER}, True, 30)], ""),  # discovered late
        (SENDER, 0, [({OTHER}, True, 10)], "lost"),
        (SENDER, 0, [({SENDER}, False, 9), ({SENDER}, True, 1), ({SENDER}, False, 9)], ""),
        (SENDER, 0, [({SENDER}, False, 10)], "lost"),
        (SENDER, 0, [({SENDER, OTHER}, False, 10)], "doubt"),
        (SENDER, 0, [({SENDER, OTHER}, False, 30), ({SENDER}, True, 1)], ""),
        (SENDER, 50, [({SENDER, OTHER}, False, 30)], ""),  # the last client was killed, and is still listed
        (SENDER, 50, [({SENDER, OTHER}, False, 30), ({SENDER}, True, 1), ({SENDER, OTHER}, False, 10)], "doubt"),
        (None, 0, [({SENDER, OTHER}, True, 5), ({OTHER}, True, 30)], ""),
        (None, 0, [({SENDER}, True, 5), (set(), True, 1)], "lost"),
    ],
)
def test_a_client_is_lost_only_if_it_is_the_one_that_left_or_fell_silent(sender, silent_before, spells, verdict):
    """Each spell has the listeners, whether all answer, and its number of looks."""
    probe = SimpleNamespace(silence=silent_before)
    watch = ClientWatch(probe, sender, PATIENCE)
    for listeners, all_answer, looks in spells:
        probe.listeners = listeners.copy
        for _ in range(looks):
            probe.silence = 0 if all_answer else probe.silence + 1
            watch.look()
    assert ("lost" if watch.loss else "doubt" if watch.doubt else "") == verdict
