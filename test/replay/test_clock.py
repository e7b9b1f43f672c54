"""The clock of a bag that has no /clock."""

import pytest

from support.bags import write_bag
from support.policy import joint_state, picture
from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import IMAGE
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.replay.playback import Unheard, play

RECORDED, TENTH = 1_700_000_000, SECOND // 10


def played(tmp_path, camera, joints, start=0):
    """The clock in seconds at each frame, and the note. The two functions give a stamp for seconds into the bag."""
    messages = []
    for index in range(20):
        time, stamps = (
            RECORDED * SECOND + index * TENTH,
            [round(it(index / 10) * 100) * TENTH // 10 for it in (camera, joints)],
        )
        messages += [("/joints", time, joint_state(stamps[1], {})), ("/front", time, picture(stamps[0]))]
        messages.append(("/unused", time, picture(7 * SECOND)))
    world, seen = Unheard(0), []
    host = LockstepHost(world, "node", Parameters((), {}))
    host.subscribe("/front", IMAGE, Qos(), lambda _: seen.append(world.time / SECOND))
    host.subscribe("/joints", "sensor_msgs/msg/JointState", Qos(), lambda _: None)
    with Bag(write_bag(tmp_path / "bag", messages)) as bag:
        return seen, play(bag, world, bag.start + start * SECOND)


def counting(first, count=20, step=0.1):
    return pytest.approx([first + index * step for index in range(count)], abs=1e-4)


@pytest.mark.parametrize("first", [100, RECORDED - 2, RECORDED + 2, RECORDED + 86400])
def test_stamps_that_agree_are_the_clock_before_or_after_the_recorders(tmp_path, first):
    seen, note = played(tmp_path, lambda t: first + t - 0.1, lambda t: first + t)
    assert seen == counting(first) and "they are the clock" in note


@pytest.mark.parametrize("pace", [0.3, 2])
def test_it_follows_a_simulators_own_pace_from_any_start(tmp_path, pace):
    seen, _ = played(tmp_path, lambda t: 100 + pace * t, lambda t: 100 + pace * t, start=1)
    assert seen == counting(100 + pace, 10, pace / 10)


@pytest.mark.parametrize("stamp", [lambda t: RECORDED + t - 0.3, lambda t: 0], ids=["a little late", "none"])
def test_ordinary_stamps_leave_the_time_of_recording_as_the_clock(tmp_path, stamp):
    assert played(tmp_path, stamp, stamp) == (counting(RECORDED), None)


def test_stamps_of_two_clocks_are_named(tmp_path):
    seen, note = played(tmp_path, lambda t: 100 + t, lambda t: RECORDED + t)
    assert seen == counting(RECORDED)
    assert "different clocks" in note and "/front 1699999900.00 s before" in note and "/joints 0.00 s" in note


def test_one_wild_stamp_does_not_move_the_clock(tmp_path):
    seen, _ = played(tmp_path, lambda t: 5000 if t == 1 else 100 + t, lambda t: 100 + t)
    assert seen == counting(100)


def test_it_goes_back_with_a_simulator_that_is_reset(tmp_path):
    def stamp(t):
        return 100 + t if t < 1 else 4 + t

    assert played(tmp_path, stamp, stamp)[0][12:] == counting(5.2, 8)
