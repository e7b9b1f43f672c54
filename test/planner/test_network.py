"""TIER IV's own outputs on seeded weights, at the tolerances that came with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.devices import torch_device
from support.paths import oracle
from support.planner_cases import read_case, write_seeded
from tt_policy_nodes.planner import DiffusionPlanner
from tt_policy_nodes.planner.inputs import KINDS, read_scene
from tt_policy_nodes.planner.solver import schedule

CASES = ["empty", "typical", "noise_gaps", "full"]
FIRST_TOKENS = dict(zip(KINDS, (0, 1, 321, 326, 466, 491, 501, 561, 562, 563), strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_seeded(tmp_path_factory.mktemp("planner"))


def planned(folder, scene, tile=1, **settings):
    with torch_device(tile) as device:
        planner = DiffusionPlanner.load(folder, device, **settings)
        device.start()
        return planner.plan(scene)


def assert_plan_matches(plan, scene, wanted):
    present = np.concatenate([[True], scene["neighbor_agents_past"][0, :, -1, :4].any(-1)])
    assert plan.prediction.shape == (321, 80, 4) and not plan.prediction[~present].any()
    assert_allclose(plan.prediction[present, :, :2], wanted["prediction"][present, :, :2], atol=2e-3, rtol=0)
    assert_allclose(plan.prediction[present, :, 2:], wanted["prediction"][present, :, 2:], atol=1e-4, rtol=0)
    assert_allclose(plan.turn_indicator_logit, wanted["turn_indicator_logit"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("tile", [1, 32], ids=["exact sizes", "in a bucket as on the card"])
@pytest.mark.parametrize("name", CASES)
def test_plan_matches(folder, name, tile):
    scene, wanted = read_case(name)
    plan = planned(folder, scene, tile)
    assert_plan_matches(plan, scene, wanted)
    assert_allclose((plan.denoising_steps - [10, 0, 0, 0]) / [20, 20, 1, 1], wanted["ego_iterates"], atol=5e-4, rtol=0)


@pytest.mark.parametrize("tile", [1, 32])
def test_later_revision_matches(folder, tile):
    scene, _ = read_case("typical")
    plan = planned(folder, scene, tile, later_revision=True)
    assert_plan_matches(plan, scene, np.load(oracle("planner/later_revision_typical.npz")))


@pytest.mark.parametrize("name", CASES)
def test_tokens_encoding_and_every_evaluation_match(folder, name):
    raw, wanted = read_case(name)
    with torch_device() as device:
        network = DiffusionPlanner.load(folder, device)._network
    scene = read_scene(raw, network.config, 1)
    layout = network.layout_for(scene.counts)
    values = dict(layout.call(scene).inputs)
    slots = np.concatenate([FIRST_TOKENS[kind] + entities.slots for kind, entities in scene.entities.items()])
    assert_array_equal(slots, np.flatnonzero(wanted["token_valid"]))
    rows = np.full(564, len(slots))  # the last row stands for every absent token
    rows[slots] = np.arange(len(slots))
    assert_allclose(layout.tokens(values)[rows, ::8], wanted["tokens"], atol=1e-4, rtol=0)
    values |= layout.encode.run(values)
    assert_allclose(values["encoding"][rows], wanted["encoding"], atol=1e-4, rtol=0)

    estimates = []
    final = network.solver(values["start"], layout.context(values), lambda x: estimates.append(x) or x)[-1]
    estimates = np.concatenate([layout.trajectories(x, 1) for x in (*estimates, final)])[:, :, 1:]  # step 0 is pinned
    assert_allclose(estimates[0, : len(scene.agents)], wanted["first_output"][scene.agents, 1:], atol=1e-4, rtol=0)
    assert_allclose(estimates[:, 0], wanted["ego_outputs"][:, 1:], atol=5e-4, rtol=0)
    assert_allclose(schedule(10)[0], wanted["times"], atol=5e-5, rtol=0)


def test_what_the_network_never_reads_changes_nothing(folder):
    scene, _ = read_case("typical")
    spoilt = {name: values.copy() for name, values in scene.items()}
    spoilt["ego_agent_past"][:, 6:] = 7
    spoilt["neighbor_agents_past"][:, :, :25] = 7
    spoilt["sampled_trajectories"][:, :, 0] = 7
    spoilt["sampled_trajectories"][:, 21:] = 7
    spoilt["turn_indicators"][:, 30] = spoilt["ego_current_state"][:, 4:] = spoilt["delay"][:] = 7
    assert_array_equal(planned(folder, spoilt).prediction, planned(folder, scene).prediction)
