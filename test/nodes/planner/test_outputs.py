"""What the node publishes for a known plan."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from support import autoware as aw
from support.autoware import Drive, ahead, at
from support.paths import ROOT
from tt_policy_nodes.messages.autoware import DEFINITIONS
from tt_policy_nodes.messages.codec import encode, make, nanoseconds
from tt_policy_nodes.nodes.planner.array_encoder import ArrayEncoder

FACTORS = "/planning/planning_factors/diffusion_planner"
RED, GREEN = [1, 1, 2, 1.0], [3, 1, 2, 1.0]


def test_the_trajectory_is_in_the_map_frame_at_the_odometrys_stamp(tmp_path):
    drive = Drive(tmp_path)
    stamp = drive.next_time - 30_000_000
    drive.tick(odometry=aw.odometry(stamp, at(10, 1, math.pi / 2, z=3)))

    trajectory = drive.last("output/trajectory")
    assert (nanoseconds(trajectory.header.stamp), trajectory.header.frame_id) == (stamp, "map")
    assert [nanoseconds(point.time_from_start) for point in trajectory.points] == [n * 10**8 for n in range(1, 81)]
    assert aw.pose_values(trajectory.points[-1].pose) == pytest.approx(at(10, 41, math.pi / 2, z=3))
    assert [point.longitudinal_velocity_mps for point in trajectory.points] == pytest.approx([5] * 80)


def test_each_batch_entry_is_a_candidate_under_one_generator_id(tmp_path):
    drive = Drive(tmp_path, {"batch_size": 2, "temperature": [0.0, 0.5]})
    drive.tick(2)

    earlier, message = drive.all("output/trajectories")
    assert [each.points[-1].pose.position.y for each in message.candidate_trajectories] == [0, 1]
    names = [info.generator_name.data for info in message.generator_info]
    assert names == ["DiffusionPlanner_batch_0", "DiffusionPlanner_batch_1"]
    everyone = (*message.candidate_trajectories, *message.generator_info, *earlier.generator_info)
    assert len({each.generator_id.uuid.tobytes() for each in everyone}) == 1
    assert message.candidate_trajectories[0].points == drive.last("output/trajectory").points


def test_predicted_objects_are_sorted_by_distance_and_keep_their_own_height(tmp_path):
    drive = Drive(tmp_path)
    drive.objects = [aw.tracked(7, at(40, 3, 1.0, z=1.5), (2, 0)), aw.tracked(8, at(15, 0), labels=[(7, 0.9)])]
    drive.tick()

    near, far = drive.last("output/predicted_objects").objects
    assert (near.object_id.uuid[-1], near.classification[0].label, far.object_id.uuid[-1]) == (8, 7, 7)
    assert (far.existence_probability, far.shape.dimensions.x) == (0.5, 4)
    assert far.kinematics.initial_twist_with_covariance.twist.linear.x == 2
    (path,) = far.kinematics.predicted_paths
    assert (nanoseconds(path.time_step), path.confidence) == (10**8, 1)
    np.testing.assert_allclose([aw.pose_values(pose) for pose in path.path], [at(40, 3, 1.0, z=1.5)] * 80, atol=1e-6)


@pytest.mark.parametrize("frame", ["", "map", "a_longer_frame"])
def test_bulk_encoding_equals_the_plain_one_at_any_alignment(frame):
    rows = [np.random.default_rng(count).normal(size=(count, 3)) for count in (1, 0, 5)]

    def markers(points):
        items = [{"header": {"frame_id": frame}, "text": frame, "points": points(each)} for each in rows]
        return make("visualization_msgs/msg/MarkerArray", markers=items)

    encoder = ArrayEncoder()
    plain = markers(lambda each: [dict(zip("xyz", row, strict=True)) for row in each])
    assert encoder.encode(markers(encoder.points)) == encode(plain)


def test_a_turn_decision_is_held_and_then_the_report_is_echoed(tmp_path):
    drive = Drive(tmp_path, {"turn_indicator_hold_duration": 0.2})
    drive.planner.logits, drive.report = [0, 0, 1, 0, 2], 3  # with the offset, keep falls to 0.75
    drive.tick()
    drive.planner.logits = [0, 0, 1, 0, 3]
    drive.tick(3)
    assert [message.command for message in drive.all("output/turn_indicators")] == [2, 2, 2, 3]


def test_planning_factors_mark_the_stop_and_the_slowdown(tmp_path):
    switches = {"planning_factor.enable_stop": True, "planning_factor.enable_slowdown": True}
    drive = Drive(tmp_path, {**switches, "velocity_smoothing_window": 1})
    drive.tick()
    assert drive.last(FACTORS).factors == []

    drive.planner.ego = ahead([4] * 10 + [3, 2, 1] + [0] * 67)
    drive.tick()
    stop, slowdown = drive.last(FACTORS).factors
    assert (stop.module, stop.behavior, stop.is_driving_forward, slowdown.behavior) == ("diffusion_planner", 3, True, 2)
    controls = [
        (each.pose.position.x, each.velocity, each.distance) for each in stop.control_points + slowdown.control_points
    ]
    np.testing.assert_allclose(controls, [(14.6, 0, 4.2), (14, 4, 3.6), (14.6, 0, 4.2)], atol=1e-5)


def test_a_slow_start_is_not_taken_for_a_stop(tmp_path):
    drive = Drive(tmp_path, {"velocity_smoothing_window": 1})
    drive.planner.ego = ahead([1, 0.1] + [2] * 78)
    for velocity, last_speed in (((0.0, 0.0), 2), ((0.5, 0.0), 0)):
        drive.velocity = velocity
        drive.tick()
        assert drive.last("output/trajectory").points[-1].longitudinal_velocity_mps == pytest.approx(last_speed, 1e-4)


def test_the_next_light_is_passed_on_until_it_times_out_and_is_empty_once_behind(tmp_path):
    drive = Drive(tmp_path)
    drive.send("traffic_signals", aw.lights(drive.next_time, {900: [RED]}))
    drive.send("traffic_signals", aw.lights(drive.next_time - 1, {900: [GREEN], 901: [GREEN]}))
    drive.tick(4)
    drive.pose = at(125, 0)
    drive.tick()

    groups = drive.all("output/debug/traffic_signal")
    seen = [(group.traffic_light_group_id, [lamp.color for lamp in group.elements]) for group in groups]
    assert seen == [(900, [1])] * 3 + [(900, [0]), (0, [])]
    assert [scene["route_lanes"][1, 0, 8:13].argmax() for scene in drive.planner.scenes] == [2, 2, 2, 3, 4]


def test_the_solvers_steps_and_guidance_are_reported(tmp_path):
    drive = Drive(tmp_path, {"batch_size": 2, "temperature": [0, 0], "model.multi_step_model.dpm_solver_steps": 4})
    drive.tick()
    assert drive.last("debug/guidance_status").data == "Guidance Status:\n"

    for term in ("start", "centerline"):
        drive.world.call(f"{aw.NODE}/service/set_{term}_guidance_enabled", True)
    drive.planner.guided_by = frozenset({"centerline", "start"})
    drive.tick()

    steps = drive.last("debug/denoising_steps")
    axes = [(axis.label, axis.size, axis.stride) for axis in steps.layout.dim]
    assert axes == [("step", 5, 3240), ("batch", 2, 648), ("time", 81, 324), ("dim", 4, 4)]
    assert steps.data.reshape(5, 2, -1).mean(axis=(0, 2)).tolist() == [0, 1]
    terms = "\n  - start\n  - centerline"
    assert drive.last("debug/guidance_status").data == f"Guidance Status:\n[0]{terms}\n[1]{terms}"


def test_the_timings_add_up(tmp_path):
    drive = Drive(tmp_path)
    drive.tick()
    whole, *parts = drive.last("debug/processing_time_detail_ms").nodes
    assert {part.name: part.parent_id for part in parts} == dict.fromkeys(("preprocess", "inference", "postprocess"), 1)
    assert (whole.id, whole.parent_id, whole.processing_time) == (1, 0, drive.last("debug/processing_time_ms").data)
    assert 0 < drive.last("debug/inference_time_ms").data < sum(part.processing_time for part in parts)
    assert sum(part.processing_time for part in parts) <= whole.processing_time


def drawn(drive, topic):
    return {(marker.ns, marker.id): marker for marker in drive.last(f"debug/{topic}_marker").markers}


def corners(marker):
    points = np.array([(point.x, point.y, point.z) for point in marker.points])
    return np.round([*points.min(axis=0), *points.max(axis=0)], 4).tolist()


def test_map_markers_are_autowares(tmp_path):
    drive = Drive(tmp_path)
    drive.pose = at(10, 1, 0.3)
    drive.tick(traffic_signals=aw.lights(drive.next_time, {900: [RED]}))

    route = drawn(drive, "route")
    assert set(route) == {(space, slot) for space in ("lane", "lane_lb", "lane_rb", "sphere") for slot in range(3)}
    assert corners(route["lane_lb", 1]) == [50, 2, 0.1, 100, 2, 0.1]
    assert (route["lane", 1].color.r, route["lane", 1].color.g, route["lane", 0].color.g) == pytest.approx((1, 0, 0.8))
    assert (route["lane", 0].scale.x, nanoseconds(route["lane", 0].lifetime)) == (0.3, 2 * 10**8)
    assert corners(drawn(drive, "linestring")["road_border", 0]) == [0, -2, 0.1, 50, -2, 0.1]
    assert corners(drawn(drive, "light")["light_red", 0])[1:3] == [0, 2]
    assert not drive.all("debug/lane_marker")

    drive.set({"debug_params.publish_debug_map": True, "debug_params.publish_debug_route": False})
    drive.tick()
    assert (len(drawn(drive, "lane")), len(drive.all("debug/route_marker"))) == (12, 1)


def test_the_plan_is_drawn_in_the_colours_of_its_speed_with_the_neighbours(tmp_path):
    drive = Drive(tmp_path, {"velocity_smoothing_window": 1})
    drive.planner.ego = ahead([15] * 40 + [0] * 40)
    drive.objects = [aw.tracked(1, at(30, 5, math.pi / 2))]
    drive.tick()

    plan = drawn(drive, "plan")
    fast, slow = plan["plan", 0].colors[0], plan["plan", 0].colors[79]
    assert fast.g > 0.8 > fast.r and slow.r > 0.8 > slow.g
    assert corners(plan["ego", 0]) == [8.9, -0.948, 0.1, 13.79, 0.948, 0.1]
    assert corners(drawn(drive, "neighbor")["neighbor", 0]) == [29, 3, 0.1, 31, 7, 0.1]
    assert len(drawn(drive, "neighbor")["prediction", 0].points) == 80
    assert ("denoising", 10) in drawn(drive, "denoising")


def test_no_marker_is_sent_without_a_subscriber(tmp_path):
    drive = Drive(tmp_path, {"debug_params.publish_debug_map": True})
    drive.world.unwatched = {each.topic for each in drive.world.host.publishers if each.topic.endswith("_marker")}
    drive.tick()
    assert len(drive.world.unwatched) == 7
    assert drive.all("output/trajectory")
    assert not any(drive.all(topic) for topic in drive.world.unwatched)


def test_installed_definitions_win_and_their_candidates_get_a_turn_command(tmp_path):
    name = "autoware_internal_planning_msgs/msg/CandidateTrajectory"
    installed = tmp_path / f"share/{name}.msg"
    installed.parent.mkdir(parents=True)
    installed.write_text(f"{DEFINITIONS[name]}\nautoware_vehicle_msgs/TurnIndicatorsCommand turn_indicators_command\n")
    program = """
from pathlib import Path
from support.autoware import Drive
drive = Drive(Path.cwd())
drive.planner.logits = [0, 0, 0, 9, 0]
drive.tick()
print(drive.last("output/trajectories").candidate_trajectories[0].turn_indicators_command.command)
"""
    environment = {**os.environ, "AMENT_PREFIX_PATH": str(tmp_path), "PYTHONPATH": f"{ROOT}:{ROOT / 'test'}"}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True) == "3\n"
