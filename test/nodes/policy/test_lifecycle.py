"""A forward controller reports no command, so its lifecycle is all that shows whether ours are applied."""

import numpy as np
import pytest

from support.closed_loop import EVENTS, SPEED, Loop
from support.controller import activity
from support.policy import STREAM

ACTIVITY = "/controller_manager/activity"


def ramp(seconds, call):
    return {"arm": np.outer(seconds, [0.8, 0.0])}


def assert_resumes_without_a_step(loop):
    assert loop.until(lambda: loop.state == "running" and loop.is_moving, 2), loop.status.message
    assert loop.run(0.3).speeds().max() <= SPEED * 1.01


@pytest.mark.parametrize(("seconds", "lag"), [(0.06, 0.0), (0.4, 0.1)])
def test_a_controller_that_is_soon_activated_again_makes_no_step(tmp_path, seconds, lag):
    loop = Loop(tmp_path, "stream", ramp)
    loop.lag, loop.delay, loop.return_delay = lag, 0.03, 0.01
    loop.run(1.5).switch(False)
    loop.run(seconds).switch(True)

    assert_resumes_without_a_step(loop.run(0.1))
    assert "The controller /arm_controller is inactive." in loop.said


def test_the_managers_latched_state_tells_of_a_controller_that_was_never_active(tmp_path):
    loop = Loop(tmp_path, "stream", ramp)
    loop.controller.switch(False)
    loop.world.send(ACTIVITY, activity(arm_controller=False, other_controller=True))
    assert not loop.run(0.5).sent and "is inactive" in loop.status.message

    loop.switch(True)
    loop.world.send(ACTIVITY, activity(arm_controller=True, other_controller=True))
    assert_resumes_without_a_step(loop)
    loop.world.send(ACTIVITY, activity(arm_controller=True, other_controller=False))
    assert loop.run(0.1).state == "running"


def test_a_controller_that_is_loaded_anew_need_not_be_heard_to_become_active(tmp_path):
    loop = Loop(tmp_path, "stream", ramp).run(1)
    loop.switch(False)
    del loop.run(0.2).world.offered[EVENTS]
    loop.run(0.1).controller.switch(True)

    assert_resumes_without_a_step(loop)


def test_a_controller_that_announces_nothing_steps_by_the_following_error_and_the_lag_at_most(tmp_path):
    loop = Loop(tmp_path, "stream", ramp).run(2)
    loop.controller.switch(False)
    assert loop.until(lambda: loop.state == "holding", 1)

    lead = max(message.data[0] for message in loop.world.messages(STREAM)) - loop.commands[-1][0]
    assert lead <= 0.2 + 0.8 * (0.3 + 0.02 + 0.01)  # the lag, a period of the joints and a tick
