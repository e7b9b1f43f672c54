import pytest

from tt_policy_nodes.control.curve import SECOND
from tt_policy_nodes.control.frames import TransformBuffer
from tt_policy_nodes.control.history import History

AHEAD = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)


def test_frames_that_fell_silent_are_forgotten_and_static_and_live_ones_stay():
    frames = TransformBuffer(lambda: History(SECOND, 0, SECOND))
    frames.add("base", "shoulder", AHEAD, None, 0)
    for number in range(5000):
        now = number * SECOND // 10
        frames.add("shoulder", "tool", AHEAD, now, now)
        frames.add("base", f"object_{number}", AHEAD, now, now)
        assert frames.histories("base", "tool")
    known = [number for number in range(5000) if frames.histories("base", f"object_{number}")]
    assert 600 <= len(known) <= 1300 and known[-1] == 4999
    assert frames.pose("base", "tool", now, SECOND)[:3] == pytest.approx([2, 0, 0])
