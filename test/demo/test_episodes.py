"""Closed loops in lockstep: the whole chain of units, frames, timing and seams, with the trained toy models."""

import json
import shutil

import numpy as np
import pytest

from tt_policy_nodes.demo import arm_body
from tt_policy_nodes.demo.arm_world import ArmWorld
from tt_policy_nodes.demo.car_traffic import GREEN
from tt_policy_nodes.demo.car_world import CarWorld
from tt_policy_nodes.demo.episode import run_episode
from tt_policy_nodes.demo.world import MODELS
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner.scene import road
from tt_policy_nodes.planner.scene.lights import Lamp, light_for


@pytest.mark.parametrize(("seed", "join", "latency"), [(0, "rtc", 0.2), (1, "blend", 0.1), (2, "stop_and_go", 0.3)])
def test_the_arm_reaches_the_named_block(seed, join, latency):
    world = run_episode(ArmWorld, seed, latency=latency, parameters={"join": join})
    assert world.outcome.success, world.outcome.text


def test_real_time_chunking_is_no_rougher_than_blending():
    rtc, blend = (run_episode(ArmWorld, 3, parameters={"join": join}).outcome for join in ("rtc", "blend"))
    assert rtc.measures["jerk"] <= blend.measures["jerk"]


def test_the_instruction_decides_which_block(monkeypatch):
    monkeypatch.setattr(
        arm_body, "instruction", lambda colour: f"reach the {'red' if colour != 'red' else 'blue'} block"
    )
    world = run_episode(ArmWorld, 0)
    distances = np.linalg.norm(world.task.blocks - arm_body.fingertip(world.servos.positions)[:2], axis=1)
    assert not world.outcome.success
    assert f" {list(arm_body.COLOURS)[distances.argmin()]} " in world.instruction and distances.min() < 0.02


@pytest.mark.parametrize(("seed", "words"), [(0, "turned left"), (1, "straight on"), (2, "turned right")])
def test_the_car_finishes_each_route(seed, words):
    outcome = run_episode(CarWorld, seed).outcome
    assert outcome.success and words in outcome.text, outcome.text


def test_a_planner_that_is_shown_only_green_runs_the_red_light(monkeypatch):
    monkeypatch.setattr(road, "light_for", lambda lamps, turn: light_for([Lamp(GREEN, 1, 1.0)], turn))
    assert run_episode(CarWorld, 0).outcome.text == "The car ran the red light."


def test_a_planner_that_is_shown_no_neighbours_hits_the_car_ahead():
    assert run_episode(CarWorld, 0, parameters={"ignore_neighbors": True}).outcome.text == "The car hit the car ahead."


def test_another_checkpoint_with_the_arms_keys_runs_in_its_world(demo_files):
    outcome = run_episode(ArmWorld, 0, model=demo_files / "groot", parameters={"join": "stop_and_go"}).outcome
    assert "did not come to" in outcome.text  # it is untrained


def test_a_checkpoint_of_another_robot_is_refused(tmp_path):
    folder = shutil.copytree(MODELS / "arm", tmp_path / "arm")
    for name in ("processor_config.json", "statistics.json"):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text())).replace("single_arm", "leg"))
    with pytest.raises(ConfigError, match=r"needs the state and action keys single_arm .* has leg \(5\)"):
        ArmWorld.prepare(tmp_path, str(folder))


def test_the_models_stay_small():
    assert sum(path.stat().st_size for path in MODELS.rglob("*") if path.is_file()) < 15e6
