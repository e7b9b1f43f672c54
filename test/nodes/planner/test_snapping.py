"""Planning from the previous plan's nearest pose."""

import math

import numpy as np
import pytest

from support.autoware import Drive, ahead, at, pose_values
from tt_policy_nodes.messages.codec import nanoseconds

SNAP = "ego_snap_to_prev_trajectory."


def snapping(folder, latency=0.0, **parameters):
    """After a first plan from (10, 0), with a point every 0.5 m."""
    drive = Drive(folder, {f"{SNAP}enable": True, **parameters}, latency)
    drive.tick()
    assert not drive.all("debug/snapped_pose")
    return drive


def first_point(drive):
    return pose_values(drive.last("output/trajectory").points[0].pose)


def test_a_pose_near_the_plan_serves_for_all_of_the_tick(tmp_path):
    drive = snapping(tmp_path)
    drive.pose = at(10.6, 0.1, math.radians(4.9), z=0.25)
    drive.tick()
    assert first_point(drive) == pytest.approx(at(11.1, 0, z=0.25))
    np.testing.assert_allclose(drive.scene["ego_agent_past"][:2], [[-0.6, 0, 1, 0], [0, 0, 1, 0]], atol=1e-6)
    pose, time = drive.last("debug/snapped_pose"), drive.last("debug/snap_interpolation_time")
    assert pose_values(pose.pose) == pytest.approx(at(10.6, 0)) and time.data == pytest.approx(0.12)
    assert pose.header.frame_id == "map"
    assert nanoseconds(pose.header.stamp) == nanoseconds(drive.last("output/trajectory").header.stamp)


@pytest.mark.parametrize(
    ("pose", "parameters", "snaps"),
    [
        (at(10.5, 0.31), {}, False),
        (at(10.5, 0.25), {f"{SNAP}max_position_error_m": 0.25}, True),
        (at(10.5, 0, math.radians(5.1)), {}, False),
        (at(10.5, 0, math.radians(356)), {}, True),
        (at(13.5, 0), {}, False),
        (at(13.5, 0), {f"{SNAP}max_search_segment_count": 500}, True),
        (at(10.5, 0.1), {f"{SNAP}enable": False}, False),
    ],
)
def test_beyond_a_limit_the_measured_pose_is_used(tmp_path, pose, parameters, snaps):
    drive = snapping(tmp_path, **parameters)
    drive.pose = pose
    drive.tick()
    assert len(drive.all("debug/snapped_pose")) == snaps
    yaw = 2 * math.atan2(pose[5], pose[6])
    measured = pose[0] + 0.5 * math.cos(yaw), pose[1] + 0.5 * math.sin(yaw)
    assert first_point(drive)[:2] == pytest.approx((pose[0] + 0.5, 0) if snaps else measured)


def test_the_heading_is_interpolated_and_the_forced_stop_is_not_followed(tmp_path):
    drive = Drive(tmp_path, {f"{SNAP}enable": True, "velocity_smoothing_window": 1})
    drive.planner.ego = ahead([5, 0, *[5] * 78])  # the published trajectory ends at its first point
    drive.planner.ego[2:, 2:] = math.cos(0.1), math.sin(0.1)
    drive.tick()
    drive.pose = at(10.75, 0.1)
    drive.tick()
    assert pose_values(drive.last("debug/snapped_pose").pose) == pytest.approx(at(10.75, 0, 0.05), abs=1e-6)
    assert drive.last("debug/snap_interpolation_time").data == pytest.approx(0.25)


def test_with_shift_x_the_middle_of_the_vehicle_is_snapped(tmp_path):
    drive = snapping(tmp_path, shift_x=True, wheel_base=3.0, front_overhang=1.5, rear_overhang=0.5)
    drive.pose = at(10.5, -0.35, math.radians(4))  # too far at base_link, and 0.21 m aside in the middle
    drive.tick()
    assert first_point(drive) == pytest.approx(at(10.5 + 2 * math.cos(math.radians(4)) - 2 + 0.5, 0))


def test_ticks_during_a_plan_snap_to_the_last_finished_one(tmp_path):
    drive = snapping(tmp_path, latency=0.25)
    drive.pose = at(10.5, 0.1)
    drive.tick(2)
    assert not drive.all("debug/snapped_pose")
    drive.tick(3)
    assert [time.data for time in drive.all("debug/snap_interpolation_time")] == pytest.approx([0.1] * 3)


@pytest.mark.parametrize("change", [{"shift_x": True, "wheel_base": 2.79}, {"model.later_revision": True}])
def test_a_new_model_or_frame_forgets_the_previous_plan(tmp_path, change):
    drive = snapping(tmp_path)
    assert drive.set(change) == (True, "")
    drive.tick()
    assert not drive.all("debug/snapped_pose")
