"""The simulation and its verdicts, with rigged candidates in place of a planner."""

import numpy as np
import pytest

from support.autoware import straight_road
from support.host import World
from support.recorded_drive import cruising, points
from tt_policy_nodes.driving.car import Car, Path
from tt_policy_nodes.driving.judge import PERIOD
from tt_policy_nodes.driving.scenario import parse_scenario
from tt_policy_nodes.driving.simulation import Simulation
from tt_policy_nodes.driving.stage import Stage
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import header, make
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.builder import Vehicle

FRONT = 3.79
RED = {"phases": [{"time": 0, "colour": "red"}]}


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    path = tmp_path_factory.mktemp("road") / "road.osm"
    path.write_text(straight_road())
    return read_osm(path)


def driven(road, speed=lambda x: 8.0, y=0.0, **changes):
    """The first candidate goes at `speed(x)` along the line `y`. The second would leave the road."""
    scenario = parse_scenario({"route": [1, 2], "start": {"along": 30}, "goal": {"along": 55}, **changes})
    world = World()
    world.published = lambda *message: None  # decoding them would take longer than the drive
    host = world.add_host("world")
    simulation = Simulation(host, Stage(scenario, road), Vehicle(), scenario.limits, lambda name: f"/{name}")
    host.timer(PERIOD, simulation.step)
    while not simulation.judge.ending:
        x = simulation.car.pose[0]
        motions = cruising(speed(x), x, y), cruising(9, x, 9)
        candidates = [{"header": header(world.time), "points": points(it, 0, np.arange(1, 9) / 2)} for it in motions]
        world.send("/output/trajectories", make(autoware.CANDIDATE_TRAJECTORIES, candidate_trajectories=candidates))
        world.advance(0.1)
    return simulation.score()


def stopping_at(stop):
    return lambda x: min(8.0, max(stop - x, 0.0) ** 0.5 * 1.5, max(stop - x, 0.0) * 1.5)


def test_a_sound_drive_follows_the_first_candidate_and_passes(road):
    result = driven(road, objects=[{"along": 50, "left": 3}])
    assert result and result.summary == "The car reached its goal.", result
    assert (result["clearance"], result["lane_margin"], result["acceleration"]) == pytest.approx((1.152, 1.052, 2.5))


@pytest.mark.parametrize(
    ("rigging", "failure", "words"),
    [
        ({"objects": [{"along": 45, "label": "hazard", "shape": "polygon"}]}, "collisions", "hit hazard 0."),
        ({"lights": [RED]}, "red_lights", "ran the red light"),
        ({"y": 2.0, "limits": {"lateral_acceleration": "none"}}, "off_road", "left the road"),
        ({"y": -1.0}, "road_border", "too near a road border"),
        ({"y": 0.5, "limits": {"lane_margin": 0.8}}, "lane_margin", "left its lane"),
        ({"speed": lambda x: 0.0, "limits": {"stuck": 2}}, "stuck", "got stuck 30 m along"),
        ({"time_limit": 2}, "goal_distance", "still 20 m from its goal"),
        ({"speed": lambda x: 12.0, "start": {"along": 50, "speed": 12}}, "speeding", "reached its goal"),
        ({"finish": "stop", "goal": {"along": 35}}, "goal_distance", "drove past its goal"),
        ({"finish": "stop", "goal": {"along": 35}, "speed": stopping_at(40)}, "goal_distance", "m past its goal"),
        ({"finish": "stop", "goal": {"along": 35}, "time_limit": 2}, "goal_distance", "did not stop"),
    ],
)
def test_a_rigged_drive_fails_for_its_own_reason(road, rigging, failure, words):
    result = driven(road, **rigging)
    assert result.failures == [failure] and words in result.summary, result


def test_a_stop_at_the_goal_passes(road):
    result = driven(road, stopping_at(40), finish="stop", goal={"along": 40})
    assert result and result["goal_distance"] < 1, result


def test_waiting_at_a_red_light_is_not_being_stuck(road):
    result = driven(road, stopping_at(49 - FRONT), lights=[RED], start={"along": 40}, time_limit=8, limits={"stuck": 1})
    assert result.failures == ["goal_distance"] and result["stuck"] < 0.2, result


@pytest.mark.parametrize(("finish", "failures"), [("reach_or_wait", []), ("reach", ["goal_distance"])])
def test_waiting_behind_an_obstacle_passes_only_where_the_scenario_says_so(road, finish, failures):
    result = driven(road, lambda x: 0.0, objects=[{"along": 42}], finish=finish, time_limit=6, limits={"stuck": 1})
    assert result.failures == failures, result


def test_a_script_that_runs_into_the_car_from_behind_does_not_fail_it(road):
    result = driven(road, objects=[{"along": 20, "speed": 9}])
    assert result and (result["rear_contacts"], result["collisions"]) == (1, 0), result


def test_scripts_and_lights_can_wait_for_the_car(road):
    walker = {
        "label": "pedestrian",
        "along": 52,
        "left": -3,
        "script": [{"time": 1, "left": 0}, {"time": 2, "left": 3}],
    }
    assert driven(road, objects=[walker])
    assert driven(road, objects=[{**walker, "begins_within": 9}]).failures == ["collisions"]
    brief = {"phases": [*RED["phases"], {"time": 2, "colour": "green"}]}
    assert driven(road, lights=[brief])
    assert driven(road, lights=[{**brief, "begins_within": 5}]).failures == ["red_lights"]


def test_a_gentle_plan_gets_a_standing_car_going():
    seconds = np.arange(1, 81) / 10
    car = Car(np.zeros(3))
    car.drive(Path(0, seconds, np.column_stack([0.2 * seconds**2, 0 * seconds]), 0.4 * seconds), 10**8, PERIOD)
    assert car.speed > 0
