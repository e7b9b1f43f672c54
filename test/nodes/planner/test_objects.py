"""Which objects the model is told of, and the state in which they are published."""

import math

import numpy as np
import pytest

from support import autoware as aw
from support.autoware import Drive, at, pose_values
from tt_policy_nodes.messages.codec import SECOND

REMAP, RESAMPLE = "remap_unsupported_objects_to_pedestrian", "object_motion_resampling.enable"
UNKNOWN, CAR, PEDESTRIAN, HAZARD = 0, 1, 7, 9
BOX, CYLINDER, POLYGON = 0, 1, 2


def published(drive):
    return {int(each.object_id.uuid[-1]): each for each in drive.last("output/predicted_objects").objects}


def size(shape):
    return shape.dimensions.x, shape.dimensions.y, shape.dimensions.z


@pytest.mark.parametrize("resamples", [False, True])
@pytest.mark.parametrize("remaps", [False, True])
def test_every_label_and_shape_is_used_dropped_or_remapped(tmp_path, remaps, resamples):
    drive = Drive(tmp_path, {REMAP: remaps, RESAMPLE: resamples})
    cases = [(label, shape) for label in [*range(12), 200] for shape in (BOX, CYLINDER, POLYGON)]
    drive.objects = [
        aw.tracked(number, at(11 + number, 0), labels=[(label, 1.0)], shape=shape)
        for number, (label, shape) in enumerate(cases)
    ]
    drive.tick()

    expected = {}
    for number, (label, shape) in enumerate(cases):
        if remaps and label in (UNKNOWN, HAZARD, 200):
            expected[number] = PEDESTRIAN, BOX, (4, 2, 1.5) if shape == BOX else (0.5, 0.5, 0.5)
        elif CAR <= label <= PEDESTRIAN and shape != POLYGON:
            expected[number] = label, shape, (4, 2, 1.5)
    found = {key: (it.classification[0].label, it.shape.type, size(it.shape)) for key, it in published(drive).items()}
    assert found == expected
    rows = drive.scene["neighbor_agents_past"][: len(expected), -1]
    assert rows[:, [7, 6]].tolist() == [list(sizes[:2]) for _, _, sizes in expected.values()]
    assert rows[:, 9].tolist() == [label == PEDESTRIAN for label, _, _ in expected.values()]
    assert sum("get one of 0.5 m" in text for _, text in drive.world.log) == remaps


def test_only_the_most_probable_label_decides_and_the_switch_acts_while_running(tmp_path):
    drive = Drive(tmp_path)
    drive.objects = [
        aw.tracked(1, at(11, 0), labels=[(UNKNOWN, 0.625), (CAR, 0.375)], shape=POLYGON),
        aw.tracked(2, at(12, 0), labels=[(UNKNOWN, 0.375), (CAR, 0.625)]),
        aw.tracked(3, at(13, 0), labels=[]),
    ]
    drive.objects[0]["shape"]["footprint"] = {"points": [{"x": 1.0}]}
    drive.tick()
    assert list(published(drive)) == [2]

    assert drive.set({REMAP: True}) == (True, "")
    drive.tick(tracked_objects=None)
    labels = {key: [(it.label, it.probability) for it in each.classification] for key, each in published(drive).items()}
    assert labels == {1: [(PEDESTRIAN, 0.625), (CAR, 0.375)], 2: [(UNKNOWN, 0.375), (CAR, 0.625)]}
    assert not published(drive)[1].shape.footprint.points

    drive.set({REMAP: False})
    drive.tick(3)
    assert list(published(drive)) == [2]
    filters = [text for _, text in drive.world.log if "are used" in text]
    assert ["count as pedestrians" in text for text in filters] == [False, True, False]


@pytest.mark.parametrize(("late", "moved"), [(0.2, 3.0), (0.8, 7.5), (-0.1, -1.5)])
@pytest.mark.parametrize("resamples", [False, True])
def test_an_object_is_published_where_it_is_at_the_stamp(tmp_path, late, moved, resamples):
    drive = Drive(tmp_path, {RESAMPLE: resamples})
    car = aw.tracked(1, at(20, 1, math.pi / 2, z=0.7), (15, 0.25))
    drive.tick(tracked_objects=aw.objects(drive.next_time - round(late * SECOND), [car]))
    state = published(drive)[1].kinematics
    expected = at(20, 1 + moved * resamples, math.pi / 2, z=0.7)
    assert pose_values(state.initial_pose_with_covariance.pose) == pytest.approx(expected)
    linear = state.initial_twist_with_covariance.twist.linear
    assert (linear.x, linear.y) == (15, 0 if resamples else 0.25)


def test_between_two_observations_the_later_one_gives_what_is_not_resampled(tmp_path):
    drive = Drive(tmp_path, {RESAMPLE: True})
    for number in range(5):  # each 0.15 s ahead of its odometry, and reversing
        car = aw.tracked(1, at(20 - number, 0, z=number), (-10 - number, 0), size=(4 + number, 2))
        car["kinematics"]["pose_with_covariance"]["covariance"] = np.full(36, number)
        car["kinematics"]["twist_with_covariance"]["twist"]["angular"]["x"] = float(number)
        drive.tick(tracked_objects=aw.objects(drive.next_time + 150_000_000, [car]))
    car = published(drive)[1]
    pose, twist = car.kinematics.initial_pose_with_covariance, car.kinematics.initial_twist_with_covariance.twist
    assert (pose.pose.position.x, twist.linear.x) == pytest.approx((17.5, -12.5))
    assert (pose.pose.position.z, pose.covariance[0], twist.angular.x, car.shape.dimensions.x) == (3, 3, 3, 7)


def test_a_message_that_comes_out_of_order_changes_no_object(tmp_path):
    drive = Drive(tmp_path, {RESAMPLE: True})
    drive.tick(tracked_objects=aw.objects(drive.next_time, [aw.tracked(1, at(20, 0))]))
    drive.tick(tracked_objects=aw.objects(drive.next_time - 150_000_000, [aw.tracked(2, at(30, 0))]))
    assert list(published(drive)) == [1] and len(drive.all("output/trajectories")) == 2


def test_forty_observations_reach_the_first_row_when_they_are_dense(tmp_path):
    drive = Drive(tmp_path, {RESAMPLE: True, "objects_timeout_seconds": 0.0, "odometry_timeout_seconds": 0.0})
    start = drive.next_time
    for number in range(45):  # 80 ms apart, and said to stand, so that extrapolation cannot find the first row
        time = start + number * 80_000_000
        car = aw.tracked(1, at(20 + 0.8 * number, 0))
        drive.tick(odometry=aw.odometry(time, drive.pose), tracked_objects=aw.objects(time, [car]))
    np.testing.assert_allclose(np.diff(drive.scene["neighbor_agents_past"][0, :, 0]), 1, atol=1e-4)
