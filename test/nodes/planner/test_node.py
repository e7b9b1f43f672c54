"""When the node plans, what it feeds the network, and what it says when it cannot."""

import math

import numpy as np
import pytest

from support import autoware as aw
from support.autoware import NODE, Drive, ahead, at
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import CheckpointError, InputError
from tt_policy_nodes.messages.autoware import TRACKED_OBJECTS
from tt_policy_nodes.messages.codec import SECOND, nanoseconds
from tt_policy_nodes.planner import Guidance

OK, WARN, ERROR = 0, 1, 2
NAN_POSE, ZERO_QUATERNION = at(math.nan, 0), [10, 0, 0, 0, 0, 0, 0]


def ego_x(drive):
    return drive.scene["ego_agent_past"][:, 0].round(4).tolist()


def test_a_good_tick_reports_what_the_model_saw(tmp_path):
    drive = Drive(tmp_path)
    drive.objects = [aw.tracked(1, at(20, 0))]
    drive.tick()
    status = drive.status
    assert (status.name, status.level) == ("diffusion_planner_node: inference_status", OK)
    counts = [vars(status)[f"valid_{name}_count"] for name in ("lane", "route", "polygon", "line_string", "neighbor")]
    assert counts == ["3", "3", "0", "3", "1"]


def test_an_inactive_node_drops_its_plan_its_lease_and_its_history(tmp_path):
    drive = Drive(tmp_path)
    drive.tick(3)
    drive.world.latency = 0.15
    drive.tick()
    drive.world.host.set_active(False)
    assert not drive.device.frozen
    drive.tick(3)
    assert (drive.plans, drive.status.text, drive.device.frozen) == (3, "Node is inactive", set())

    drive.world.latency = 0
    drive.world.host.set_active(True)
    drive.tick(odometry=aw.odometry(drive.next_time, at(15, 0)))
    assert drive.plans == 4 and not any(ego_x(drive))


def test_while_waiting_the_missing_topics_are_named(tmp_path):
    drive = Drive(tmp_path, {"map_path": None})
    drive.tick(acceleration=None, tracked_objects=None)
    assert (drive.status.text, drive.status.cause) == ("Map data not loaded", f"Waiting for {NODE}/input/vector_map.")

    drive.set({"map_path": str(tmp_path / "road.osm")})
    drive.tick(acceleration=None, tracked_objects=None)
    assert (drive.status.level, drive.status.text) == (WARN, "No input data available for inference")
    assert drive.status.cause == f"Waiting for {NODE}/input/tracked_objects, {NODE}/input/acceleration."

    drive.set({"ignore_neighbors": True})
    drive.tick(tracked_objects=None)
    assert drive.plans == 1


@pytest.mark.parametrize(
    ("topic", "build", "cause"),
    [
        ("odometry", lambda time: aw.odometry(time, NAN_POSE), "pose is not finite"),
        ("odometry", lambda time: aw.odometry(time, ZERO_QUATERNION), "quaternion that is zero"),
        ("odometry", lambda time: aw.odometry(time, at(1e200, 0)), "from the map's origin"),
        ("odometry", lambda time: aw.odometry(time, at(10, 0), (math.inf, 0)), "twist is not finite"),
        ("acceleration", lambda time: aw.acceleration(time, math.nan), "acceleration is not finite"),
        ("tracked_objects", lambda time: aw.objects(time, [aw.tracked(0xAB, NAN_POSE)]), "00ab is not finite"),
        ("tracked_objects", lambda time: aw.objects(time, [aw.tracked(1, ZERO_QUATERNION)]), "quaternion"),
        ("tracked_objects", lambda time: aw.objects(time, [aw.tracked(1, at(1, 1), size=(1e30, 1))]), "size of object"),
        ("route", lambda time: aw.route([1], ZERO_QUATERNION), "goal pose has a quaternion"),
    ],
)
def test_invalid_input_is_named_and_leaves_no_trace(tmp_path, topic, build, cause):
    drive = Drive(tmp_path)
    drive.tick(**{topic: build(drive.next_time)})
    assert (drive.status.level, drive.status.text, drive.plans) == (WARN, "Input data contains invalid values", 0)
    assert topic in drive.status.cause and cause in drive.status.cause

    drive.tick(route=aw.route([1], at(50, 0)))
    assert (drive.status.level, drive.plans) == (OK, 1)
    assert all(np.isfinite(tensor).all() for tensor in drive.scene.values())


def test_a_message_that_cannot_be_decoded_is_named(tmp_path):
    drive = Drive(tmp_path)
    drive.world.deliver(f"{NODE}/input/tracked_objects", TRACKED_OBJECTS, b"\0\1\0\0\1\2")
    drive.tick(tracked_objects=None)
    assert "tracked_objects: 6 bytes are not a valid" in drive.status.cause


@pytest.mark.parametrize(("topic", "planned"), [("odometry", 6), ("tracked_objects", 11)])
def test_planning_stops_when_an_input_grows_old(tmp_path, topic, planned):
    drive = Drive(tmp_path)
    drive.tick()
    drive.tick(15, **{topic: None})
    assert (drive.plans, drive.status.text) == (planned, "Input data is too old")
    assert f"{topic} is 1.50 s old" in drive.status.cause

    drive.set({"odometry_timeout_seconds": 0, "objects_timeout_seconds": 0})
    drive.tick(**{topic: None})
    assert drive.plans == planned + 1


@pytest.mark.parametrize("offset", [-1000 * SECOND, 1000 * SECOND])
def test_stamps_from_another_clock_point_to_use_sim_time(tmp_path, offset):
    drive = Drive(tmp_path)
    drive.tick(odometry=aw.odometry(drive.next_time + offset, at(10, 0)))
    assert "use_sim_time" in drive.status.cause and not drive.plans


def test_input_in_another_frame_is_pointed_out(tmp_path):
    drive = Drive(tmp_path)
    drive.tick(odometry=aw.odometry(drive.next_time, at(10, 0), frame="odom"))
    assert drive.status.level == WARN and "'odom'" in drive.status.cause


@pytest.mark.parametrize("seconds", [-60, 60])
def test_a_clock_jump_clears_the_histories_and_the_held_turn(tmp_path, seconds):
    drive = Drive(tmp_path, {"turn_indicator_hold_duration": 100.0})
    drive.objects, drive.planner.logits = [aw.tracked(1, at(20, 0))], [0, 0, 9, 0, 0]
    drive.tick(31)
    drive.world.jump(drive.world.time + seconds * SECOND)
    drive.pose, drive.objects, drive.planner.logits = at(30, 0), [aw.tracked(1, at(35, 0))], [0, 9, 0, 0, 0]
    drive.tick()
    assert ego_x(drive) == [0] * 31
    assert drive.scene["neighbor_agents_past"][0, :, 0].tolist() == [5] * 31
    assert drive.last("output/turn_indicators").command == 1


def test_a_plan_from_before_a_jump_back_is_not_published(tmp_path):
    drive = Drive(tmp_path, latency=0.05)
    drive.tick()
    drive.world.jump(drive.world.time - 60 * SECOND)
    drive.tick()
    assert drive.plans == 0
    drive.tick()
    assert drive.plans == 1


def test_a_slow_back_end_skips_plans_but_not_history(tmp_path):
    drive = Drive(tmp_path, latency=1.45)
    for x in range(31):
        drive.pose = at(x, 0)
        drive.tick()
    assert ego_x(drive) == list(range(-30, 1))
    assert (drive.plans, drive.status.skipped_ticks) == (2, "28")
    assert "Inference is late" in [status.message for status in drive.world.statuses()]


def stalling(tmp_path, stall, usual=0.04):
    """Its fourth plan, which has just begun, takes `stall` seconds."""
    times = iter([usual] * 3 + [stall])
    drive = Drive(tmp_path, latency=lambda: next(times, usual))
    drive.tick(4)
    return drive


@pytest.mark.parametrize(("stall", "skipped"), [(0.11, []), (0.19, []), (0.21, [4]), (0.39, [4, 5])])
def test_after_a_stall_the_newest_tick_gets_its_plan(tmp_path, stall, skipped):
    drive = stalling(tmp_path, stall)
    first = drive.next_time - 4 * 10**8
    drive.tick(6)
    drive.world.advance(0.05)
    stamps = [nanoseconds(each.header.stamp) for each in drive.all("output/trajectory")]
    assert stamps == [first + tick * 10**8 for tick in range(10) if tick not in skipped]
    assert drive.status.skipped_ticks == str(len(skipped))


def test_where_every_plan_overruns_none_starts_from_an_old_tick(tmp_path):
    drive = Drive(tmp_path, latency=0.12)
    drive.tick(11)
    ages = {time - nanoseconds(each.header.stamp) for time, each in drive.world.output[f"{NODE}/output/trajectory"]}
    assert (drive.plans, ages) == (5, {120_000_000})


@pytest.mark.parametrize(
    ("event", "asked"),
    [
        (lambda drive: None, 5),
        (lambda drive: drive.set({"ignore_neighbors": True}), 4),
        (lambda drive: drive.world.jump(drive.world.time - 60 * SECOND), 4),
        (lambda drive: drive.world.jump(drive.world.time + 3 * 10**8), 4),
    ],
    ids=["nothing", "a parameter changes", "the clock goes back", "the host stands still"],
)
def test_a_waiting_tick_is_dropped_when_it_no_longer_holds(tmp_path, event, asked):
    drive = stalling(tmp_path, 0.15)
    drive.tick()
    event(drive)
    drive.world.advance(0.09)
    assert len(drive.planner.scenes) == asked


def test_no_late_plan_follows_a_tick_with_invalid_input(tmp_path):
    drive = stalling(tmp_path, 0.25)
    drive.tick()
    drive.tick(odometry=aw.odometry(drive.next_time, NAN_POSE))
    drive.world.advance(0.09)
    assert len(drive.planner.scenes) == 4


def test_no_late_plan_uses_input_that_has_become_too_old_meanwhile(tmp_path):
    drive = stalling(tmp_path, 0.15)
    drive.tick(tracked_objects=aw.objects(drive.next_time - 980_000_000, []))
    assert drive.status.level == OK
    drive.world.advance(0.09)
    assert len(drive.planner.scenes) == 4


def test_of_a_thousand_objects_the_nearest_are_used(tmp_path):
    drive = Drive(tmp_path)
    drive.objects = [aw.tracked(number, at(10, 1000 - number)) for number in range(1000)]
    drive.tick()
    assert drive.scene["neighbor_agents_past"][:, -1, 1].tolist() == list(range(1, 321))
    assert len(drive.last("output/predicted_objects").objects) == 320


def test_more_objects_than_the_limit_are_refused(tmp_path):
    drive = Drive(tmp_path)
    drive.objects = [aw.tracked(1, at(20, 0))] * 10_001
    drive.tick()
    assert "10001 objects" in drive.status.cause and not drive.plans


def test_objects_that_share_an_id_are_both_used(tmp_path):
    drive = Drive(tmp_path)
    drive.objects = [aw.tracked(0, at(20, 0)), aw.tracked(0, at(30, 0))]
    drive.tick(2)
    assert drive.scene["neighbor_agents_past"][:2, 0, 0].tolist() == [10, 20]


@pytest.mark.parametrize(
    ("parameters", "kept"),
    [
        ({}, [1]),
        ({"ignore_unknown_neighbors": False}, [1, 2, 3, 4]),
        ({"ignore_unknown_neighbors": True}, [1, 3, 4]),
        ({"ignore_unknown_neighbors": True, "object_motion_resampling.enable": False}, [1, 3, 4]),
        ({"ignore_unknown_neighbors": True, "object_motion_resampling.enable": True}, [1]),
        ({"object_motion_resampling.enable": False}, [1]),
        ({"ignore_neighbors": True}, []),
    ],
)
def test_objects_are_filtered_as_in_the_version_that_the_parameters_come_from(tmp_path, parameters, kept):
    drive = Drive(tmp_path, parameters)
    drive.objects = [
        aw.tracked(1, at(11, 0), labels=[(0, 0.2), (5, 0.8)]),
        aw.tracked(2, at(12, 0), labels=[]),
        aw.tracked(3, at(13, 0), labels=[(8, 1.0)]),
        aw.tracked(4, at(14, 0), shape=2),
    ]
    drive.tick()
    assert [item.object_id.uuid[-1] for item in drive.last("output/predicted_objects").objects] == kept


def test_resampling_brings_late_objects_to_the_odometrys_instant(tmp_path):
    drive = Drive(tmp_path, {"object_motion_resampling.enable": True})
    drive.tick(tracked_objects=aw.objects(drive.next_time - 80_000_000, [aw.tracked(1, at(20, 0), (10, 0))]))
    assert drive.scene["neighbor_agents_past"][0, -3:, 0] == pytest.approx([8.8, 9.8, 10.8])


def test_shift_x_plans_for_the_middle_and_gives_base_link(tmp_path):
    drive = Drive(tmp_path, {"shift_x": True, "wheel_base": 3.0, "front_overhang": 1.5, "rear_overhang": 0.5})
    drive.tick()
    assert drive.scene["goal_pose"][0] == 290 - 10 - 2
    first = drive.last("output/trajectory").points[0]
    assert (first.pose.position.x, first.longitudinal_velocity_mps) == pytest.approx((10.5, 5))


def test_the_delay_prefix_is_the_previous_plan_seen_from_the_new_pose(tmp_path):
    drive = Drive(tmp_path, {"delay_step": 2})
    drive.tick()
    assert not drive.scene["sampled_trajectories"].any()

    drive.pose = at(11, 1, math.pi / 2)
    drive.tick()
    start = drive.scene["sampled_trajectories"]
    expected = [[(-1 - 10) / 20, y / 20, 0, -1] for y in (0.5, 0, -0.5)]
    np.testing.assert_allclose(start[0, 0, :3], expected, atol=1e-6)
    assert not start[0, 0, 3:].any() and not start[0, 1:].any()


def test_noise_follows_each_temperature_and_the_seed(tmp_path):
    def run(seed):
        drive = Drive(tmp_path, {"batch_size": 2, "temperature": [0.0, 0.5], "seed": seed})
        drive.objects = [aw.tracked(1, at(20, 0))]
        drive.tick(2)
        generator = drive.last("output/trajectories").generator_info[0].generator_id.uuid.tolist()
        return np.array([scene["sampled_trajectories"][:, :2, 1:] for scene in drive.planner.scenes]), generator

    (starts, generator), (again, same_generator), (other, other_generator) = run(1), run(1), run(2)
    assert not starts[:, 0].any() and starts[:, 1].std() == pytest.approx(0.5, abs=0.05)
    assert (starts[0, 1] != starts[1, 1]).all() and (starts[:, 1] != other[:, 1]).all()
    assert (starts == again).all() and generator == same_generator != other_generator


def test_services_switch_guidance_without_a_new_load(tmp_path):
    drive = Drive(tmp_path, {"guidance.stop_guidance.stop_acceleration_mps2": 2.0})
    drive.velocity = (3.0, 4.0)
    drive.tick()
    for term in ("start", "stop", "centerline"):
        reply = drive.world.call(f"{NODE}/service/set_{term}_guidance_enabled", True)
        assert reply == (True, f"{term.capitalize()} guidance enabled")
    drive.tick()
    assert drive.world.call(f"{NODE}/service/set_start_guidance_enabled", False) == (True, "Start guidance disabled")
    drive.set({"guidance.stop_guidance.stop_acceleration_mps2": 0.0})
    drive.tick()
    assert drive.planner.guidances == [Guidance(), Guidance(10, 30, 6.25, 2), Guidance(centerline_from=2)]
    assert len(drive.planner.loads) == 1


def test_a_single_step_model_refuses_guidance_and_reports_no_steps(tmp_path):
    drive = Drive(tmp_path, {"model.type": "single_step", "model.multi_step_model.dpm_solver_steps": 4})
    success, message = drive.world.call(f"{NODE}/service/set_stop_guidance_enabled", True)
    drive.tick()
    assert not success and "multi_step" in message
    assert (drive.planner.loads[0]["steps"], drive.plans, drive.all("debug/denoising_steps")) == (10, 1, [])


@pytest.mark.parametrize("fault", ["ego", "logits", "error"])
def test_a_plan_that_is_not_finite_is_never_published(tmp_path, fault):
    drive = Drive(tmp_path)
    good = getattr(drive.planner, fault)
    bad = {"ego": ahead([5] * 79 + [math.nan]), "logits": [math.inf] * 5, "error": InputError("It is not finite.")}
    setattr(drive.planner, fault, bad[fault])
    drive.tick()
    assert drive.status.level == ERROR and "not finite" in drive.status.text
    assert not any(drive.all(f"output/{topic}") for topic in ("trajectory", "trajectories", "turn_indicators"))

    setattr(drive.planner, fault, good)
    drive.tick()
    assert drive.plans == 1


def test_a_refused_change_leaves_all_as_it_was(tmp_path):
    drive = Drive(tmp_path)
    drive.planner.error = CheckpointError("No such model.")
    changes = {"batch_size": 2, "temperature": [0, 0], "line_string_max_step_m": 1.0, "shift_x": True}
    assert drive.set(changes) == (False, "No such model.")
    drive.planner.error = None
    drive.tick()
    assert (len(drive.scene["sampled_trajectories"]), drive.status.valid_line_string_count) == (1, "3")

    assert drive.set(changes) == (True, "")
    drive.tick()
    assert (len(drive.scene["sampled_trajectories"]), drive.status.valid_line_string_count) == (2, "7")


def test_the_network_changes_its_batch_steps_and_version_while_the_node_runs(tmp_path, small_planner):
    version_4 = aw.write_small_model(tmp_path / "v4.0", major_version=4, agent_num=32, predicted_neighbor_num=32)
    with DeviceManager("torch") as device:
        drive = Drive(tmp_path, {"model.base_model_directory": small_planner}, device=device)
        drive.objects = [aw.tracked(number, at(20 + number, 3)) for number in range(40)]
        drive.tick()
        assert drive.status.valid_neighbor_count == "40"

        changes = {"batch_size": 2, "temperature": [0, 1], "model.multi_step_model.dpm_solver_steps": 3}
        assert drive.set({**changes, "model.base_model_directory": str(version_4)}) == (True, "")
        drive.world.call(f"{NODE}/service/set_centerline_guidance_enabled", True)
        drive.tick()
    assert drive.status.valid_neighbor_count == "32"
    assert [axis.size for axis in drive.last("debug/denoising_steps").layout.dim] == [4, 2, 81, 4]
    assert drive.last("debug/guidance_status").data.count("centerline") == 2
    first, second = drive.last("output/trajectories").candidate_trajectories
    assert first.points != second.points
