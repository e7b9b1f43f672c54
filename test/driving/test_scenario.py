import math

import numpy as np
import pytest
import yaml

from support.autoware import lanes_in_a_row, straight_road
from support.paths import shared
from tt_policy_nodes.driving import Driver, load_scenario, town
from tt_policy_nodes.driving.route import Route
from tt_policy_nodes.driving.scenario import parse_scenario, shipped
from tt_policy_nodes.driving.stage import Stage
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.road import Road

PLAIN = {"map": "town", "route": [1, 2, 3, 5, 8], "start": {"along": 5}, "goal": {"along": 100}}
RED = [{"time": 0, "colour": "red"}]


def staged(**changes):
    return Stage(parse_scenario({**PLAIN, **changes}), town.lanelet_map())


def test_the_eight_shipped_scenarios_fit_the_town():
    assert [Driver().stage(name).scenario.name for name in shipped()] == [
        *("braking_leader", "crossing_pedestrian", "cut_in", "hazard_in_lane"),
        *("parked_car", "red_light", "start_from_rest", "stop_at_goal"),
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rout": [1]}, "has no key 'rout'. Did you mean 'route'"),
        ({"route": []}, "route is"),
        ({"route": [1, "two"]}, r"route\[1\] is 'two'"),
        ({"route": [1, 77]}, "route names the lanelet 77"),
        ({"route": [1, 3]}, "route has 3 after 1, but"),
        ({"map": "nowhere.osm"}, "map: The map .*nowhere.osm"),
        ({"map": None}, "leaves 'map' empty"),
        ({"version": 2}, "version is 2"),
        ({"start": {"left": 1}}, "start needs either 'along'"),
        ({"start": {"along": 5, "speed": "30 km/h"}}, "start.speed is '30 km/h'"),
        ({"start": {"x": 1e4, "y": 0}}, "start has an x and y that are over 50 m"),
        ({"goal": {"along": 500}}, "goal is 500.0 m along the route, which runs from 0.0 to 165.4 m"),
        ({"goal": {"along": 2}}, "goal must lie farther"),
        ({"finish": "halt"}, "finish cannot be 'halt'"),
        ({"time_limit": 1e9}, "time_limit is"),
        ({"latency": 100}, "latency is 100"),
        ({"route": [1, 2], "measured_from": "stop_line"}, "measured_from is stop_line, and the route has no"),
        ({"objects": [{"along": 9}, {"along": 9, "label": "deer"}]}, r"objects\[1\].label cannot be 'deer'"),
        ({"objects": [{"along": 9, "width": 0}]}, r"objects\[0\].width is 0"),
        ({"objects": [{"along": 9, "route": [99]}]}, r"objects\[0\].route names the lanelet 99"),
        ({"objects": [{"along": 9, "name": "a"}] * 2}, r"objects\[1\].name is 'a'"),
        ({"objects": [{"along": 9, "script": [{"time": 1}]}]}, r"objects\[0\].script\[0\] needs 'speed' or 'left'"),
        ({"lights": [{"phases": RED * 2}]}, r"lights\[0\].phases has time 0 after 0"),
        ({"lights": [{"phases": [{"time": 0, "colour": "blue"}]}]}, r"phases\[0\].colour cannot be 'blue'"),
        ({"lights": [{"group": 5, "phases": RED}]}, r"lights\[0\].group is 5, .* Known: 100"),
        ({"lights": [{"phases": RED}] * 2}, r"lights\[1\] is for the light 100"),
        ({"limits": {"ade_3s": 1}}, "limits: there is no measure 'ade_3s'"),
    ],
)
def test_a_wrong_scenario_is_refused_by_its_key(tmp_path, changes, words):
    (tmp_path / "wrong.yaml").write_text(yaml.safe_dump({**PLAIN, **changes}))
    with pytest.raises(ConfigError, match=f"wrong.*{words}"):
        Driver().stage(tmp_path / "wrong.yaml")


def test_a_file_is_read_as_people_save_it_and_its_map_lies_beside_it(tmp_path):
    (tmp_path / "Straße 1.osm").write_text(straight_road())
    text = (
        "Map: Straße 1.osm\r\nroute: 1\r\nstart: {x: '7.5', y: 1}\r\ngoal: {along: 40}\r\nFinish: STOP\r\nobjects:\r\n"
    )
    (tmp_path / "mine.yml").write_bytes(text.encode("utf-8-sig"))
    stage = Driver().stage(tmp_path / "mine.yml")
    assert (stage.scenario.name, stage.scenario.finish, *stage.start.pose) == ("mine", "stop", 7.5, 1, 0)


def test_without_a_map_of_its_own_a_scenario_takes_the_nodes(tmp_path):
    (tmp_path / "road.osm").write_text(straight_road())
    scenario = load_scenario("red_light").model_copy(update={"map": None, "route": (1, 2, 3)})
    with pytest.raises(ConfigError, match="map is missing"):
        Driver().stage(scenario)
    stage = Driver(ros_args=["-p", f"map_path:={tmp_path / 'road.osm'}"]).stage(scenario)
    assert stage.start.pose[0] == pytest.approx(50 - 45) and list(stage.signals) == [900]


def test_a_script_changes_speed_and_offset_evenly_from_when_it_begins():
    script = [{"time": 2, "speed": 6}, {"time": 4, "speed": 0, "left": 0}, {"time": 6, "left": 3}]
    stage = staged(objects=[{"along": 60, "speed": 6, "script": script}])  # on the straight, which runs along x

    def state(seconds, begun):
        obstacles, _ = stage.obstacles(seconds, [begun])
        return [*(obstacles.poses[0] - stage.route.poses(60)), *obstacles.rates[0, :2]]

    assert state(3, 0) == pytest.approx([12 + 4.5, 0, 0, 3, 0], abs=0.02)
    assert state(5, 0) == pytest.approx([18, 1.5, math.pi / 2, 0, 1.5], abs=0.02)
    assert state(4, 1) == pytest.approx([6 + 12 + 4.5, 0, 0, 3, 0], abs=0.02)
    assert state(3, math.inf) == pytest.approx([18, 0, 0, 6, 0], abs=0.02)


def test_a_light_is_green_until_its_first_phase():
    stage = staged(lights=[{"phases": [*RED, {"time": 3, "colour": "amber"}]}])
    colours = [stage.colours(*it)[100] for it in ((-1, {100: 0}), (3, {100: 0}), (3, {100: 1}), (3, {100: math.inf}))]
    assert colours == [1, 2, 1, 3] and staged().colours(0, {}) == {100: 3}


def test_places_and_poses_on_a_route_of_a_real_map_are_each_others_inverse():
    lanelet_map = read_osm(shared("data/maps/intersection.osm"))
    route = Route(lanelet_map, [lane.id for lane in lanes_in_a_row(Road(lanelet_map), most=6)])
    for along in np.linspace(-5, route.length + 5, 40):
        found = route.places(route.poses([along], 1.0)[:, :2], along)
        assert np.ravel(found) == pytest.approx([along, 1], abs=0.3)
