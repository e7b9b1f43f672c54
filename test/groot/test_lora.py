"""LoRA adapters, in the files and under the names that PEFT gives them."""

import json
import shutil

import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from torch.nn import functional

from support.groot import Case, edit_json
from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.policy.folders import find_folders
from tt_policy_nodes.policy.lora import MergedTensors
from tt_policy_nodes.policy.registry import open_checkpoint, read_embodiment
from tt_policy_nodes.policy.tensors import TensorFiles


def write_adapter(folder, base, tensors, **config):
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2, "lora_alpha": 6, **config}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file({f"base_model.model.{name}": x for name, x in tensors.items()}, folder / "adapter_model.safetensors")
    return folder


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + shape[0]))


@pytest.mark.parametrize("name", ["n15/gr1", "n16/gr1", "n17/so101"])
def test_an_adapter_gives_back_the_oracle_that_its_base_model_has_lost(copied, device, tmp_path, name):
    case = Case(name)
    base, adapter = copied(case.version), {}
    tensors = {key: x.clone() for key, x in load_file(base / "model.safetensors").items()}
    for key in [key for key in tensors if key.endswith(("to_q.weight", "to_v.weight", "v_proj.weight"))]:
        a, b = 0.1 * random(2, tensors[key].shape[1]), 0.1 * random(len(tensors[key]), 2)
        tensors[key] = tensors[key].float() - 3 * b @ a
        adapter |= {key.replace("weight", "lora_A.weight"): a, key.replace("weight", "lora_B.weight"): b}
    saved = "action_head.action_decoder.layer2.W"  # as one of modules_to_save
    adapter[saved], tensors[saved] = tensors[saved], 0 * tensors[saved]
    save_file(tensors, base / "model.safetensors")
    folder = write_adapter(tmp_path / "adapter", base, adapter)
    for own in ("experiment_cfg", "processor_config.json", "statistics.json", "embodiment_id.json"):
        if (base / own).exists():
            (base / own).rename(folder / own)

    policy = case.load(folder, device)
    device.start()
    assert_allclose(case.sample(policy), case["normalized_actions"], atol=1e-4, rtol=0)


W, BIAS, A, B, X = random(4, 3), random(4), random(2, 3), random(4, 2), random(5, 3)
FACTORS = {"head.q.lora_A.weight": A, "head.q.lora_B.weight": B}


@pytest.fixture
def merged(tmp_path):
    def merge(tensors, base=None, **config):
        save_file(base or {"head.q.weight": W, "head.q.bias": BIAS}, tmp_path / "model.safetensors")
        return MergedTensors(TensorFiles(tmp_path), write_adapter(tmp_path / "adapter", tmp_path, tensors, **config))

    return merge


@pytest.mark.parametrize(
    ("more", "config", "wanted"),
    [
        ({}, {}, X @ W.T + BIAS + 3 * X @ A.T @ B.T),
        ({}, {"use_rslora": True}, X @ W.T + BIAS + 6 / 2**0.5 * X @ A.T @ B.T),
        ({}, {"alpha_pattern": {"k": 8, "q": 1}}, X @ W.T + BIAS + 0.5 * X @ A.T @ B.T),
        ({"head.q.base_layer.bias": -BIAS}, {"bias": "all"}, X @ W.T - BIAS + 3 * X @ A.T @ B.T),
        ({"head.q.lora_B.bias": BIAS.clone()}, {"lora_bias": True}, X @ W.T + 4 * BIAS + 3 * X @ A.T @ B.T),
        (
            {"head.q.lora_magnitude_vector": torch.full([4], 2.0)},
            {"use_dora": True},
            2 * X @ functional.normalize(W + 3 * B @ A).T + BIAS,
        ),
    ],
)
def test_each_variant_computes_what_the_unmerged_layer_does(merged, more, config, wanted):
    tensors = merged(FACTORS | more, **config)
    layer = tensors.read("head.q.weight", (4, 3)), tensors.read("head.q.bias", (4,))
    assert_allclose(functional.linear(X, *layer), wanted, atol=1e-5)


def test_embeddings_and_convolutions_are_merged_too(merged):
    kernel, down, up, image = random(4, 3, 2, 2), random(2, 3, 2, 2), random(4, 2, 1, 1), random(1, 3, 4, 4)
    adapter = {"e.lora_embedding_A": random(2, 4), "e.lora_embedding_B": random(3, 2)}
    tensors = merged(adapter | {"c.lora_A.weight": down, "c.lora_B.weight": up}, {"e.weight": W, "c.weight": kernel})
    assert_allclose(tensors.read("e.weight", (4, 3), 1), W[1] + 3 * random(3, 2) @ random(2, 4)[:, 1], atol=1e-5)
    wanted = functional.conv2d(image, kernel) + 3 * functional.conv2d(functional.conv2d(image, down), up)
    assert_allclose(functional.conv2d(image, tensors.read("c.weight", (4, 3, 2, 2))), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        (FACTORS, {"peft_type": "IA3"}, "peft_type is 'IA3', which is not supported"),
        (FACTORS, {"init_lora_weights": "pissa"}, "is 'pissa', which is not supported"),
        ({"other.lora_A.weight": A}, {}, "its base model has no other.weight"),
        ({"head.q.lora_A.weight": A}, {}, "lacks lora_B of head.q"),
        (FACTORS | {"head.q.lora_A.weight": random(2, 5)}, {}, r"has shape \[2, 5\], not \[2, 3\]"),
        ({}, {}, "changes no tensor"),
    ],
)
def test_an_adapter_that_cannot_be_merged_rightly_is_refused(merged, tensors, config, words):
    with pytest.raises(CheckpointError, match=words):
        merged(tensors, **config).read("head.q.weight", (4, 3))


def test_the_base_model_is_found_from_another_machines_cache_or_beside_the_adapter(tiny, tmp_path, monkeypatch):
    from huggingface_hub import constants

    snapshot = f"models--some--groot/snapshots/{'0' * 40}"
    shutil.copytree(tiny("n17"), tmp_path / snapshot, symlinks=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for named in (f"/home/trainer/.cache/huggingface/hub/{snapshot}", f"../{snapshot}"):
        folder = write_adapter(tmp_path / "adapter", named, FACTORS)
        assert find_folders(folder, ["config.json"]).base.resolve() == tmp_path / snapshot
    with pytest.raises(CheckpointError, match=r"LoRA adapter.*/gone does not exist.*Set base_model_name_or_path"):
        read_embodiment(write_adapter(folder, "/gone", FACTORS), None)


def test_the_statistics_are_the_training_runs_and_else_the_base_models_with_a_warning(tiny, tmp_path, caplog):
    folder = write_adapter(tmp_path / "checkpoint-2000", tiny("n15"), FACTORS)
    assert read_embodiment(folder, "new_embodiment", "so100_dualcam").state["gripper"].high != 7
    assert "statistics are its base model's" in caplog.text
    run = shutil.copytree(tiny("n15") / "experiment_cfg", tmp_path / "experiment_cfg")
    edit_json(run / "metadata.json", lambda it: it["new_embodiment"]["statistics"]["state"]["gripper"].update(max=[7]))
    assert read_embodiment(folder, "new_embodiment", "so100_dualcam").state["gripper"].high == 7
    assert open_checkpoint(folder).paths() == [folder, tiny("n15"), run / "metadata.json"]
