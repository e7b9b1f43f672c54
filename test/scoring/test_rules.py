"""Plans that are rigged to break one rule fail for that reason, and for no other."""

import math

import numpy as np
import pytest

from support import autoware as aw
from support.paths import oracle, shared
from support.recorded_drive import cruising
from tt_policy_nodes.driving import town
from tt_policy_nodes.planner.maps.archive import read_archive
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.scoring.road import RoadRules

FRONT, SIDE = 3.79, 0.948  # of the sample vehicle, from base_link
RED, GREEN = [(1, 1, 2, 1.0)], [(3, 1, 2, 1.0)]
STANDING = cruising(0, x=20)


def setting_off(speed=5.0, x=20.0):
    return lambda now: cruising(speed, x - speed * now)


def test_a_sound_plan_passes_with_its_margins(scored):
    result = scored(objects=lambda now: [aw.tracked(1, aw.at(30 + 5 * now, 0))], lamps=lambda now: {900: GREEN})
    assert result, result
    assert result["clearance"] == pytest.approx(20 - 2 - FRONT) and result["road_border"] == pytest.approx(2 - SIDE)
    assert [result[name] for name in ("collisions", "off_road", "red_lights", "speeding")] == [0] * 4


@pytest.mark.parametrize("label", [1, 9, 42])
def test_a_plan_that_hits_an_object_of_any_class_fails_for_that(scored, label):
    parked = aw.tracked(7, aw.at(40, 0), labels=[(label, 1.0)])
    result = scored(STANDING, setting_off(3), objects=lambda now: [parked])
    assert result.failures == ["collisions"] and result["clearance"] == 0
    first = result.measures["collisions"]
    assert (first.value, first.time, first.ahead) == (7, 3, 4.8)  # 14.21 m at 3 m/s; objects end at 14 s
    assert first.detail.endswith("07") and [contact.value for contact in result.contacts] == [7]


def test_objects_are_taken_where_they_are_at_each_points_own_time(scored):
    def crossing(at):
        return lambda now: [aw.tracked(1, aw.at(42, 8 * (now - at), math.pi / 2), size=(1, 1))]

    assert scored(objects=crossing(at=6)).failures == ["collisions"]
    assert scored(objects=crossing(at=9))["collisions"] == 0


def test_an_object_between_two_messages_is_interpolated(scored):
    def leader(now):
        return [aw.tracked(1, aw.at(30 + 5 * now, 0, math.pi * round(now * 2)))]  # no twist, and its yaw flips

    assert scored(objects=leader)["clearance"] == pytest.approx(18 - FRONT)


def test_cylinders_and_polygons_have_their_own_outlines(scored):
    cylinder = aw.tracked(1, aw.at(20 + FRONT + 3, SIDE + 4), size=(2, 0), shape=1)
    assert scored(STANDING, objects=lambda now: [cylinder])["clearance"] == pytest.approx(4, abs=0.005)
    polygon = aw.tracked(1, aw.at(40, 0, math.pi / 2), size=(0, 0), shape=2)
    polygon["shape"]["footprint"] = {"points": [{"x": x, "y": y} for x, y in ((0, 10), (1, 0), (-1, 0))]}
    assert scored(STANDING, objects=lambda now: [polygon])["clearance"] == pytest.approx(10 - FRONT)


def test_traffic_that_runs_through_the_vehicle_from_behind_is_listed_apart(scored):
    def traffic(now):
        return [aw.tracked(1, aw.at(5 * now, 0), (5, 0)), aw.tracked(2, aw.at(100 + 5 * now, 0))]

    def stopping(now):
        return cruising(0, x=10 + 5 * now)

    result = scored(plan=stopping, objects=traffic)
    assert result and result["collisions"] == 0 and result["rear_contacts"] == 10 and result["clearance"] > 80
    assert [contact.name for contact in result.contacts] == ["rear_contacts"]


def test_reversing_into_a_parked_car_is_a_collision(scored):
    result = scored(STANDING, setting_off(-1), objects=lambda now: [aw.tracked(1, aw.at(14, 0))])
    assert result.failures == ["collisions"] and result["rear_contacts"] == 0


def test_objects_that_share_a_uuid_are_not_taken_for_one_that_moves(scored):
    def beside(now):
        pair = [aw.tracked(0, aw.at(22, side), size=(1, 1)) for side in (-3, 3)]
        return pair[:: 1 if round(now * 2) % 2 else -1]

    assert scored(STANDING, objects=beside)["clearance"] == pytest.approx(2.5 - SIDE)


def test_a_plan_that_runs_a_red_light_fails_for_that(scored):
    result = scored(STANDING, setting_off(), lamps=lambda now: {900: RED})
    assert result.failures == ["red_lights"]
    assert "runs the red light 900, 5.3 s into the plan at 3.00 s" in str(result)  # 26.21 m at 5 m/s


def test_a_horizon_spares_the_far_end_of_plans_but_not_their_errors(scored):
    result = scored(STANDING, setting_off(), lamps=lambda now: {900: RED}, settings={"horizon": 5.2, "pictures": True})
    assert result and result["fde_8s"] == pytest.approx(40) and result.pictures, result


@pytest.mark.parametrize(("red_until", "runs"), [(7.2, 0), (7.3, 5)])
def test_the_light_counts_as_it_is_when_the_front_crosses(scored, red_until, runs):
    result = scored(lamps=lambda now: {900: RED if now < red_until else GREEN}, rate=10)  # it crosses at 7.24 s
    assert result["red_lights"] == runs


def test_stopping_on_the_line_or_crossing_it_backwards_is_no_run(scored):
    def up_to_the_line(now):
        return lambda seconds: (min(40 + seconds - now, 50 - FRONT), 0, 0)

    def oncoming(seconds):
        return 90 - 5 * seconds, 0, math.pi

    assert scored(cruising(0, x=40), up_to_the_line, lamps=lambda now: {900: RED})["red_lights"] == 0
    assert scored(oncoming, lamps=lambda now: {900: RED})["red_lights"] == 0


@pytest.mark.parametrize(("course", "runs"), [(0, False), (1, True)])
def test_a_green_arrow_frees_its_own_lane_only(scored, tmp_path, course, runs):
    (tmp_path / "town.osm").write_text(town.osm())
    left_arrow = [*RED, (3, 2, 2, 1.0)]
    result = scored(
        lambda seconds: town.COURSES[course].poses(50 + 5 * seconds),
        lamps=lambda now: {town.LIGHT: left_arrow},
        settings={"map_path": tmp_path / "town.osm"},
    )
    assert result["red_lights"] == 4 * runs


def test_a_light_whose_signal_was_not_recorded_is_not_taken_for_green(scored):
    assert "lacks the signal of light 900" in scored().measures["red_lights"].detail
    assert scored(settings={"limits": {"red_lights": 0}}).failures == ["red_lights"]


@pytest.mark.parametrize(
    ("y", "failures"), [(-0.8, []), (-0.9, ["road_border"]), (-2, ["road_border", "off_road"]), (1.5, ["off_road"])]
)
def test_a_plan_that_leaves_the_road_fails_for_that_with_a_border_or_without(scored, y, failures):
    result = scored(plan=lambda now: cruising(y=y))
    assert result.failures == failures and result["road_border"] == pytest.approx(max(2 + y - SIDE, 0))


def test_one_point_near_a_border_is_found_among_many(scored):
    def swerving(now):
        return lambda seconds: (10 + 5 * seconds, -0.5 * (now == 7 and abs(seconds - 9.3) < 0.05), 0)

    border = scored(plan=swerving).measures["road_border"]
    assert (border.value, border.time, border.ahead) == (pytest.approx(1.5 - SIDE), 7, 2.3)


def test_a_plan_over_the_speed_limit_fails_for_that(scored):
    result = scored(cruising(12))
    assert result.failures == ["speeding"] and result["speeding"] == pytest.approx(2)


def test_comfort_has_the_values_of_a_circle_and_of_a_cubic(scored):
    def circle(seconds):
        return 10 * math.sin(0.6 * seconds), -10 * math.cos(0.6 * seconds), 0.6 * seconds

    result = scored(circle, settings={"map_path": None})
    assert result.failures == ["lateral_acceleration"]
    assert (result["lateral_acceleration"], result["yaw_rate"]) == pytest.approx((3.6, 0.6), abs=1e-4)

    result = scored(plan=lambda now: lambda seconds: (10 * (seconds - now) - (seconds - now - 3) ** 3 / 12, 0, 0))
    values = [result[name] for name in ("acceleration", "deceleration", "jerk")]
    assert values == pytest.approx([2.85 / 2, 4.95 / 2, 0.5], abs=1e-3)


def test_the_jump_is_between_two_plans_at_the_same_instants(scored):
    assert scored()["jump"] == pytest.approx(0, abs=1e-9)
    jump = scored(plan=lambda now: cruising(y=0.4 * (now >= 6))).measures["jump"]
    assert (jump.value, jump.time) == (pytest.approx(0.4), 6)


def test_the_vehicle_is_that_of_the_parameters(scored):
    words = ["-p", "right_overhang:=0.628", "-p", "front_overhang:=3.0"]
    result = scored(STANDING, objects=lambda now: [aw.tracked(1, aw.at(40, 0))], settings={"ros_args": words})
    assert (result["road_border"], result["clearance"]) == pytest.approx((1.5 - SIDE, 16 - FRONT))


def test_a_map_message_has_the_stop_lines_of_its_file():
    from_file, from_message = read_osm(oracle("planner/map.osm")), read_archive(oracle("planner/map.bin").read_bytes())
    lines = [{lane.id: lane.stop_line.id for lane in it.lanelets if lane.stop_line} for it in (from_file, from_message)]
    assert lines[0] == lines[1] and lines[0]


def test_each_lane_with_a_light_on_a_real_map_crosses_its_stop_line():
    road = RoadRules(read_osm(shared("data/maps/intersection.osm")))
    assert len(road.stop_lines) >= 10
    for line in road.stop_lines:
        path = line.points.mean(axis=0) + np.outer((-1, 1), line.forward)
        bound = line.lanes[0].left.points[:, :2]
        assert (line, pytest.approx(0.505, abs=0.1)) in list(road.crossings(path))
        assert line.forward @ (bound[1] - bound[0]) > 0.7 * np.linalg.norm(bound[1] - bound[0])
