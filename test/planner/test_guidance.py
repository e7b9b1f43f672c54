"""Each guidance term on a straight plan, with values worked out by hand."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from support.devices import torch_device
from support.paths import ORACLE
from support.planner_cases import read_case
from support.untrained import write_planner
from tt_policy_nodes.backends.torch_backend import TorchOps
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.planner import DiffusionPlanner, Guidance
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.network.denoiser import from_planes, to_planes
from tt_policy_nodes.planner.network.guidance import Guide

MEAN, STD = np.float32([10, 0, 0, 0]), np.float32([20, 20, 1, 1])
STEPS = np.arange(1, 81)[:, None]
NO_ROUTE = np.zeros((0, 2), np.float32)


@pytest.fixture(params=[1, 32], ids=["exact sizes", "padded as on the card"])
def guided(request):
    """The ego's points after guidance, and the terms that acted. The other batch entry stands still at (1, 0)."""
    ops = TorchOps(request.param)
    agents = ops.aligned(2)
    guide = Guide(ops, read_config(ORACLE / "planner/diffusion_planner.param.json"), 2, agents, 1)

    def run(points, guidance, route=NO_ROUTE):
        metres = np.tile(np.float32([1, 0, 0.6, 0.8]), (2, agents, 81, 1))
        metres[1, :, 1:, :2] = points
        before = torch.from_numpy((metres - MEAN) / STD)
        inputs, on_route = guide.pack(guidance, np.float32(route))
        after, starts, stops = guide(to_planes(before, ops.aligned(81)).flatten(0, 1), inputs)
        after = from_planes(after, 81).unflatten(0, (2, agents))
        for untouched in (np.s_[:, 1:], np.s_[:, :, 0], np.s_[..., 2:]):  # neighbours, the present, headings
            assert_array_equal(after[untouched], before[untouched])
        acted = {"start": starts[agents, 0], "stop": stops[agents, 0], "centerline": on_route}
        return (after[1, 0, 1:].numpy() * STD + MEAN)[:, :2], {name for name, on in acted.items() if on}

    return run


PLAN = STEPS / 80 * [3, 4]  # ends 5 m away


@pytest.mark.parametrize(
    ("guidance", "factor", "acted"),
    [
        (Guidance(start_distance=10), 10 / 5.00001, {"start"}),
        (Guidance(start_distance=10, start_max_scale=1.5), 1.5, {"start"}),
        (Guidance(start_distance=4), 1, set()),
        (Guidance(start_distance=10, start_max_scale=1), 1, set()),
        (Guidance(start_distance=-1), 1, set()),
        (Guidance(stop_distance=2), 0.4, {"stop"}),
        (Guidance(stop_distance=0), 0, {"stop"}),
        (Guidance(stop_distance=6), 1, set()),
        (Guidance(start_distance=10, stop_distance=2), 1 + (10 / 5.00001 - 1) + (0.4 - 1), {"start", "stop"}),
    ],
)
def test_start_and_stop_scale_the_plan_and_their_changes_add_up(guided, guidance, factor, acted):
    points, terms = guided(PLAN, guidance)
    assert_allclose(points, factor * PLAN, atol=2e-5)
    assert terms == acted


def test_a_plan_that_stands_still_stays_finite(guided):
    points, _ = guided(0 * PLAN, Guidance(start_distance=10, stop_distance=0))
    assert_allclose(points, 0, atol=1e-4)


def test_centerline_moves_later_points_to_the_nearest_point_of_the_route(guided):
    plan = np.concatenate([STEPS / 4, np.full((80, 1), 1.0)], axis=1)  # along y = 1, up to x = 20
    corner = [[0, 0], [10.1, 0], [10.1, 0], [10.1, 8]]  # with a segment of no length
    points, terms = guided(plan, Guidance(centerline_from=2.0), corner)
    assert_allclose(points[:19], plan[:19], atol=1e-5)
    assert_allclose(points[19:36], plan[19:36] * [1, 0], atol=1e-5)  # to x = 9, the first leg is nearer
    assert_allclose(points[36:], [[10.1, 1]] * 44, atol=1e-5)
    assert terms == {"centerline"}


def test_of_two_equally_near_segments_the_first_wins(guided):
    points, _ = guided(np.tile([10.0, 0], (80, 1)), Guidance(centerline_from=0), [[0, 1], [20, 1], [20, -1], [0, -1]])
    assert_allclose(points, [[10, 1]] * 80, atol=1e-5)


@pytest.mark.parametrize(("seconds", "route"), [(2, NO_ROUTE), (2, [[1, 1], [1, 1]]), (8.1, [[0, 0], [9, 0]])])
def test_centerline_does_nothing_without_a_route_or_beyond_the_horizon(guided, seconds, route):
    points, terms = guided(PLAN, Guidance(centerline_from=seconds), route)
    assert_allclose(points, PLAN, atol=1e-5)
    assert not terms


def test_guidance_acts_between_solver_steps_and_is_reported(tmp_path):
    write_planner(tmp_path)
    scene, _ = read_case("typical")
    with torch_device() as device:
        planner = DiffusionPlanner.load(tmp_path, device)
        device.start()
        plain, inert, stopped = (
            planner.plan(scene, g) for g in (None, Guidance(stop_distance=1e6), Guidance(stop_distance=0))
        )
    assert_array_equal(inert.prediction, plain.prediction)
    assert (plain.guided_by, inert.guided_by, stopped.guided_by) == (set(), set(), {"stop"})
    assert abs(stopped.denoising_steps[-2, :, :2]).max() < 0.1 < abs(plain.denoising_steps[-2, :, :2]).max()
    assert abs(stopped.prediction[0, :, :2]).max() > 1  # the last evaluation is not guided


@pytest.mark.parametrize("settings", [{"stop_distance": -1}, {"start_distance": np.nan}, {"centerline_from": np.inf}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Guidance(**settings)


def test_a_planner_without_guidance_refuses_it(tmp_path):
    write_planner(tmp_path)
    with torch_device(32) as device, pytest.raises(ConfigError, match="guidance=False"):
        DiffusionPlanner.load(tmp_path, device, guidance=False).plan(read_case("empty")[0], Guidance(stop_distance=1))
