"""The planner's interface, on a small untrained model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.devices import torch_device
from support.planner_cases import read_case
from support.untrained import write_planner
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.planner import Bucket, DiffusionPlanner
from tt_policy_nodes.planner.network.solver import schedule


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planner")
    write_planner(folder)
    return folder


@pytest.fixture
def scene():
    return read_case("typical")[0]


def started(device, folder, **settings):
    planner = DiffusionPlanner.load(folder, device, **settings)
    device.start()
    return planner


def test_the_batch_axis_the_masks_and_the_delay_are_optional(folder, scene):
    bare = {name: values[0] for name, values in scene.items() if name != "delay" and "has_speed" not in name}
    with torch_device() as device:
        planner = started(device, folder)
        assert_array_equal(planner.plan(bare).prediction, planner.plan(scene).prediction)


@pytest.mark.parametrize("tile", [1, 32])
def test_each_entry_of_a_batch_is_the_plan_of_its_own_start(folder, scene, tile):
    starts = np.random.default_rng(0).standard_normal((3, 321, 81, 4))
    with torch_device(tile) as device:
        plans = started(device, folder, batch_size=3).plan_batch({**scene, "sampled_trajectories": starts})
    with torch_device() as device:
        planner = started(device, folder)
        for plan, start in zip(plans, starts, strict=True):
            alone = planner.plan({**scene, "sampled_trajectories": start})
            assert_allclose(plan.prediction, alone.prediction, atol=1e-3)
            assert_allclose(plan.denoising_steps, alone.denoising_steps, atol=1e-3)
            assert_allclose(plan.turn_indicator_logit, alone.turn_indicator_logit, atol=1e-4)
    assert abs(plans[0].prediction - plans[1].prediction).max() > 0.1


@pytest.mark.parametrize("steps", [2, 5, 20])
def test_any_step_count_follows_the_noise_schedule(folder, scene, steps):
    """An exact solver carries `alpha * clean + sigma * noise` along, if the estimate is always the clean sample."""
    times, updates = schedule(steps)
    alpha = np.exp(-4.975 * times**2 - 0.05 * times)
    wanted = 3 * alpha + 2 * np.sqrt(1 - alpha**2)
    assert_allclose(updates[:, 0] * wanted[:-1] + 3 * updates[:, 1:].sum(1), wanted[1:], rtol=1e-9)
    assert_allclose(times[[0, -1]], [1, 0.001])
    assert updates[0, 2] == 0 and np.allclose(updates[1:, 1], -3 * updates[1:, 2])  # second order to the end
    with torch_device() as device:
        assert started(device, folder, steps=steps).plan(scene).denoising_steps.shape == (steps + 1, 81, 4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda scene: scene.pop("goal_pose"), "lacks 'goal_pose'"),
        (
            lambda scene: scene.update(lanes=scene["lanes"][:, :70]),
            r"'lanes' has shape \[1, 70, 20, 33\].*\[140, 20, 33\]",
        ),
        (lambda scene: scene["polygons"].fill(np.nan), "'polygons' holds values that are not finite"),
        (lambda scene: scene.update(ego_shape="wide"), "'ego_shape' is not an array of numbers"),
        (lambda scene: scene["goal_pose"].fill(1e38), "planner gave values that are not finite"),
    ],
)
def test_a_bad_scene_is_refused_by_name(folder, scene, change, words):
    change(scene)
    with torch_device() as device, pytest.raises(InputError, match=words):
        started(device, folder).plan(scene)


def test_a_scene_takes_the_smallest_bucket_and_one_beyond_all_is_refused(folder, scene):
    with torch_device(32) as device:
        planner = started(device, folder, buckets=[63, Bucket(20, 60, 6, 2, 24), (19, 140)])
        assert planner._network.layout_for(Bucket(20, 60, 6, 2, 24, 0))._bucket == Bucket(20, 60, 6, 2, 24)
        assert planner._network.layout_for(Bucket(20, 61, 6, 2, 24, 0))._bucket == Bucket(63)
        scene["neighbor_agents_past"][:] = scene["neighbor_agents_past"][:, :1]
        with pytest.raises(InputError, match=r"needs Bucket\(neighbors=320.*largest.*neighbors=63"):
            planner.plan(scene)


@pytest.mark.parametrize("settings", [{"buckets": []}, {"buckets": [(-1,)]}, {"steps": 1}, {"batch_size": 0}])
def test_bad_settings_are_refused(folder, settings):
    with torch_device() as device, pytest.raises(ConfigError, match=r"bucket|steps|batch_size"):
        DiffusionPlanner.load(folder, device, **settings)


@pytest.mark.parametrize(
    "name", ["lanes", "lanes_speed_limit", "route_lanes_has_speed_limit", "polygons", "line_strings"]
)
def test_road_entities_are_kept_until_their_tensors_change_even_in_place(folder, scene, name):
    with torch_device() as device:
        planner = started(device, folder)
        first, kept = planner.plan(scene), dict(planner._road)
        assert_array_equal(planner.plan(scene).prediction, first.prediction)
        assert all(planner._road[key] is entry for key, entry in kept.items())
        scene[name][0, 0] = ~scene[name][0, 0] if "has" in name else scene[name][0, 0] + 1
        scene["lanes_has_speed_limit"][0, 0] |= name == "lanes_speed_limit"
        changed = planner.plan(scene)
        assert sum(planner._road[key] is not entry for key, entry in kept.items()) == 1
        planner._road.clear()
        assert_array_equal(planner.plan(scene).prediction, changed.prediction)
        assert (changed.prediction != first.prediction).any()


@pytest.mark.parametrize("name", ["neighbor_agents_past", "lanes", "lanes_speed_limit", "sampled_trajectories"])
def test_a_bad_value_in_the_last_slot_is_refused(folder, scene, name):
    scene[name].reshape(-1)[-1] = -np.inf
    with torch_device() as device, pytest.raises(InputError, match=f"'{name}' holds values that are not finite"):
        started(device, folder).plan(scene)
