"""The publishers' outputs, through `tt-policy serve`'s socket in each release's layouts."""

import json

import numpy as np
import pytest
import torch

from support import lerobot
from support.groot import QWEN, Case
from support.paths import ORACLE, ROOT
from support.policy_client import as_npy, as_raw, batched, flat, loaded, nested, serving
from tt_policy_nodes.control.robot_file import load_robot

HAS_AVX2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")  # without it, N1.5's pixels differ by a level


def assert_actions_match(model, actions, case):
    assert list(actions) == list(case.actions)
    for name, key in model.embodiment.actions.items():
        assert actions[name].shape == case.actions[name].shape
        assert (abs(actions[name] - case.actions[name]) <= 1e-4 * np.maximum(key.high - key.low, 1)).all(), name


def served(case, folder, device, **settings):
    sizes = {name: (clip.shape[2], clip.shape[1]) for name, clip in case.video.items()}
    model, modalities = loaded(folder, device, str(case["embodiment"]), sizes, **settings)
    if not QWEN.exists():
        model._whole._token_ids = lambda instruction: tuple(case["input_ids"].tolist())
    if not HAS_AVX2:
        model._whole.model_images = lambda video: list(case["resized_images"])
    return model, modalities


def first(actions, prefix=""):
    assert all(name.startswith(prefix) and len(rows) == 1 and rows.dtype == "float32" for name, rows in actions.items())
    return {name.removeprefix(prefix): rows[0] for name, rows in actions.items()}


def test_n15s_client_gets_the_oracles_actions(tiny, device):
    case = Case("n15/gr1")
    model, modalities = served(case, tiny("n15"), device, data_config=str(case["data_config"]))
    with serving(model, modalities) as client:
        client.form, options = as_npy, {"options": {"noise": case.noise}}
        bodies = {name: json.loads(it["as_json"]) for name, it in client.call("get_modality_config").items()}
        (language,) = bodies["language"]["modality_keys"]
        state = {name: values.astype(float) for name, values in case.state.items()}
        alone = client.call("get_action", flat(case.video, state, [case.instruction], language) | options)
        batch = client.call("get_action", flat(batched(case.video), batched(state), [case.instruction]) | options)
    assert bodies["video"] == {"delta_indices": [0], "modality_keys": ["video.ego_view"]}
    assert bodies["action"]["modality_keys"] == list(alone)
    assert_actions_match(model, first(batched(alone), "action."), case)
    assert_actions_match(model, first(batch, "action."), case)


@pytest.mark.parametrize(("name", "form"), [("n16/gr1", as_npy), ("n17/so101", as_raw)])
def test_later_clients_get_the_oracles_actions_nested_and_flat(tiny, device, name, form):
    case = Case(name)
    model, modalities = served(case, tiny(case.version), device)
    inputs = batched(case.video), batched(case.state), [case.instruction], model.embodiment.language_key
    with serving(model, modalities) as client:
        client.form = form
        configs = client.call("get_modality_config")
        assert_actions_match(model, first(client.act(nested(*inputs), noise=case.noise)), case)
        assert_actions_match(model, first(client.act(flat(*inputs), noise=case.noise[None]), "action."), case)
    processor = json.loads((ORACLE / f"groot/{case.version}/checkpoint/processor_config.json").read_text())
    recorded = processor["processor_kwargs"]["modality_configs"][str(case["embodiment"])]
    assert all(it["__ModalityConfig__"] and it["__ModalityConfig_class__"] for it in configs.values())
    assert {name: it["as_json"] for name, it in configs.items()} == {name: recorded[name] for name in configs}


def test_a_robot_file_gives_a_flat_checkpoint_the_keys_of_the_so100_client(tmp_path, device):
    case, robot = lerobot.Case(lerobot.FLAT), load_robot(ROOT / "config/robots/so101.yaml")
    model, modalities = loaded(lerobot.write_lerobot(lerobot.FLAT, tmp_path), device, robot=robot)
    case.use_own_tokens(model._whole)
    observation = nested(batched(case.video), batched(case.state(model.embodiment)), [lerobot.INSTRUCTION])
    with serving(model, modalities) as client:
        actions = first(client.act(observation, noise=case.noise))
    assert list(actions) == modalities["action"]["as_json"]["modality_keys"] == ["single_arm", "gripper"]
    case.assert_matches(model.embodiment, actions)
