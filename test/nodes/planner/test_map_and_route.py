"""What the node makes of its map, its route and the lights along it."""

import pytest

from support import autoware as aw
from support.autoware import NODE, Drive, at
from support.paths import oracle, shared
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.road import Road

OK, WARN, ERROR = 0, 1, 2


def test_unknown_lanelets_of_a_route_are_skipped_and_named(tmp_path):
    drive = Drive(tmp_path)
    drive.tick(route=aw.route([1, 77, 2], at(100, 0)))
    assert (drive.plans, drive.status.level, drive.status.valid_route_count) == (1, WARN, "2")
    assert "skipped: 77" in drive.status.cause

    for lanelets, cause in (([77, 78], "lane of the map: 77, 78"), ([], "route is empty")):
        drive.tick(route=aw.route(lanelets, at(100, 0)))
        assert (drive.plans, drive.status.text) == (1, "Route is not on the map")
        assert cause in drive.status.cause


def test_a_drawn_centre_line_changes_no_tensor_unless_it_is_asked_for(tmp_path):
    drawn = '<way id="500"><nd ref="100"/><nd ref="201"/></way><relation id="1"><member role="centerline" ref="500"/>'
    (tmp_path / "drawn.osm").write_text(aw.straight_road().replace('<relation id="1">', drawn))
    drive = Drive(tmp_path)
    for change in ({}, {"map_path": str(tmp_path / "drawn.osm")}, {"map_use_waypoints": False}):
        assert drive.set(change)[0]
        drive.tick()
    plain, replaced, kept = drive.planner.scenes
    assert all((plain[name] == replaced[name]).all() for name in ("lanes", "route_lanes", "line_strings"))
    assert kept["route_lanes"][0, [0, -1], 1].tolist() == [2, -2]


def test_a_route_out_of_range_is_pointed_out(tmp_path):
    drive = Drive(tmp_path)
    drive.tick(route=aw.route([6], at(300, 0)))
    assert "No lane of the route is within 100 m" in drive.status.cause


def test_of_maps_that_come_faster_than_they_are_read_only_the_newest_waits(tmp_path):
    whole = oracle("planner/map.bin").read_bytes()
    drive = Drive(tmp_path, {"map_path": None}, latency=1.0)
    for length in (*range(1000, 1020), len(whole)):
        drive.send("vector_map", aw.map_message(whole[:length]))
    drive.world.advance(2.0)
    first, second = (text for _, text in drive.world.log if text.startswith((f"{NODE}/input/vector_map", "Loaded")))
    assert "at 1000 bytes" in first and second.startswith("Loaded a map")


def test_a_cut_off_map_is_named_and_a_whole_one_replaces_the_old(tmp_path):
    whole = oracle("planner/map.bin").read_bytes()
    drive = Drive(tmp_path, {"map_path": None})
    drive.pose = at(81230, 49875, z=40)
    drive.tick(vector_map=aw.map_message(whole[:50_000]), route=aw.route([1073, 1092], drive.pose))
    assert drive.status.text == "Map data not loaded" and "cut off" in drive.status.cause

    drive.tick(vector_map=aw.map_message(whole))
    assert drive.status.level == OK
    limit = drive.scene["lanes_speed_limit"].max()

    drive.tick(vector_map=aw.map_message(whole[:50_000]))
    assert drive.plans == 2 and "The earlier map stays in use" in drive.status.cause

    renamed = whole.replace(b"speed_limit", b"speed_limi_")
    drive.tick(vector_map=aw.map_message(renamed))
    assert (drive.status.level, drive.scene["lanes_speed_limit"].max()) == (OK, 0) and limit > 0


def test_a_light_on_the_route_without_a_signal_is_pointed_out(tmp_path):
    def warnings():
        return [text for _, text in drive.world.log if "no fresh signal" in text]

    drive = Drive(tmp_path)
    drive.tick(traffic_signals=aw.lights(drive.next_time, {900: [(3, 1, 2, 1.0)]}))
    assert (drive.status.unknown_route_light_count, warnings()) == ("0", [])
    drive.tick(5)
    assert (drive.status.level, drive.status.unknown_route_light_count) == (OK, "1")
    assert len(warnings()) == 1 and "900" in warnings()[0] and f"{NODE}/input/traffic_signals" in warnings()[0]

    drive.pose = at(120, 0)  # past the light
    drive.tick(60)
    assert (drive.status.unknown_route_light_count, len(warnings())) == ("0", 1)


@pytest.mark.parametrize(
    "name", ["crossing_mgrs", "intersection", "latlon_only", "overlap", "road_shoulder", "straight_2km"]
)
def test_real_maps_give_plans_along_a_route(tmp_path, small_planner, name):
    path = shared(f"data/maps/{name}.osm")
    lanes = aw.lanes_in_a_row(Road(read_osm(path)))
    with DeviceManager("torch") as device:
        drive = Drive(tmp_path, {"map_path": str(path), "model.base_model_directory": small_planner}, device=device)
        drive.send("route", aw.route([lane.id for lane in lanes], aw.start_of(lanes[-1])))
        for lane in lanes[:3]:
            drive.pose = aw.start_of(lane)
            drive.tick()
            assert drive.status.level == OK and int(drive.status.valid_route_count) > 0
    assert [len(trajectory.points) for trajectory in drive.all("output/trajectory")] == [80] * 3
