"""Enabling, limits, holds, faults and clocks."""

import numpy as np
import pytest

from support.controller import is_hold, played
from support.host import START, Device
from support.policy import (
    ARM,
    CHUNKS,
    STREAM,
    TRAJECTORY,
    ServoRig,
    embodiment,
    key,
    picture,
    robot_with,
    urdf,
    wave,
)
from tt_policy_nodes.errors import DeviceError, InputError, ServerLostError
from tt_policy_nodes.messages.codec import SECOND, make, nanoseconds
from tt_policy_nodes.nodes.diagnostics import Level

WITH_TRAJECTORY = robot_with(actions={"arm": {"trajectory_topic": TRAJECTORY}})


def text(data):
    return make("std_msgs/msg/String", data=data)


def wild(seconds, call):
    return {"arm": np.random.default_rng(call).normal(0, 2, (16, 2)) + 3 * np.sin(seconds)[:, None]}


def test_chunks_flow_but_nothing_moves_until_enabled(tmp_path):
    rig = ServoRig(tmp_path, autostart=False).run(1)
    assert rig.world.output[CHUNKS]
    assert not rig.world.output[STREAM]
    assert not rig.device.frozen

    assert rig.enable()[0]
    assert rig.run(0.5).world.output[STREAM]
    assert rig.device.frozen


def test_disabling_repeats_the_hold_for_a_moment_and_then_sends_nothing(tmp_path):
    rig = ServoRig(tmp_path).run(1)
    _, before = rig.stream()

    rig.enable(False)
    _, after = rig.run(1).stream()

    assert after.tolist() == [*before.tolist(), *[before[-1].tolist()] * 11]
    assert not rig.device.frozen
    assert rig.figures["state"] == "disabled"


def test_a_call_to_disable_overrules_autostart(tmp_path):
    rig = ServoRig(tmp_path)
    rig.enable(False)

    assert not rig.run(1).world.output[STREAM]


def test_enabling_again_starts_from_where_the_arm_is_now(tmp_path):
    rig = ServoRig(tmp_path).run(1)
    rig.enable(False)
    rig.run(0.1).positions = {"shoulder": -1.0, "elbow": 1.0}
    sent = len(rig.run(0.2).world.output[STREAM])
    rig.enable()

    assert rig.run(0.5).stream()[1][sent] == pytest.approx([-1.0, 1.0], abs=0.01)


def test_nothing_computed_before_a_stop_is_sent_after_it(tmp_path):
    rig = ServoRig(tmp_path, WITH_TRAJECTORY, latency=0.2).run(1.1)
    stopped = rig.world.time
    rig.enable(False)
    rig.enable(True)
    rig.run(1)

    chunks = [chunk for time, chunk in rig.world.output[CHUNKS] if time >= stopped]
    later = [entry for entry in rig.world.output[TRAJECTORY] if entry[0] >= stopped]
    hold, resumed = later[0][1], next(time for time, message in later if not is_hold(message))
    assert min(nanoseconds(chunk.header.stamp) for chunk in chunks) >= stopped
    assert is_hold(hold)
    assert resumed >= stopped + SECOND // 5


def test_closing_the_node_holds_a_trajectory_controller_where_it_is(tmp_path):
    rig = ServoRig(tmp_path, WITH_TRAJECTORY).run(1.5)
    rig.node.close()

    times, values = played(rig.world.output[TRAJECTORY], ARM, rig.world.time + SECOND)
    after = values[times >= rig.world.time]
    assert is_hold(rig.world.messages(TRAJECTORY)[-1])
    assert after[-1] == pytest.approx(after[0])
    assert np.abs(np.diff(values, axis=0)).max() < 0.002


def test_a_dry_run_publishes_chunks_and_markers_but_no_command(tmp_path):
    rig = ServoRig(tmp_path, dry_run=True)
    rig.world.send("/robot_description", urdf(dict.fromkeys(ARM, (-0.1, 0.1, 1))))
    rig.run(2.1)
    assert rig.figures["state"] == "dry_run"
    assert int(rig.figures["position_limit_hits.arm"]) > 0
    rig.enable(False)

    assert rig.world.output[CHUNKS]
    assert any(
        marker.ns == "ghost" for array in rig.world.messages("/groot_policy/markers") for marker in array.markers
    )
    assert STREAM not in [publisher.topic for publisher in rig.world.host.publishers]


def test_the_mock_card_yields_no_chunk_or_command(tmp_path):
    rig = ServoRig(tmp_path, device=Device("mock", has_values=False)).run(1.2)

    assert rig.policy.calls
    assert not rig.world.output[CHUNKS]
    assert not rig.world.output[STREAM]
    assert (rig.figures["backend"], rig.figures["state"]) == ("mock", "mock")


@pytest.mark.parametrize(
    "route", [{"command_topic": STREAM}, {"trajectory_topic": TRAJECTORY}], ids=["stream", "trajectory"]
)
@pytest.mark.parametrize("source", ["file", "urdf", "both"])
def test_limits_hold_between_the_points_too_and_their_hits_are_counted(tmp_path, route, source):
    limits = {"file": {"min": [-0.4, -1], "max": 0.6, "max_speed": [1.5, 0.5]}, "both": {"max": 0.6, "max_speed": 9}}
    rig = ServoRig(tmp_path, robot_with(actions={"arm": {**route, **limits.get(source, {})}}), script=wild)
    if source != "file":
        top = 0.6 if source == "urdf" else 2
        rig.world.send("/robot_description", urdf({"shoulder": (-0.4, top, 1.5), "elbow": (-1, top, 0.5)}))
    rig.run(8)

    if "command_topic" in route:
        seconds, values = rig.stream()
    else:
        times, values = played(rig.world.output[TRAJECTORY], ARM, rig.world.time)
        seconds = (times - START) / SECOND
    speeds = np.abs(np.diff(values, axis=0)) / np.diff(seconds)[:, None]
    assert (values >= np.array([-0.4, -1]) - 1e-9).all()
    assert 0.5 < values.max() <= 0.6 + 1e-9
    assert (speeds <= np.array([1.5, 0.5]) + 1e-6).all()
    assert int(rig.figures["position_limit_hits.arm"]) > 0
    assert int(rig.figures["speed_limit_hits.arm"]) > 0


def test_a_urdf_that_comes_late_applies_from_then_on(tmp_path):
    rig = ServoRig(tmp_path).run(2)
    rig.world.send("/robot_description", urdf(dict.fromkeys(ARM, (-1, 1, 0.1))))
    sent = len(rig.world.output[STREAM])

    steps = np.abs(np.diff(rig.run(2).stream()[1][sent:], axis=0))
    assert steps.max() == pytest.approx(0.001)


def test_a_urdf_topic_in_the_robot_file_is_waited_for(tmp_path):
    rig = ServoRig(tmp_path, robot_with(urdf_topic="/arm/description")).run(1)
    assert not rig.world.output[STREAM]
    assert "/arm/description" in rig.status.message

    rig.world.send("/arm/description", urdf(dict.fromkeys(ARM, (-1, 1, 1))))
    assert rig.run(1).world.output[STREAM]


def test_a_broken_urdf_holds_the_robot(tmp_path):
    rig = ServoRig(tmp_path).run(1)
    rig.world.send("/robot_description", text("<robot><joint"))

    assert rig.run(0.1).figures["state"] == "holding"
    assert "not valid XML" in rig.status.message


def test_an_arm_far_outside_its_limits_is_not_enabled(tmp_path):
    rig = ServoRig(tmp_path, robot_with(actions={"arm": {"command_topic": STREAM, "max": 1.0}}), autostart=False)
    rig.positions["elbow"] = 1.5

    enabled, reply = rig.run(0.2).enable()

    assert not enabled
    assert "elbow is at 1.5, outside its limits" in reply


def test_enabling_warns_of_missing_limits_and_controllers(tmp_path):
    rig = ServoRig(tmp_path, autostart=False)
    rig.world.unwatched.add(STREAM)

    enabled, reply = rig.run(0.2).enable()

    assert enabled
    assert "no speed limit for shoulder, elbow" in reply
    assert f"No controller listens on {STREAM}" in reply


@pytest.mark.parametrize("checked", [True, False])
def test_radians_for_a_checkpoint_in_degrees_are_refused(tmp_path, checked):
    model = embodiment(state={"arm": key(2, -100, 100)})
    rig = ServoRig(tmp_path, model=model, check_state_range=checked).run(1.2)

    assert bool(rig.world.output[STREAM]) != checked
    assert rig.world.output[CHUNKS]
    assert any("this looks like radians, the checkpoint expects degrees" in line for _, line in rig.world.log)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_non_finite_action_drops_the_chunk_and_stops(tmp_path, value):
    def spoilt(seconds, call):
        rows = wave(seconds)
        rows["arm"][15, 1] = value if call == 5 else 0
        return rows

    limited = robot_with(actions={"arm": {"command_topic": STREAM, "min": -1, "max": 1}})
    rig = ServoRig(tmp_path, limited, script=spoilt).run(3)

    seconds, values = rig.stream()
    assert seconds[-1] < 1.1
    assert np.abs(values).max() < 0.6
    assert all(np.isfinite(chunk.groups[0].values).all() for chunk in rig.world.messages(CHUNKS))
    assert (rig.status.level, rig.figures["state"]) == (Level.ERROR, "stopped")
    assert "'arm' is not finite" in rig.status.message

    assert rig.enable()[0]
    assert rig.run(0.5).figures["state"] == "running"


def test_a_device_error_holds_the_robot_before_the_node_ends(tmp_path):
    def failing(seconds, call):
        if call == 3:
            raise DeviceError("The card is gone.")
        return wave(seconds)

    rig = ServoRig(tmp_path, WITH_TRAJECTORY, script=failing)
    with pytest.raises(DeviceError):
        rig.run(2)

    assert is_hold(rig.world.messages(TRAJECTORY)[-1])


@pytest.mark.parametrize("autostart", [False, True])
def test_without_a_lease_the_policy_is_not_enabled(tmp_path, autostart):
    rig = ServoRig(tmp_path, device=Device(error=DeviceError("A model is loading.")), autostart=autostart).run(1)

    assert rig.enable() == (False, "Not enabled. A model is loading.")
    assert not rig.run(0.5).world.output[STREAM]
    assert rig.figures["state"] == "disabled"
    assert ("A model is loading." in rig.status.message) == autostart

    rig.device.error = None
    assert bool(rig.run(1).world.output[STREAM]) == autostart


@pytest.mark.parametrize("when", [0, 1], ids=["before_it_moves", "while_it_moves"])
def test_a_lost_server_holds_the_robot_until_it_is_enabled_again(tmp_path, when):
    def served(seconds, call):
        if rig.device.error:
            raise rig.device.error
        return wave(seconds)

    rig = ServoRig(tmp_path, WITH_TRAJECTORY, script=served)
    rig.run(when)
    rig.device.error = ServerLostError("It does not answer.")
    sent = rig.run(0.4).world.messages(TRAJECTORY)
    assert is_hold(sent[-1]) if when else not sent
    assert not rig.enable()[0]
    rig.device.error = None

    assert len(rig.run(2).world.output[TRAJECTORY]) == len(sent)
    assert (rig.status.level, rig.figures["state"]) == (Level.ERROR, "stopped")
    assert "The device server was lost. It does not answer." in rig.status.message
    assert not rig.device.frozen

    assert rig.enable()[0]
    assert rig.run(0.5).figures["state"] == "running"
    assert rig.device.frozen


def test_a_call_that_hangs_is_reported_and_its_answer_moves_nothing(tmp_path):
    rig = ServoRig(tmp_path, latency=2.0, inference_timeout=1.0, join="stop_and_go").run(1.5)
    assert rig.status.level == Level.ERROR
    assert "inference_timeout" in rig.status.message

    assert not rig.run(1).world.output[STREAM]


@pytest.mark.parametrize(("topic", "name"), [("/front", "cameras.front"), ("/joint_states", "state.arm")])
def test_a_dead_input_holds_and_is_named_until_it_returns(tmp_path, topic, name):
    rig = ServoRig(tmp_path, robot_with(max_age=0.15)).run(2)
    sensor = rig.sensors.pop(topic)

    seconds, values = rig.run(1).stream()
    assert (values[seconds > 2.15] == values[-1]).all()
    assert (seconds[-1] > 2.98) == (topic == "/front")  # a driver that returns must not get an old position
    assert rig.status.level == Level.ERROR
    assert f"{name} ({topic}) is stale" in rig.status.message

    rig.sensors[topic] = sensor
    _, values = rig.run(2).stream()
    assert rig.figures["state"] == "running"
    assert rig.figures["holds"] == "1"
    assert np.abs(np.diff(values, axis=0)).max() < 0.02


def test_a_camera_that_dies_is_named_even_if_the_chunk_ends_before_its_age_limit(tmp_path):
    rig = ServoRig(tmp_path, robot_with(max_age=2)).run(1)
    del rig.sensors["/front"]

    assert rig.run(0.7).figures["state"] == "holding"
    assert "The newest frame of cameras.front is 0.5" in rig.status.message


def test_a_stream_that_was_held_up_does_not_leap_ahead(tmp_path):
    rig = ServoRig(tmp_path, robot_with(max_age=2), embodiment(rows=40)).run(3)
    rig.world.jump(rig.world.time + SECOND // 3)

    _, values = rig.run(1).stream()

    assert np.abs(np.diff(values, axis=0)).max() < 0.015
    assert any("No command was sent for 0.3" in status.message for status in rig.world.statuses())
    assert rig.figures["state"] == "running"


def test_without_auto_resume_a_hold_disables_the_policy(tmp_path):
    rig = ServoRig(tmp_path, robot_with(max_age=0.15), auto_resume=False).run(1)
    del rig.sensors["/front"]
    sent = len(rig.run(0.5).world.output[STREAM])
    rig.sensors["/front"] = picture

    assert len(rig.run(1).world.output[STREAM]) == sent
    assert rig.figures["state"] == "stopped"
    assert "cameras.front" in rig.status.message


def test_an_arm_that_was_moved_during_a_hold_resumes_from_there(tmp_path):
    rig = ServoRig(tmp_path, {**WITH_TRAJECTORY, "max_age": 0.15}).run(1)
    del rig.sensors["/front"]
    rig.run(0.6).positions["elbow"] = -1.0
    sent = len(rig.run(0.5).world.output[TRAJECTORY])
    rig.sensors["/front"] = picture

    assert rig.run(1).world.messages(TRAJECTORY)[sent].points[0].positions[1] == pytest.approx(-1.0)


def test_a_chunk_whose_inputs_have_died_since_is_published_but_not_played(tmp_path):
    rig = ServoRig(tmp_path, latency=2.0).run(0.1)
    rig.world.advance(3)

    assert len(rig.world.output[CHUNKS]) == 1
    assert not rig.world.output[STREAM]


@pytest.mark.parametrize("jump", [-60, -0.2, 60])
def test_the_node_carries_on_after_a_clock_jump_without_a_leap(tmp_path, jump):
    rig = ServoRig(tmp_path, script=lambda seconds, call: wave(seconds % np.pi)).run(2)
    rig.world.jump(rig.world.time + round(jump * SECOND))
    chunks = len(rig.world.output[CHUNKS])

    _, values = rig.run(2).stream()

    assert rig.figures["state"] == "running"
    assert len(rig.world.output[CHUNKS]) > chunks + 5
    assert np.abs(np.diff(values, axis=0)).max() < 0.025


def test_a_clock_that_goes_back_holds_a_trajectory_where_it_had_got_to(tmp_path):
    rig = ServoRig(tmp_path, WITH_TRAJECTORY).run(2)
    _, values = played(rig.world.output[TRAJECTORY], ARM, rig.world.time)
    rig.world.jump(START)
    rig.world.advance(0.02)

    hold = rig.world.messages(TRAJECTORY)[-1]
    assert nanoseconds(hold.header.stamp) == 0
    assert hold.points[0].positions == pytest.approx(values[-1], abs=0.01)


def test_a_paused_clock_is_no_fault(tmp_path):
    rig = ServoRig(tmp_path).run(1)
    for _ in range(100):
        rig.sense()

    assert set(rig.run(1).states) == {"running"}


def test_the_instruction_follows_the_topic_and_the_parameter(tmp_path):
    rig = ServoRig(tmp_path, instruction="").run(0.5)
    assert "no instruction" in rig.status.message
    assert not rig.policy.calls

    rig.world.send("/groot_policy/instruction", text("stack the cups"))
    assert rig.run(0.5).world.messages(CHUNKS)[-1].instruction == "stack the cups"
    assert rig.world.host.set_parameters({"instruction": "rest"}) == (True, "")
    assert rig.run(0.5).world.messages(CHUNKS)[-1].instruction == "rest"


def test_an_instruction_that_is_too_long_is_an_error_everywhere(tmp_path):
    with pytest.raises(InputError, match="too long"):
        ServoRig(tmp_path, instruction="x" * 101)
    rig = ServoRig(tmp_path).run(1)
    assert rig.world.host.set_parameters({"instruction": "x" * 101}) == (False, "The instruction is too long.")
    assert rig.run(0.2).figures["state"] == "running"

    rig.world.send("/groot_policy/instruction", text("x" * 101))
    assert rig.run(0.5).figures["state"] == "holding"
    assert "too long" in rig.status.message
    rig.world.send("/groot_policy/instruction", text("wave"))
    assert rig.run(0.5).figures["state"] == "running"


def test_diagnostics_give_the_back_end_latencies_ages_and_drops(tmp_path):
    rig = ServoRig(tmp_path, latency=0.1).run(1)
    rig.world.send("/front", picture(rig.world.time, size=(4, 4)))

    figures = rig.run(1.1).figures

    assert rig.status.name == "groot_policy: policy"
    assert figures["backend"] == "torch"
    assert 100 <= float(figures["latency_ms_p50"]) <= float(figures["latency_ms_p95"]) < 140
    assert float(figures["inference_ms_p95"]) > 0
    assert figures["command_period_ms_max"] == "10"
    assert 0 <= float(figures["age_ms.cameras.front"]) <= 34
    assert (figures["dropped./front"], figures["dropped./joint_states"]) == ("1", "0")
