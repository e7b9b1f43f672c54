import json
import os
import pathlib
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.autoware import ARGUMENTS, small_arguments, small_weights, write_small_model
from support.paths import LFS_POINTER, oracle
from support.properties import seeded
from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.planner.checkpoint.config import parse_config, read_config
from tt_policy_nodes.planner.checkpoint.files import read_checkpoint
from tt_policy_nodes.planner.checkpoint.state_dict import tensor_shapes

WEIGHTS = small_weights(small_arguments())
BIAS = "encoder.pos_emb.bias"


def saved(folder, content, **changes):
    (folder / "args.json").write_text(json.dumps(small_arguments(**changes)))
    torch.save(content, folder / "latest.pth")
    return folder


def state(prefix="", **changes):
    tensors = {**WEIGHTS, **changes}
    return {prefix + name: torch.from_numpy(tensor) for name, tensor in tensors.items() if tensor is not None}


def test_the_shapes_are_those_of_upstreams_state_dict():
    manifest = json.loads(oracle("planner/manifest.json").read_text())
    assert tensor_shapes(read_config(ARGUMENTS)) == {name: tuple(entry["shape"]) for name, entry in manifest.items()}


@pytest.mark.parametrize(
    "content",
    [
        {"model": state("module."), "ema_state_dict": {}, "loss": np.float64(0.5), "epoch": 3},
        {"ema_state_dict": state()},
        state(),
    ],
    ids=["trainer", "averaged", "bare"],
)
def test_a_pth_file_is_read_as_people_save_it(tmp_path, content):
    config, tensors = read_checkpoint(saved(tmp_path, content))
    assert not config.later_revision
    np.testing.assert_equal(tensors, WEIGHTS)
    assert read_checkpoint(tmp_path, later_revision=True)[0].later_revision


def test_pickled_code_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    with pytest.raises(CheckpointError, match="could run code"):
        read_checkpoint(saved(tmp_path, {"model": state(), "extra": Touch()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({BIAS: np.zeros(3, np.float32)}, rf"{BIAS} has shape \[3\], not \[64\]"),
        ({BIAS: None}, f"missing, first {BIAS}"),
        ({BIAS: np.full(64, np.nan, np.float32)}, "not finite"),
        ({"decoder.dit.blocks.1.norm1.bias": np.zeros(64, np.float32)}, "not part of the model"),
    ],
)
def test_weights_that_do_not_fit_are_named(tmp_path, changes, message):
    with pytest.raises(CheckpointError, match=message):
        read_checkpoint(saved(tmp_path, {"model": state(**changes)}))


def test_missing_and_damaged_files_are_named(tmp_path):
    folder = write_small_model(tmp_path / "v5.0")
    os.truncate(folder / "best_model.pth", 5000)
    with pytest.raises(CheckpointError, match=r"best_model\.pth is damaged"):
        read_checkpoint(folder)
    (folder / "best_model.pth").write_bytes(LFS_POINTER)
    with pytest.raises(CheckpointError, match=r"best_model\.pth is only a git-lfs pointer"):
        read_checkpoint(folder)
    (folder / "best_model.pth").rename(folder / "diffusion_planner_encoder.onnx")
    with pytest.raises(CheckpointError, match=r"lacks diffusion_planner_decoder\.onnx"):
        read_checkpoint(folder)
    (folder / "args.json").rename(folder / "diffusion_planner.param.json")
    with pytest.raises(CheckpointError, match=r"one of its subfolders: v5\.0"):
        read_checkpoint(tmp_path)


def test_a_hub_name_is_downloaded_at_its_tag(tmp_path, monkeypatch):
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return write_small_model(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    np.testing.assert_equal(read_checkpoint("AutowareFoundation/diffusion_planner@v5.0")[1], WEIGHTS)
    assert asked == [("AutowareFoundation/diffusion_planner", "v5.0")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"major_version": 3}, "major_version is 3, .* should be 4 or 5"),
        ({"diffusion_model_type": "score"}, "diffusion_model_type is 'score', .* should be 'x_start'"),
        ({"use_velocity_representation": True}, "use_velocity_representation"),
        ({"agent_num": 32}, "predicted_neighbor_num"),
        ({"num_heads": 7}, "multiple of num_heads"),
        ({"lane_num": 1e9}, "lane_num is 1000000000, .* less than or equal to 4096"),
        ({"num_heads": True}, "num_heads is True, .* integer"),
        ({"lane_len": 20.5}, "lane_len is 20.5, .* integer"),
        ({"time_len": 21}, "time_len is 21, .* should be 31"),
        ({"use_ego_history": 2}, "use_ego_history is 2, .* boolean"),
        ({"state_normalizer": {"mean": [0, 0, 1e39, 0], "std": [1] * 4}}, r"state_normalizer.mean.0.2 is 1e\+39"),
        ({"state_normalizer": {"mean": [0] * 4, "std": [1, np.nan, 1, 1]}}, "state_normalizer.std.0.1 is nan"),
        ({"state_normalizer": {"mean": [[0] * 4] * 2, "std": [[1] * 4] * 2}}, r"a mean of \[2, 4\]"),
        ({"state_normalizer": {"mean": [0] * 8, "std": [1] * 8}}, "state_normalizer.mean.0 is .* at most 4 items"),
        ({"state_normalizer": {"mean": [0] * 4, "std": [1, 1, 0, 1]}}, "std above zero"),
        ({"observation_normalizer": {}}, "observation_normalizer.ego_agent_past"),
    ],
)
def test_other_networks_are_refused(changes, message):
    with pytest.raises(CheckpointError, match=message):
        parse_config(small_arguments(**changes))


def test_whole_numbers_may_be_written_as_floats_and_flags_as_numbers():
    config = parse_config(small_arguments(major_version=4.0, time_len=31.0, lane_num=7.0, use_ego_history=0))
    assert repr((config.major_version, config.time_len, config.lane_num, config.use_ego_history)) == "(4, 31, 7, False)"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["mean", "std", "lanes"]), inner),
    max_leaves=10,
)


@seeded(300)
@given(
    st.sampled_from(
        ["major_version", "agent_num", "time_len", "use_ego_history", "state_normalizer", "observation_normalizer"]
    ),
    JSON,
)
def test_any_json_value_gives_a_usable_configuration_or_our_error(key, value):
    with suppress(CheckpointError):
        config = parse_config(small_arguments(**{key: value}))
        assert config.state_std.shape == (config.agent_num + 1, 1, 4) and config.time_len == 31
