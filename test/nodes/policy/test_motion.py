"""Timing, seams and the three ways to join chunks."""

import numpy as np
import pytest

from support.controller import is_hold, played
from support.host import START
from support.policy import ARM, CHUNKS, STREAM, TRAJECTORY, Rig, ServoRig, embodiment, robot_with, wave
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.messages.codec import SECOND, nanoseconds
from tt_policy_nodes.nodes.diagnostics import Level

WITH_TRAJECTORY = robot_with(actions={"arm": {"trajectory_topic": TRAJECTORY}})


def ramp(seconds, call=0):
    return {"arm": np.stack([0.2 * seconds, -0.1 * seconds], axis=1)}


def commands(rig):
    """Seconds and positions at 100 Hz, from either kind of controller."""
    if rig.world.output[STREAM]:
        return rig.stream()
    times, values = played(rig.world.output[TRAJECTORY], ARM, rig.world.time)
    return (times[::10] - START) / SECOND, values[::10]


@pytest.mark.parametrize("join", ["rtc", "blend"])
@pytest.mark.parametrize(("rows", "latency"), [(16, 0.0), (16, 0.11), (16, 0.2), (40, 0.3)])
def test_the_stream_has_no_gap(tmp_path, join, rows, latency):
    rig = ServoRig(tmp_path, model=embodiment(rows=rows), script=ramp, latency=latency, join=join).run(4)

    seconds, values = rig.stream()
    assert seconds[0] <= latency + 0.011
    assert seconds[-1] > 3.98
    assert np.diff(seconds) == pytest.approx(0.01)
    assert (np.diff(values[:, 0]) > 0).all()  # it never pauses or goes back
    assert set(rig.states) == {"running"}


def test_the_stream_has_no_gap_when_the_delay_varies(tmp_path):
    delays = iter([0.01] * 12 + [0.2, 0.2, 0.01, 0.2] * 50)
    rig = ServoRig(tmp_path, script=ramp, latency=lambda: next(delays)).run(6)

    assert (np.diff(rig.stream()[1][:, 0]) > 0).all()
    assert set(rig.states) == {"running"}


@pytest.mark.parametrize(("rows", "latency"), [(16, 0.3), (16, 0.8), (40, 0.7)])
def test_a_longer_delay_holds_and_says_so(tmp_path, rows, latency):
    rig = ServoRig(tmp_path, model=embodiment(rows=rows), script=ramp, latency=latency).run(6)

    seconds, values = rig.stream()
    assert np.diff(seconds).max() == pytest.approx(0.01)
    assert np.ptp(values[seconds > 2.5], axis=0).max() == 0
    assert (rig.status.level, rig.figures["state"]) == (Level.ERROR, "holding")
    assert f"{latency * 1000:.0f} ms" in rig.status.message
    assert "stop_and_go" in rig.status.message
    assert rig.world.output[CHUNKS][-1][0] > START + 5 * SECOND


def test_motion_resumes_once_inference_is_fast_again(tmp_path):
    rig = ServoRig(tmp_path, script=ramp, latency=0.4).run(2)
    assert rig.figures["state"] == "holding"

    rig.world.latency = 0.1
    rig.run(4)

    seconds, values = rig.stream()
    assert rig.figures["state"] == "running"
    assert values[-1] == pytest.approx(ramp(seconds[-1:])["arm"][0], abs=0.01)


@pytest.mark.parametrize("robot", [robot_with(), WITH_TRAJECTORY], ids=["stream", "trajectory"])
@pytest.mark.parametrize("latency", [0.02, 0.2])
def test_each_row_is_played_at_its_own_time(tmp_path, robot, latency):
    seconds, values = commands(ServoRig(tmp_path, robot, latency=latency).run(5))

    settled = seconds > 3
    assert values[settled] == pytest.approx(wave(seconds[settled])["arm"], abs=0.002)


def test_no_row_is_skipped_if_the_robot_stood_still(tmp_path):
    rig = ServoRig(tmp_path, WITH_TRAJECTORY, script=ramp, latency=0.2).run(0.3)

    ((sent, trajectory),) = rig.world.output[TRAJECTORY]
    assert nanoseconds(trajectory.header.stamp) == sent == START + SECOND // 5
    assert [nanoseconds(point.time_from_start) / SECOND for point in trajectory.points] == pytest.approx(
        0.05 + np.arange(16) / 30  # after command_delay
    )
    assert trajectory.points[-1].positions == pytest.approx([0.1, -0.05])


def largest_step_ratio(folder, robot, join, offset):
    def disagreeing(seconds, call):
        return {"arm": wave(seconds)["arm"] + offset * (-1) ** call / 2}

    seconds, values = commands(ServoRig(folder, robot, script=disagreeing, latency=0.15, join=join).run(6))
    inside = np.abs(np.diff(wave(seconds)["arm"], axis=0)).max(axis=0)
    return (np.abs(np.diff(values[seconds > 2], axis=0)).max(axis=0) / inside).max()


@pytest.mark.parametrize("robot", [robot_with(), WITH_TRAJECTORY], ids=["stream", "trajectory"])
@pytest.mark.parametrize("join", ["rtc", "blend"])
@pytest.mark.parametrize("offset", [0.05, 0.3])
def test_no_step_at_a_seam_is_half_as_large_again_as_those_inside(tmp_path, robot, join, offset):
    assert largest_step_ratio(tmp_path, robot, join, offset) <= 1.5


@pytest.mark.parametrize("robot", [robot_with(), WITH_TRAJECTORY], ids=["stream", "trajectory"])
@pytest.mark.parametrize("offset", [0.05, 0.3])
def test_a_hard_switch_fails_the_seam_test(tmp_path, monkeypatch, robot, offset):
    monkeypatch.setattr(Timeline, "_fade", lambda *_: 0.0)

    assert largest_step_ratio(tmp_path, robot, "blend", offset) > 2


def test_an_offset_between_still_chunks_is_gone_within_the_blend_time(tmp_path):
    rig = ServoRig(
        tmp_path, script=lambda seconds, _: {"arm": np.full((16, 2), 0.5 * (seconds[0] > 1))}, blend_time=0.6
    )

    seconds, values = rig.run(3).stream()

    assert np.ptp(seconds[(values[:, 0] > 0) & (values[:, 0] < 0.5)]) == pytest.approx(0.65, abs=0.06)
    assert values[-1].tolist() == [0.5, 0.5]


def test_a_trailing_servo_does_not_pull_the_command_back(tmp_path):
    def from_the_state(seconds, call):
        return {"arm": rig.policy.calls[-1].state["arm"] + 0.5 * (seconds - seconds[0])[:, None]}

    rig = Rig(tmp_path, script=from_the_state, join="blend")
    for _ in range(90):
        rig.run(1 / 30)
        if len(values := rig.stream()[1]) > 15:
            rig.positions = dict(zip(ARM, values[-15], strict=True))

    assert (np.diff(values[:, 0]) > 0).all()
    assert float(rig.figures["seam_jump.arm_max"]) > 0.03


def test_the_jump_and_the_turn_at_a_seam_are_reported(tmp_path):
    def sudden(seconds, call):
        return {"arm": np.zeros((16, 2)) + (seconds[0] > 1) * (0.1 + 0.3 * (seconds - 1.15))[:, None]}

    rig = ServoRig(tmp_path, script=sudden).run(4)

    assert float(rig.figures["seam_jump.arm_max"]) == pytest.approx(0.1, abs=0.035)
    assert float(rig.figures["seam_turn.arm_max"]) == pytest.approx(0.3, abs=0.01)
    assert float(rig.figures["seam_jump.arm"]) < 0.05


def test_replanning_goes_by_time_even_if_nothing_changes(tmp_path):
    rig = ServoRig(tmp_path, model=embodiment(rows=40), replan_interval=0.5).run(4)

    times = [time / SECOND for time, _ in rig.world.output[CHUNKS]]
    assert np.diff(times[1:]) == pytest.approx(0.5, abs=0.011)


def test_a_long_replan_interval_yields_to_the_end_of_the_chunk(tmp_path):
    rig = ServoRig(tmp_path, latency=0.1, replan_interval=10.0).run(3)

    assert set(rig.states) == {"running"}


def test_real_time_chunking_freezes_the_rows_that_play_during_inference(tmp_path):
    delays = iter([0.3] + [0.1] * 100)
    rig = ServoRig(tmp_path, latency=lambda: next(delays), rtc_ramp_rate=4.0).run(3)

    overlaps = [call.overlap for call in rig.policy.calls]
    observed = [nanoseconds(chunk.header.stamp) for chunk in rig.world.messages(CHUNKS)]
    assert overlaps[0] is None
    assert overlaps[1].elapsed == 0  # the first chunk began when it arrived
    for overlap, step in zip(overlaps[3:], np.diff(observed)[2:], strict=False):
        assert overlap.elapsed == round(step * 30 / SECOND)
        assert 3 <= overlap.frozen <= 5  # 0.1 s, and not the first call's 0.3 s
        assert overlap.rate == 4.0


def test_a_chunk_never_continues_one_from_before_a_stop(tmp_path):
    rig = ServoRig(tmp_path).run(1)
    rig.enable(False)
    calls = len(rig.policy.calls)
    rig.enable(True)
    rig.run(1)

    assert [call.overlap is None for call in rig.policy.calls[calls - 1 : calls + 2]] == [False, True, False]


def test_blending_asks_the_model_for_no_overlap(tmp_path):
    assert {call.overlap for call in ServoRig(tmp_path, join="blend").run(1).policy.calls} == {None}


def test_stop_and_go_plays_every_row_and_observes_at_rest(tmp_path):
    rig = ServoRig(tmp_path, WITH_TRAJECTORY, script=ramp, latency=0.9, join="stop_and_go").run(6)

    trajectories, chunks = rig.world.messages(TRAJECTORY), rig.world.messages(CHUNKS)
    assert len(trajectories) >= 3
    assert set(rig.states) == {"running"}
    assert not any(map(is_hold, trajectories))
    for trajectory, chunk in zip(trajectories, chunks, strict=True):
        positions = np.array([point.positions for point in trajectory.points[-16:]])
        assert positions == pytest.approx(chunk.groups[0].values.reshape(16, 2))
    for trajectory, following in zip(trajectories, chunks[1:], strict=False):
        end = nanoseconds(trajectory.header.stamp) + nanoseconds(trajectory.points[-1].time_from_start)
        assert nanoseconds(following.header.stamp) >= end
    assert np.abs(np.diff(commands(rig)[1], axis=0)).max() < 0.011


@pytest.mark.parametrize("join", ["rtc", "stop_and_go"])
@pytest.mark.parametrize("robot", [robot_with(), WITH_TRAJECTORY], ids=["stream", "trajectory"])
def test_a_far_first_action_is_eased_into_from_the_measured_pose(tmp_path, robot, join):
    rig = ServoRig(tmp_path, robot, script=lambda *_: {"arm": np.full((16, 2), 1.0)}, join=join, ease_in_speed=0.5)
    rig.positions = {"shoulder": -1.0, "elbow": 0.5}

    _, values = commands(rig.run(7))

    speeds = np.abs(np.diff(values, axis=0)) * 100
    assert values[0] == pytest.approx([-1.0, 0.5], abs=1e-3)
    assert speeds[:5].max() < 0.05
    assert speeds.max() <= 0.505
    assert values[-1] == pytest.approx(1.0, abs=1e-3)
