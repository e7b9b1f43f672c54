"""Checkpoints as users have them, and what is said about those that cannot be used."""

import json
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file

from support.groot import Case, edit_json
from support.paths import LFS_POINTER, ORACLE, shared
from support.untrained import write_byte_tokenizer
from tt_policy_nodes.errors import CheckpointError, ConfigError
from tt_policy_nodes.groot import GrootPolicy
from tt_policy_nodes.groot.checkpoint.config import read_config
from tt_policy_nodes.groot.inputs.tokenizer import TextTokenizer, find_tokenizer
from tt_policy_nodes.policy.registry import read_embodiment
from tt_policy_nodes.policy.tensors import TensorFiles

CASE = {"n15": "n15/gr1", "n16": "n16/gr1", "n17": "n17/so101"}


def edit_tensors(folder, change):
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def shard(folder):
    """Into two files, the second in float32."""
    tensors, weight_map = load_file(folder / "model.safetensors"), {}
    for index, dtype in enumerate((torch.bfloat16, torch.float32)):
        names, file = list(tensors)[index::2], f"model-0000{index + 1}-of-00002.safetensors"
        save_file({name: tensors[name].to(dtype) for name in names}, folder / file)
        weight_map |= dict.fromkeys(names, file)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def assert_gives_the_oracle(source, device, case):
    policy = case.load(source, device)
    device.start()
    assert_allclose(case.sample(policy), case["normalized_actions"], atol=1e-4, rtol=0)


def test_shards_of_mixed_types_a_processor_folder_and_a_tied_head_all_load(copied, device):
    folder = copied("n17")
    table = "backbone.model.model.language_model.embed_tokens.weight"
    edit_tensors(folder, lambda tensors: tensors.update({"backbone.model.lm_head.weight": tensors.pop(table)}))
    shard(folder)
    (folder / "processor").mkdir()
    (folder / "embodiment_id.json").unlink()  # the built-in ids serve
    for name in ("processor_config.json", "statistics.json"):
        (folder / name).rename(folder / "processor" / name)
    (folder / "config.json").write_bytes(
        b"\xef\xbb\xbf" + (folder / "config.json").read_bytes().replace(b"\n", b"\r\n")
    )
    assert_gives_the_oracle(folder, device, Case(CASE["n17"]))


def test_a_hub_name_is_read_through_the_hubs_cache(tiny, device, tmp_path, monkeypatch):
    from huggingface_hub import constants

    repository, commit = tmp_path / "models--some--groot", "0" * 40
    shutil.copytree(tiny("n17"), repository / "snapshots" / commit, symlinks=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_gives_the_oracle("some/groot", device, Case(CASE["n17"]))
    with pytest.raises(CheckpointError, match="'some/other' is not a folder, and the hub did not deliver it"):
        read_embodiment("some/other", None)


@pytest.mark.parametrize("version", CASE)
def test_only_what_is_used_is_read(tiny, device, monkeypatch, version):
    parts, read = {}, TensorFiles.read

    def spy(self, name, shape, part=slice(None), widen=True):
        parts[name] = part
        return read(self, name, shape, part, widen)

    monkeypatch.setattr(TensorFiles, "read", spy)
    policy = Case(CASE[version]).load(tiny(version), device)
    unread = set(json.loads((ORACLE / f"groot/{version}/manifest.json").read_text())) - set(parts)
    assert unread and all("lm_head" in name or ".head." in name or "language_model.norm" in name for name in unread)
    assert {part for name, part in parts.items() if name.endswith((".W", ".b"))} == {policy.embodiment.slot}


@pytest.mark.parametrize("version", CASE)
def test_the_built_in_backbone_is_the_released_one(version, tmp_path):
    full = ORACLE / f"groot/{version}/full"
    shutil.copyfile(full / "config.json", tmp_path / "config.json")
    assert read_config(tmp_path).backbone.model_dump() == read_config(full).backbone.model_dump()


def test_an_early_n15_checkpoint_runs_without_future_tokens(copied, device):
    folder, case = copied("n15"), Case(CASE["n15"])
    edit_tensors(folder, lambda tensors: tensors.pop("action_head.future_tokens.weight"))
    policy = case.load(folder, device)
    device.start()
    assert policy._network.model.head.rows == 17
    assert 0.01 < abs(case.sample(policy) - case["normalized_actions"]).max() < 1


def cut_shard(folder):
    shard(folder)
    path = folder / "model-00002-of-00002.safetensors"
    path.write_bytes(path.read_bytes()[:-1000])


def lose_shard(folder):
    shard(folder)
    (folder / "model-00001-of-00002.safetensors").unlink()


def escape(folder):
    shard(folder)
    edit_json(
        folder / "model.safetensors.index.json", lambda index: index["weight_map"].update(x="../other.safetensors")
    )


def tensors(change):
    return lambda folder: edit_tensors(folder, change)


def file(name, change):
    return lambda folder: edit_json(folder / name, change)


def dit(**values):
    return file("config.json", lambda config: config["diffusion_model_cfg"].update(values))


def statistics(change):
    return file("statistics.json", lambda content: change(content["new_embodiment"]))


GAIN = "action_head.vlln.weight"
DAMAGES = [
    ("n17", cut_shard, r"model-00002-of-00002\.safetensors is cut off"),
    ("n17", lambda folder: (folder / "model.safetensors").write_bytes(LFS_POINTER), r"safetensors is only a git-lfs"),
    ("n17", lambda folder: (folder / "statistics.json").write_bytes(LFS_POINTER), r"\.json is only a git-lfs pointer"),
    ("n17", lose_shard, r"model-00001-of-00002\.safetensors is missing"),
    ("n17", escape, r"index\.json names the shard '\.\./other"),
    ("n17", lambda folder: (folder / "model.safetensors").unlink(), r"model\.safetensors is missing"),
    ("n17", lambda folder: (folder / "statistics.json").unlink(), r"statistics\.json is missing"),
    ("n17", lambda folder: (folder / "config.json").write_text("{"), r"config\.json is not valid JSON"),
    (
        "n17",
        tensors(lambda t: t.update({GAIN: torch.ones(64)})),
        rf"model\.safetensors: {GAIN} has shape \[64\], not \[128\]",
    ),
    ("n17", tensors(lambda t: t.pop(GAIN)), f"lack {GAIN}"),
    ("n17", tensors(lambda t: t.update({GAIN: t[GAIN].to(torch.int8)})), "stored as I8"),
    (
        "n16",
        tensors(lambda t: t.update({"x.to_q.lora_A.default.weight": torch.ones(1)})),
        r"model\.safetensors holds LoRA",
    ),
    ("n17", statistics(lambda s: s["state"].pop("gripper")), r"statistics\.json lacks new_embodiment\.state\.gripper"),
    (
        "n17",
        statistics(lambda s: s["action"]["gripper"].pop("q01")),
        r"statistics\.json lacks new_embodiment\.action\.gripper\.q01",
    ),
    ("n17", statistics(lambda s: s.pop("relative_action")), r"statistics\.json lacks new_embodiment\.relative_action"),
    (
        "n17",
        statistics(lambda s: s["relative_action"]["single_arm"]["max"].pop()),
        r"max has shape \[15, 5\], not \[16, 5\]",
    ),
    ("n17", statistics(lambda s: s["state"]["gripper"].update(q99=[np.nan])), "q99 is not a list of finite numbers"),
    (
        "n17",
        dit(norm_type="layer_norm"),
        r"config\.json: diffusion_model_cfg\.norm_type is 'layer_norm', which is not supported",
    ),
    ("n16", dit(positional_embeddings="sinusoidal"), r"config\.json: .*positional_embeddings is 'sinusoidal'"),
    ("n16", dit(interleave_self_attention=False), r"config\.json: .*interleave_self_attention is False"),
    (
        "n15",
        file("config.json", lambda c: c["backbone_cfg"].update(project_to_dim=1536)),
        r"config\.json: project_to_dim is 1536",
    ),
    ("n17", file("config.json", lambda c: c.update(model_type="pi0")), r"config\.json: model_type is 'pi0'"),
    ("n17", file("config.json", lambda c: c.pop("select_layer")), r"config\.json lacks select_layer"),
    (
        "n17",
        file("config.json", lambda c: c.update(action_horizon=8)),
        "action_horizon is 8, but 'new_embodiment' needs 16",
    ),
]


@pytest.mark.parametrize(("version", "damage", "words"), DAMAGES)
def test_a_damaged_checkpoint_names_the_file_and_the_cause(copied, device, version, damage, words):
    folder = copied(version)
    damage(folder)
    with pytest.raises(CheckpointError, match=words):
        Case(CASE[version]).load(folder, device)


def test_a_training_runs_folder_names_its_checkpoints(tmp_path, device):
    for name in ("checkpoint-10000/config.json", "checkpoint-2000/adapter_config.json", "experiment_cfg/conf.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("{}")
    for attempt in (lambda: read_embodiment(tmp_path, None), lambda: GrootPolicy.load(tmp_path, device)):
        with pytest.raises(CheckpointError, match=r"one of its subfolders: checkpoint-2000, checkpoint-10000\.$"):
            attempt()


def test_an_unknown_embodiment_lists_what_each_known_one_needs(tiny, device):
    with pytest.raises(
        ConfigError, match=r"(?s)Did you mean 'new_embodiment'.*cameras front, wrist; state single_arm \(5\)"
    ):
        GrootPolicy.load(tiny("n17"), device, embodiment="new_embodyment")
    assert read_embodiment(tiny("n17"), "NEW_EMBODIMENT").tag == "new_embodiment"


def test_the_tokenizer_is_the_named_one_then_the_checkpoints_then_the_stored_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TT_POLICY_CACHE", str(tmp_path / "cache"))
    qwen, config = shared("oracle/groot/tokenizer"), read_config(ORACLE / "groot/n17/full")
    stored = TextTokenizer(qwen).store()
    assert find_tokenizer(None, tmp_path, config).folder == stored
    assert find_tokenizer(None, qwen, config).folder == qwen
    write_byte_tokenizer(tmp_path)
    assert find_tokenizer(qwen, tmp_path, config).folder == qwen
    with pytest.raises(CheckpointError, match="is not Qwen's"):
        find_tokenizer(None, tmp_path, config)
    with pytest.raises(CheckpointError, match=r"No tokenizer.*does not exist"):
        find_tokenizer(tmp_path / "nothing", tmp_path, config)
