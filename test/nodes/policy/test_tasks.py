"""Tasks in memory, in a closed loop. test/ros/test_tasks.py and test/colcon/ have their clients."""

import math

import numpy as np
import pytest

from support.closed_loop import SPEED, Loop
from support.policy import CHUNKS, Rig, embodiment, key, robot_with, wave
from support.takeover import drive, press
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.nodes.policy.sources import BrokenFrameError, Frame
from tt_policy_nodes.nodes.tasks import Reason, TaskGoal

HOME = {"start_poses": {"home": {"joints": {"shoulder": 0.9, "elbow": -0.45}}}}


def idle(folder, route="stream", **more):
    return Loop(folder, route, **{"autostart": False, "instruction": "", "period": 0.01, **more}).run(0.2)


def start(loop, instruction="wave", **fields):
    return loop.world.host.start_task(TaskGoal(instruction, **fields))


def assert_stays_still(loop):
    loop.run(0.2)
    place = loop.commands[-1]
    assert loop.run(0.4).commands[-1] == place and not loop.node.enabled


def report(loop, value):
    loop.world.deliver("/groot_policy/success", "std_msgs/msg/Bool", bytes([0, 1, 0, 0, value]))


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda loop, task: loop.world.host.end_task(task, Reason.CANCELLED, ""), "cancelled"),
        (lambda loop, task: loop.world.call("/groot_policy/report_success", True), "success"),
        (lambda loop, task: loop.world.call("/groot_policy/report_success", False), "failure"),
        (lambda loop, task: report(loop, True), "success"),
        (lambda loop, task: loop.enable(False), "disabled"),
        (lambda loop, task: loop.world.host.set_active(False), "disabled"),
        (lambda loop, task: loop.node.close(), "disabled"),
    ],
)
def test_a_task_moves_the_robot_until_it_is_ended(tmp_path, end, reason):
    loop = idle(tmp_path)
    task = start(loop)
    report(loop, True)  # too early to be about this task
    loop.run(0.6)
    report(loop, False)
    assert loop.is_moving and (task.state, task.reason, task.remaining) == ("running", "", math.inf)

    end(loop, task)

    assert (task.reason, task.has_succeeded) == (reason, reason == "success")
    assert task.elapsed == pytest.approx(0.6, abs=0.011)
    assert_stays_still(loop)
    assert not loop.world.call("/groot_policy/report_success", True)[0]


@pytest.mark.parametrize("is_reset_by_false", [True, False])
def test_a_detector_that_still_says_true_does_not_end_the_next_task(tmp_path, is_reset_by_false):
    loop = idle(tmp_path)
    first = start(loop)
    report(loop.run(0.3), True)
    second = start(loop)
    for _ in range(3):
        report(loop.run(0.2), True)
    assert (first.reason, second.reason) == ("success", "") and loop.is_moving

    if is_reset_by_false:
        report(loop, False)
    report(loop.run(0.1 if is_reset_by_false else 2.0), True)
    assert second.reason == "success"
    assert_stays_still(loop)


@pytest.mark.parametrize(
    ("own", "most", "words"),
    [(0.8, 0.0, "time limit"), (0.8, 5.0, "time limit"), (0, 0.8, "max_run_time"), (9, 0.8, "max_run_time")],
)
def test_the_shorter_limit_ends_a_task(tmp_path, own, most, words):
    loop = idle(tmp_path, max_run_time=most)
    task = start(loop, time_limit=own)
    loop.run(0.5)
    assert task.remaining == pytest.approx(0.3, abs=0.011)
    loop.run(0.31)
    assert task.reason == "time_limit" and words in task.message
    assert_stays_still(loop)


@pytest.mark.parametrize("autostart", [False, True])
def test_max_run_time_bounds_each_run_that_is_no_task(tmp_path, autostart):
    loop = Loop(tmp_path, "stream", period=0.01, autostart=autostart, max_run_time=1.0).run(0.1)
    for _ in range(2):
        assert loop.enable()[0]
        loop.run(0.8)
        assert loop.enable() == (True, "Already enabled.") and loop.is_moving
        assert not loop.run(0.21).node.enabled
        assert_stays_still(loop)
        assert "max_run_time of 1 s" in loop.status.message


def test_a_clock_that_goes_back_gives_a_task_no_more_time(tmp_path):
    rig = Rig(tmp_path, autostart=False).run(0.2)
    task = start(rig, time_limit=1.0)
    rig.run(0.5).world.jump(rig.world.time - 60 * 10**9)
    rig.run(0.6)
    assert task.reason == "time_limit"


def test_cancelling_just_after_the_clock_has_jumped_is_no_leap(tmp_path):
    loop = idle(tmp_path, "unwatched")
    task = start(loop)
    loop.run(0.8).step_clock(0.4)
    loop.world.host.end_task(task, Reason.CANCELLED, "")
    assert task.reason == "cancelled" and loop.run(1).speeds().max() <= SPEED


def going_up(folder, route):
    """A loop whose next chunk is being computed, and its task."""

    def script(seconds, call):
        speed = 0.5 if loop.policy.calls[call].instruction == "up" else -0.5
        return {"arm": loop.policy.calls[call].state["arm"] + speed * (seconds - seconds[0])[:, None]}

    loop = idle(folder, route, script=script, latency=0.12)
    task = start(loop, "up")
    calls = len(loop.run(0.7).policy.calls)
    assert loop.until(lambda: len(loop.policy.calls) > calls, 1)
    return loop, task


@pytest.mark.parametrize("route", ["jazzy", "unwatched", "stream"])
def test_a_new_task_replaces_the_old_without_a_leap_or_a_stale_chunk(tmp_path, route):
    (loop, old), (disabled, _) = going_up(tmp_path, route), going_up(tmp_path, route)
    calls, chunks = len(loop.policy.calls), len(loop.world.messages(CHUNKS))
    disabled.enable(False)
    held_at = np.max(disabled.run(0.4).commands)

    new = start(loop, "down")
    loop.run(1.3)

    assert (old.reason, new.state) == ("replaced", "running") and new.elapsed == pytest.approx(1.3, abs=0.011)
    assert {chunk.instruction for chunk in loop.world.messages(CHUNKS)[chunks:]} == {"down"}
    assert loop.policy.calls[calls].overlap is None
    assert np.max(loop.commands) == pytest.approx(held_at, abs=1e-3)
    assert loop.commands[-1][0] < held_at - 0.1 and loop.speeds().max() <= SPEED


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"instruction": " "}, "needs an instruction"),
        ({"instruction": "x" * 101}, "too long"),
        ({"time_limit": -1.0}, "time_limit must be"),
        ({"rest_time": math.nan}, "rest_time must be"),
        ({"start_pose": "hoem"}, "Did you mean 'home'?"),
        ({"start_pose": "home"}, "shoulder at 0.9, outside its limits"),
    ],
)
def test_a_refused_task_says_why_and_leaves_the_running_one_alone(tmp_path, fields, words):
    loop = idle(tmp_path, robot=HOME, arm={"max": 0.8})
    running = start(loop)
    loop.run(0.3)
    refused = start(loop, **{"instruction": "other", **fields})
    assert refused.reason == "refused" and words in refused.message
    assert loop.run(0.3).is_moving and running.state == "running" and loop.policy.calls[-1].instruction == "wave"


def test_a_task_is_refused_where_enabling_would_be(tmp_path):
    task = start(Rig(tmp_path, autostart=False))
    assert task.reason == "refused" and "cameras.front (/front) is missing" in task.message


def test_an_action_that_is_not_finite_ends_the_task_and_the_next_one_runs(tmp_path):
    loop = idle(tmp_path, script=lambda seconds, call: {"arm": wave(seconds)["arm"] * (math.nan if call == 2 else 1)})
    task = start(loop)
    assert loop.until(lambda: task.reason, 2)
    assert task.reason == "fault" and "not finite" in task.message
    assert_stays_still(loop)
    assert start(loop).state == "running" and loop.run(0.5).is_moving


def test_a_failure_of_the_node_is_the_tasks_fault(tmp_path):
    loop = idle(tmp_path)
    task = start(loop)
    loop.run(0.3).world.host.fail(RuntimeError("the card is gone"))
    loop.node.close()
    assert task.reason == "fault" and "the card is gone" in task.message
    assert start(loop).reason == "refused"


def test_a_task_outlasts_a_short_hold_and_not_a_long_one(tmp_path):
    loop = idle(tmp_path, max_hold_time=1.0)
    task = start(loop)
    for _ in range(2):
        loop.run(0.5).lost.add("/front")
        loop.run(1.2).lost.clear()
        assert task.state == "holding" and "cameras.front" in task.message
        assert loop.until(lambda: task.state == "running", 0.5)
    loop.lost.add("/front")
    loop.run(1.6)
    assert task.reason == "fault" and "cameras.front" in task.message
    loop.lost.clear()
    assert_stays_still(loop)


@pytest.mark.parametrize("good_seconds", [0.0, 0.3])
def test_a_camera_that_sends_only_damaged_frames_ends_the_task(tmp_path, monkeypatch, good_seconds):
    def damaged(frame):
        raise BrokenFrameError(frame, InputError("The compressed image is damaged."))

    loop = idle(tmp_path, max_hold_time=0.5)
    task = start(loop)
    loop.run(good_seconds)
    monkeypatch.setattr(Frame, "rgb", damaged)
    assert loop.until(lambda: task.state == "holding", 1) and loop.until(lambda: task.reason, 1)
    assert task.reason == "fault" and "cameras.front: The compressed image is damaged" in task.message
    monkeypatch.undo()
    assert_stays_still(loop)


@pytest.mark.parametrize("start_pose", ["", "home"])
def test_a_blocked_arm_is_a_fault_and_not_at_rest(tmp_path, start_pose):
    loop = idle(tmp_path, robot=HOME)
    loop.blocked = {0, 1}
    task = start(loop, start_pose=start_pose, rest_time=0.5)
    assert loop.until(lambda: task.reason, 8)
    assert task.reason == "fault" and "does not follow" in task.message


def test_the_robot_holds_while_it_is_in_doubt_whether_the_client_lives(tmp_path):
    loop = idle(tmp_path, max_hold_time=0.5)
    task = start(loop)
    loop.run(0.5)
    task.doubt = "It does not answer."
    assert not loop.run(1.0).is_moving and (task.state, task.message) == ("holding", task.doubt)
    task.doubt = ""
    assert loop.run(0.5).is_moving and task.state == "running"


@pytest.mark.parametrize(("join", "latency"), [("rtc", 0.05), ("stop_and_go", 0.8)])
def test_a_task_ends_at_rest_only_after_the_policy_has_moved_and_stopped(tmp_path, join, latency):
    target = 0.0

    def script(seconds, call):
        return {"arm": np.full((len(seconds), 2), target) + np.random.default_rng(call).normal(0, 0.005, 2)}

    loop = idle(tmp_path, script=script, join=join, latency=latency)
    task = start(loop, rest_time=0.7)
    loop.run(2.5)
    for target in (0.3, 0.6):  # with the slow back end, the wait for each chunk is longer than rest_time
        assert loop.until(lambda: loop.positions[0] > target - 0.05, 3) and not task.reason  # noqa: B023
    assert not loop.run(0.6).until(lambda: task.reason, 0.01)
    assert loop.until(lambda: task.reason, 3) and task.reason == "at_rest" and task.has_succeeded


def test_a_base_that_drives_steadily_is_not_at_rest(tmp_path):
    def script(seconds, call):
        return {"arm": np.zeros((len(seconds), 2)), "base": np.full((len(seconds), 1), 0.03 * (call < 10))}

    robot = robot_with(actions={"base": {"twist": ["linear_x"], "twist_topic": "/cmd_vel"}})
    rig = Rig(tmp_path, robot, embodiment(actions={"base": key(1)}), script, autostart=False, instruction="").run(0.2)
    task = start(rig, rest_time=0.5)
    assert rig.run(2).node.enabled
    assert not rig.run(1.5).node.enabled and task.reason == "at_rest"


def test_an_instruction_on_the_topic_changes_the_words_of_the_task(tmp_path):
    loop = idle(tmp_path)
    task = start(loop, "reach")
    loop.run(0.3).world.send("/groot_policy/instruction", make("std_msgs/msg/String", data="grasp"))
    assert loop.run(0.3).policy.calls[-1].instruction == "grasp" and task.state == "running"


def test_a_takeover_is_neither_rest_nor_a_hold_and_the_way_to_the_start_goes_on_after_it(tmp_path):
    loop = idle(tmp_path, "jazzy", robot=HOME, max_hold_time=0.2)
    task = start(loop, start_pose="home", rest_time=0.3)
    for state in ("approaching", "running"):
        assert loop.until(lambda: task.state == state, 5) and loop.run(0.6).is_moving  # noqa: B023
        press(loop.world, True)
        drive(loop, [0.5, 0.0], 0.6)
        assert not loop.run(0.7).is_moving and task.state == "takeover"
        press(loop.world, False)
    assert loop.policy.calls[0].state["arm"][0] == pytest.approx([0.9, -0.45], abs=1e-3)
    assert loop.run(0.5).is_moving and task.state == "running"


def test_a_task_that_begins_and_ends_during_a_takeover_sends_nothing(tmp_path):
    loop = idle(tmp_path, robot=HOME)
    press(loop.world, True)
    task = start(loop, start_pose="home", time_limit=0.5)
    press(loop.run(0.6).world, False)
    assert task.reason == "time_limit" and not loop.run(0.3).sent


def test_each_task_is_one_episode_without_the_way_to_its_start(tmp_path):
    loop = idle(tmp_path, robot=HOME, record=str(tmp_path / "data"))
    start(loop)
    loop.run(0.6)
    start(loop)
    loop.run(0.6)
    last = start(loop, "go on", start_pose="home")
    assert loop.until(lambda: last.state == "running", 5)
    loop.run(0.6).node.close()
    dataset = Dataset(tmp_path / "data")
    assert [list(episode.tasks) for episode in dataset.episodes.values()] == [["wave"], ["wave"], ["go on"]]
    assert dataset.rows(2).vector("observation.state")[0] == pytest.approx([0.9, -0.45], abs=0.01)


def test_an_inactive_node_computes_nothing_and_does_not_set_off_again_by_itself(tmp_path):
    rig = Rig(tmp_path)
    host = rig.world.host
    host.is_active = False  # as after configure
    assert not rig.run(0.5).policy.calls and rig.figures["state"] == "inactive"
    assert not rig.enable()[0] and "not active" in start(rig).message

    host.set_active(True)
    assert rig.run(0.5).node.enabled  # by autostart
    host.set_active(False)
    chunks = len(rig.world.messages(CHUNKS))
    assert len(rig.run(0.5).world.messages(CHUNKS)) == chunks and not rig.device.frozen

    host.set_active(True)
    assert len(rig.run(0.5).world.messages(CHUNKS)) > chunks and not rig.node.enabled
