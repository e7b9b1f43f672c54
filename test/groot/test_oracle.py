"""NVIDIA's own outputs on seeded weights, at the tolerances that came with them."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from support.devices import torch_device
from support.groot import CASES, Case, run
from support.paths import shared
from tt_policy_nodes.groot import Overlap
from tt_policy_nodes.groot.tokenizer import TextTokenizer

HAS_AVX2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def assert_actions_match(policy, actions, case):
    assert list(actions) == list(case.actions)
    for name, key in policy.embodiment.actions.items():
        assert actions[name].shape == case.actions[name].shape
        assert (abs(actions[name] - case.actions[name]) <= 1e-4 * np.maximum(key.high - key.low, 1)).all(), name


@pytest.mark.parametrize("tile", [1, 32], ids=["exact sizes", "padded as on the card"])
@pytest.mark.parametrize("name", CASES)
def test_network_matches_at_every_tap(tiny, name, tile):
    case = Case(name)
    with torch_device(tile) as device:
        policy = case.load(tiny(case.version), device)
        device.start()
        network, call, horizon = policy._network, case.call(policy), len(case.noise)
        taps = run(policy, call, outputs=["image_features", "backbone_features", "fixed_rows", "actions"])
        first_step = [stage for stage in call.stages if not stage.name.startswith(("step 1", "step 2", "step 3"))]
        moved = run(policy, call, stages=first_step)["actions"][:horizon].numpy() - case.noise

    rows = network.rows_of(case["input_ids"].tolist())
    image_rows = rows[np.isin(case["input_ids"], (151655, 151669))]
    vl_features = network.model.adapter(taps["backbone_features"], call.inputs.get("adapter_mask"))
    assert_allclose(taps["image_features"][image_rows], case["image_features"], atol=3e-4, rtol=0)
    assert_allclose(taps["backbone_features"][rows], case["backbone_features"], atol=3e-4, rtol=0)
    assert_allclose(vl_features[rows], case["vl_features"], atol=3e-4, rtol=0)
    assert_allclose(taps["fixed_rows"][horizon : horizon + 1], case["state_features"], atol=3e-4, rtol=0)
    assert_allclose(4 * moved, case["first_velocity"], atol=3e-4, rtol=0)
    assert_allclose(taps["actions"][:horizon], case["normalized_actions"], atol=1e-4, rtol=0)
    assert_actions_match(policy, policy.embodiment.decode(taps["actions"].numpy(), case.state), case)


@pytest.mark.parametrize("name", CASES)
def test_frames_and_state_are_prepared_as_upstream_does(tiny, device, name):
    case = Case(name)
    policy = case.load(tiny(case.version), device)
    difference = abs(np.stack(policy.model_images(case.video)).astype(int) - case["resized_images"])
    assert difference.max() <= (0 if HAS_AVX2 else 1)
    state = policy.embodiment.normalize_state(case.state)
    assert_allclose(state, case["normalized_state"][:, : state.shape[1]], atol=1e-5, rtol=0)
    assert not case["normalized_state"][:, state.shape[1] :].any()
    assert policy.embodiment.slot == case["embodiment_id"]


@pytest.mark.parametrize("name", CASES)
def test_act_gives_the_policy_output(tiny, device, name):
    case = Case(name)
    policy = case.load(tiny(case.version), device, tokenizer=shared("oracle/groot/tokenizer"))
    device.start()
    assert_array_equal(policy._token_ids(case.instruction), case["input_ids"])
    if not HAS_AVX2:  # N1.5's pixels then differ by a level, so the network gets the oracle's
        policy.model_images = lambda video: list(case["resized_images"])
    assert_actions_match(policy, policy.act(case.video, case.state, case.instruction, noise=case.noise), case)


def test_real_time_chunking_matches(tiny, device):
    case = Case("n17/so101")
    policy = case.load(tiny("n17"), device)
    device.start()
    horizon, overlap, frozen = map(int, case["rtc_settings"][:3])
    start, freedom = case.noise.copy(), np.ones(len(case.noise))
    start[:overlap] = case["rtc_previous"][horizon - overlap : horizon]
    freedom[:overlap] = Overlap(horizon - overlap, frozen, case["rtc_settings"][3]).freedom(overlap)
    assert_allclose(
        case.sample(policy, start=start, freedom=freedom), case["rtc_normalized_actions"], atol=1e-4, rtol=0
    )


def test_letterbox_override_pads_as_upstream_does(tiny, device):
    case = Case("n17/so101")
    policy = case.load(tiny("n17"), device, letterbox=True)
    assert_array_equal(policy.model_images(case.video), case["letterbox_resized_images"])


def test_tokenizer_gives_the_ids_of_transformers():
    folder = shared("oracle/groot/tokenizer")
    tokenize = TextTokenizer(folder)
    for case in json.loads((folder / "cases.json").read_text())["cases"]:
        assert tokenize(case["text"]) == case["ids"], case["text"]
