"""The parts of a scene that the oracle's map case does not reach. Expected values are worked out by hand."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.autoware import ARGUMENTS, at, straight_road
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.geometry import Pose, cut_smoothly
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.builder import Ego, Route, SceneBuilder, Vehicle
from tt_policy_nodes.planner.scene.lights import Lamp, Light, light_for
from tt_policy_nodes.planner.scene.neighbors import Neighbors, Objects
from tt_policy_nodes.planner.scene.road import Road

CONFIG = read_config(ARGUMENTS)
ORIGIN = Pose.of(at(0, 0))


def ns(seconds):
    return 1_700_000_000 * 10**9 + round(seconds * 1e9)


def build(folder, ticks, text=None, **switches):
    (folder / "map.osm").write_text(text or straight_road())
    builder = SceneBuilder(Vehicle(wheel_base=2.0))
    vars(builder).update(switches)
    for ego in ticks:
        builder.record(ego, None)
    return builder.build(CONFIG, Road(read_osm(folder / "map.osm")), Route([1, 2], ORIGIN), {}).tensors


def test_a_young_history_fills_the_first_rows_and_pads_the_reports_in_front(tmp_path):
    tensors = build(tmp_path, [Ego(ns(x / 10), Pose.of(at(x, 0)), turn_report=x + 1) for x in range(3)])
    assert tensors["ego_agent_past"][:, 0].tolist() == [-2, -1] + [0] * 29
    assert tensors["turn_indicators"].tolist() == [1] * 29 + [2, 3]
    assert {name: tensor.shape for name, tensor in tensors.items()} == CONFIG.input_shapes()


def test_interpolation_samples_by_stamp_and_holds_the_oldest_pose(tmp_path):
    poses = [(0.0, at(-5, 0, 1.0)), (0.0, at(-5, 0, 1.0)), (0.25, at(0, 0)), (0.25, at(0, 0))]
    history = build(tmp_path, [Ego(ns(time), Pose.of(pose)) for time, pose in poses], interpolate=True)[
        "ego_agent_past"
    ]
    assert history[:, 0] == pytest.approx([-5] * 28 + [-4, -2, 0])
    assert np.arctan2(history[:, 3], history[:, 2]) == pytest.approx([1] * 28 + [0.8, 0.4, 0])


@pytest.mark.parametrize(
    ("speed", "yaw_rate", "expected"),
    [(0.19, 0.5, (0, 0)), (2, 0.5, (math.atan(0.5), 0.5)), (1.9, -3, (-math.pi / 4, -0.95))],
)
def test_steering_follows_from_the_yaw_rate_of_a_moving_vehicle(tmp_path, speed, yaw_rate, expected):
    state = build(tmp_path, [Ego(0, ORIGIN, (speed, 0), (0.3, 0.4), yaw_rate)])["ego_current_state"]
    assert state == pytest.approx([0, 0, 1, 0, speed, 0, 0.3, 0.4, *expected])


@pytest.mark.parametrize(("limit", "expected"), [("36", 10), ("36.0 km/h", 10), ("25 mph", 11.176), ("", 0)])
def test_speed_limits_are_in_metres_a_second(tmp_path, limit, expected):
    tensors = build(tmp_path, [Ego(0, ORIGIN)], straight_road().replace('v="36"', f'v="{limit}"'))
    assert tensors["lanes_speed_limit"][0, 0] == pytest.approx(expected)
    assert tensors["lanes_has_speed_limit"][0, 0] == bool(expected)


def test_a_repeated_vertex_does_not_break_the_spline():
    line = np.array([(x, x * x / 50, 0.0) for x in range(0, 101, 10)])
    np.testing.assert_array_equal(cut_smoothly(line[[0, 1, 1, *range(2, 11)]], 20, 5), cut_smoothly(line, 20, 5))
    np.testing.assert_array_equal(cut_smoothly(line[[1] * 6], 20, 5), np.broadcast_to(line[1], (1, 20, 3)))


def test_a_planned_pose_goes_through_a_tilted_frame_and_comes_out_normalised():
    tilt = Rotation.from_euler("xyz", [0.1, -0.2, 2.5])
    pose = Pose.of([8e4, 5e4, 40, *tilt.as_quat()]).map_poses(np.array([3, 4, 0.3 * math.cos(1), 0.3 * math.sin(1)]))
    assert pose[:3] == pytest.approx(tilt.apply([3, 4, 0]) + np.array([8e4, 5e4, 40]), abs=1e-9)
    assert abs(pose[3:] @ (tilt * Rotation.from_euler("z", 1)).as_quat()) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    ("lamps", "direction", "expected"),
    [
        ([(1, 1, 1.0), (3, 3, 0.1)], "right", Light.GREEN),
        ([(1, 1, 0.1), (3, 3, 1.0)], "left", Light.RED),
        ([(2, 4, 0.5), (3, 3, 0.4)], "left", Light.AMBER),
        ([(1, 1, 1.0), (3, 0, 0.1)], "", Light.GREEN),
        ([(0, 1, 1.0)], "left", Light.UNKNOWN),
        ([(4, 1, 1.0)], "left", Light.NONE),
    ],
)
def test_a_lane_follows_its_arrow_then_the_circle_then_any_lamp(lamps, direction, expected):
    assert light_for([Lamp(*lamp) for lamp in lamps], direction) == expected


def seen(time, x=0.0, yaw=0.0, speed=0.0, yaw_rate=0.0, ids="a"):
    rows = np.ones((len(ids), 1))
    return Objects(ns(time), ids, rows * at(x, 0, yaw), rows * (speed, 0, yaw_rate), rows * (2, 4), rows[:, 0] * 0)


def history(messages, time, max_extrapolation=0.5):
    neighbors = Neighbors(max_extrapolation)
    for message in messages:
        neighbors.update(message)
    return neighbors.tensor(ORIGIN, ns(time), 1)[0][0]


def test_by_tick_a_repeated_message_counts_and_an_absent_track_is_forgotten():
    assert history([seen(0, 1), seen(1, 2), seen(1, 2)], 1, None)[:, 0].tolist() == [1] * 29 + [2, 2]
    assert history([seen(0, 1), seen(1, ids=""), seen(2, 2)], 2, None)[:, 0].tolist() == [2] * 31


def test_resampling_interpolates_and_extends_a_track_only_so_far():
    rows = history([seen(0, 0, speed=10), seen(0.25, 2.5, speed=20)], 1.0)
    before, between, after = [0] * 15 + [-5, -4, -3, -2, -1], [0, 1, 2], [3.5, 5.5, 7.5, 9.5, 11.5, 12.5, 12.5, 12.5]
    assert rows[:, 0] == pytest.approx(before + between + after, abs=1e-6)
    assert rows[:, 4] == pytest.approx([10] * 21 + [14, 18] + [20] * 8)


def test_extrapolation_takes_equal_euler_steps():
    x, y, cos, sin = history([seen(0, speed=-10, yaw_rate=1)], 0.2)[-1, :4]
    assert (x, y, math.atan2(sin, cos)) == pytest.approx((-1 - math.cos(0.1), -math.sin(0.1), 0.2))


def test_a_flipped_heading_snaps_to_the_nearer_sample():
    rows = history([seen(0, yaw=0, speed=3), seen(0.3, yaw=math.pi, speed=-4)], 0.3)[-4:]
    assert rows[:, 2] == pytest.approx([1, 1, -1, -1])
    assert rows[:, 4] == pytest.approx([3, 3, -4, -4])


def test_resampling_remembers_an_absent_track_for_three_seconds():
    assert not history([seen(0, 1), seen(1, ids="")], 1).any()
    assert history([seen(0, 1), seen(1, ids=""), seen(2, 3)], 2)[[0, 20, 30], 0] == pytest.approx([1, 2, 3])
    assert history([seen(0, 1), seen(3.1, ids=""), seen(3.2, 3)], 3.2)[:, 0].tolist() == [3] * 31


def test_resampling_skips_an_old_message_but_starts_anew_after_a_much_older_one():
    assert history([seen(5, 1), seen(4, 9)], 5)[:, 0].tolist() == [1] * 31
    assert history([seen(5, 1), seen(1, 9)], 1)[:, 0].tolist() == [9] * 31
