"""Checkpoints that LeRobot saved, against its own outputs."""

import fnmatch
import json
import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from support.groot import edit_json
from support.lerobot import FLAT, GROUPED, INSTRUCTION, N15, Case, edit_step, write_lerobot
from support.paths import LFS_POINTER, ORACLE
from tt_policy_nodes.errors import CheckpointError, ConfigError
from tt_policy_nodes.groot import GrootPolicy
from tt_policy_nodes.groot.checkpoint.config import read_config
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.inputs.images import ImagePipeline
from tt_policy_nodes.policy import load_policy, open_checkpoint, read_embodiment

IMAGES = "observation.images."


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_lerobot(FLAT, tmp_path_factory.mktemp("lerobot")) / "model.safetensors"


@pytest.fixture
def saved(tmp_path, weights):
    def save(name, place="model"):
        folder = write_lerobot(name, tmp_path / place, weights=False)
        if name != N15:
            os.link(weights, folder / weights.name)
        return folder

    return save


def edit_config(folder, **settings):
    edit_json(folder / "config.json", lambda config: config.update(settings))


@pytest.mark.parametrize("name", [FLAT, GROUPED, N15])
def test_actions_match_lerobots(tmp_path, device, name):
    write_lerobot(name, tmp_path / "pretrained_model")
    case, policy = Case(name), load_policy(tmp_path, device)
    device.start()
    case.use_own_tokens(policy)
    assert_array_equal(policy._token_ids(INSTRUCTION), case.arrays["input_ids"])
    actions = policy.act(case.video, case.state(policy.embodiment), INSTRUCTION, noise=case.noise)
    assert_allclose(policy._previous.normalized[:16, :6], case.arrays["normalized"], atol=1e-4, rtol=0)
    case.assert_matches(policy.embodiment, actions)


def test_the_description_needs_no_weights(tmp_path):
    folder = write_lerobot(FLAT, tmp_path / "flat", weights=False)
    (folder / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "me/cubes", "root": None}}))
    checkpoint = open_checkpoint(folder)
    flat, grouped = checkpoint.embodiment(None), read_embodiment(write_lerobot(GROUPED, tmp_path / "g", False), None)
    assert (checkpoint.version, checkpoint.training_set, checkpoint.training_folder) == ("N1.7", "me/cubes", None)
    assert (flat.cameras, grouped.cameras) == (("front", "wrist"), ("wrist", "front"))
    assert (flat.camera_sizes["front"], flat.rows, flat.slot, flat.language_key) == ((128, 96), 16, 10, "task")
    assert (list(flat.state), list(flat.actions), flat.is_flat, grouped.is_flat) == (["state"], ["action"], True, False)
    assert [(name, key.relative) for name, key in grouped.actions.items()] == [("single_arm", True), ("gripper", False)]
    assert_allclose(np.hstack([key.low for key in grouped.state.values()]), flat.state["state"].low)  # not q01
    with pytest.raises(ConfigError, match="data_config is for NVIDIA's"):
        checkpoint.embodiment(None, "so100")


@pytest.mark.parametrize(("form", "version"), [(FLAT, "n17"), (N15, "n15")])
def test_the_built_in_sizes_are_those_of_the_released_model(saved, form, version):
    folder = saved(form)
    for name in ("base_config.json", "backbone_config.json"):
        (folder / name).unlink()
    ours, released = read_config(folder), read_config(ORACLE / f"groot/{version}/full")
    assert (ours.select_layer, ours.head.model_dump()) == (released.select_layer, released.head.model_dump())


def test_the_checkpoint_may_have_its_own_number_of_steps(saved):
    edit_config(folder := saved(FLAT), num_inference_timesteps=7)
    assert read_config(folder).head.num_inference_timesteps == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda base: base.update(select_layer=3), "more than 3 of language_model.layers.*base_config.json"),
        (lambda base: base["diffusion_model_cfg"].update(num_layers=4), "more than 4 of model.transformer_blocks"),
        (lambda base: base.update(select_layer=5), "lack _groot_model.backbone.*base_config.json"),
    ],
)
def test_weights_of_another_size_are_refused(saved, device, change, message):
    edit_json((folder := saved(FLAT)) / "base_config.json", change)
    with pytest.raises(CheckpointError, match=message):
        GrootPolicy.load(folder, device)


@pytest.mark.parametrize(
    ("name", "renamed", "listed", "cameras"),
    [
        (FLAT, {"wrist": "camera1", "front": "camera2"}, None, ("wrist", "front")),
        (FLAT, {"wrist": "front", "front": "wrist"}, None, ("wrist", "front")),
        (FLAT, {"top": "wrist", "side": "front"}, None, ("side", "top")),  # the config has the policy's names
        (GROUPED, {"wrist": "b", "front": "a"}, ["wrist", "front"], ("front", "wrist")),  # none matches any more
        (GROUPED, {"wrist": "image2", "front": "image"}, ["wrist_image", "image"], ("wrist", "front")),
        (GROUPED, {}, ["top", "wrist"], ("wrist",)),
    ],
)
def test_cameras_have_the_datasets_names_in_the_policys_order(saved, name, renamed, listed, cameras):
    edit_step(folder := saved(name), "rename", rename_map={IMAGES + a: IMAGES + b for a, b in renamed.items()})
    edit_step(folder, "_pack_", video_modality_keys=listed)
    assert read_embodiment(folder, None).cameras == cameras


def test_a_lone_camera_with_its_channels_last(saved):
    features = {"observation.state": {"shape": [6]}, "observation.image": {"shape": [96, 128, 3]}}
    edit_config(folder := saved(FLAT), input_features=features)
    assert read_embodiment(folder, None).camera_sizes == {"image": (128, 96)}


def test_a_local_base_gives_nvidias_images(saved):
    nvidias = Description(ORACLE / "groot/n17/checkpoint").robots.images
    settings = nvidias.model_dump(include={"use_albumentations", "shortest_image_edge", "crop_fraction"})
    edit_step(folder := saved(GROUPED), "encode", **settings)
    frame = Case(GROUPED).video["front"][0]
    image = ImagePipeline("N1.7", Description(folder).robots.images, None)(frame)
    assert image.shape == (256, 352, 3)
    assert_array_equal(image, ImagePipeline("N1.7", nvidias, None)(frame))


def test_a_video_horizon_repeats_the_newest_frame_and_no_instruction_is_lerobots_own(saved, device):
    edit_step(folder := saved(FLAT), "_pack_", video_horizon=2)
    case, policy = Case(FLAT), GrootPolicy.load(folder, device)
    device.start()
    images = policy.model_images(case.video)
    assert policy.embodiment.video_history == (0,) and len(images) == 4
    assert_array_equal(images[:2], images[2:])
    assert policy._token_ids("") == policy._token_ids("perform the task")
    assert policy.act(case.video, {"state": case.vector}, "")["action"].shape == (16, 6)


def test_rows_and_slot_follow_the_packing_step(saved):
    edit_step(folder := saved(GROUPED), "_pack_", embodiment_tag="mine", valid_action_horizon=12)
    robot = read_embodiment(folder, "mine")
    assert (robot.slot, robot.rows, robot.actions["single_arm"].scale.low.shape) == (0, 12, (12, 5))
    edit_config(folder, chunk_size=8)
    assert read_embodiment(folder, None).rows == 8


def test_a_column_is_flat_only_if_its_bounds_are_equal(saved):
    (path,) = (folder := saved(FLAT)).glob("policy_pre*.safetensors")
    low, high = np.float32([1, 1000, 0, 0, 0, 0]), np.float32([1, 1000.0078125, 1, 1, 1, 1])
    save_file(load_file(path) | {"observation.state.min": low, "observation.state.max": high}, path)
    state = {"state": np.array([[5, 1000, 0, 0.5, 1, 2]])}
    assert_allclose(read_embodiment(folder, None).normalize_state(state), [[0, -1, -1, 0, 1, 1]])
    edit_step(folder, "_pack_", clip_outliers=False)
    assert read_embodiment(folder, None).normalize_state(state)[0, 5] == 3


def test_state_columns_beyond_the_groups_count_from_0_to_1(saved):
    folder = saved(GROUPED)
    edit_json(folder / "config.json", lambda config: config["input_features"]["observation.state"].update(shape=[8]))
    robot = read_embodiment(folder, None)
    state = {"single_arm": np.zeros((1, 5)), "gripper": np.zeros((1, 1)), "rest": np.array([[0.25, 30]])}
    assert_allclose(robot.normalize_state(state)[0, 6:], [-0.5, 1])
    assert not robot.state["rest"].has_range


def added(file, step):
    return lambda folder: edit_json(folder / f"policy_{file}processor.json", lambda it: it["steps"].insert(1, step))


def state_file(name):
    path = "policy_preprocessor.json"
    return lambda folder: edit_json(folder / path, lambda it: it["steps"][2].update(state_file=name))


def statistics(content):
    return lambda folder: next(folder.glob("policy_pre*.safetensors")).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (FLAT, added("pre", {"registry_name": "relative_actions_processor"}), "step relative_actions_processor"),
        (FLAT, added("post", {"registry_name": "absolute_actions_processor"}), "step absolute_actions_processor"),
        (FLAT, added("post", {"class": "fork.Smooth", "config": {}}), "step fork.Smooth"),
        (FLAT, added("pre", {"registry_name": "groot_eagle_encode_v3"}), "step groot_eagle_encode_v3"),
        (FLAT, added("pre", {"registry_name": "groot_pack_inputs_v3"}), "LeRobot's steps are N1.5's"),
        (N15, added("pre", {"registry_name": "normalizer_processor"}), "step normalizer_processor"),
        (N15, lambda it: edit_step(it, "_pack_", clip_outliers=True), "setting clip_outliers"),
        (N15, lambda it: edit_step(it, "collate", tiles=4), "setting tiles"),
        (N15, lambda it: edit_config(it, tokenizer_assets_repo="me/eagle"), "tokenizer_assets_repo is me/eagle"),
        (FLAT, added("pre", {"registry_name": "groot_n1_7_vlm_encode_v1"}), "twice"),
        (FLAT, added("post", {"registry_name": "groot_n1_7_action_decode_v1"}), "needs one of"),
        (FLAT, lambda it: edit_step(it, "_pack_", tactile=True), "pack_inputs_v1 has the setting tactile"),
        (FLAT, lambda it: edit_step(it, "encode", flip=True), "setting flip"),
        (GROUPED, lambda it: edit_step(it, "decode", gain=2), "setting gain"),
        (FLAT, lambda it: edit_step(it, "unpack", libero_gripper_action=True), "sets libero_gripper_action"),
        (GROUPED, lambda it: edit_step(it, "decode", action_decode_transform="libero"), "action_decode_transform"),
        (GROUPED, lambda it: edit_config(it, action_decode_transform="libero"), "action_decode_transform"),
        (GROUPED, lambda it: edit_step(it, "decode", use_relative_action=False), "use_relative_action is false"),
        (GROUPED, lambda it: edit_config(it, output_features={"action": {"shape": [7]}}), "have 6 columns"),
        (FLAT, lambda it: edit_config(it, output_features={"action": {"shape": [7]}}), r"action.min has shape \[6\]"),
        (FLAT, lambda it: edit_config(it, use_peft=True), "use_peft"),
        (FLAT, lambda it: (it / "adapter_config.json").write_text("{}"), "use_peft"),
        (FLAT, lambda it: edit_config(it, type="smolvla"), "type is 'smolvla'"),
        (FLAT, lambda it: (it / "policy_postprocessor.json").unlink(), "policy_postprocessor.json is missing"),
        (FLAT, state_file("../model/config.json"), "not a file in its folder"),
        (FLAT, state_file("gone.safetensors"), "gone.safetensors is missing"),
        (FLAT, statistics(b"\x10"), "cut off or damaged"),
        (FLAT, statistics(LFS_POINTER), "git-lfs pointer"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(saved, name, damage, message):
    damage(folder := saved(name))
    with pytest.raises(CheckpointError, match=message):
        read_embodiment(folder, None)


def test_a_training_run_is_refused_with_its_steps(saved, tmp_path):
    saved(FLAT, "run/checkpoints/000100/pretrained_model")
    with pytest.raises(CheckpointError, match="subfolders: checkpoints/000100/pretrained_model"):
        open_checkpoint(tmp_path / "run")


@pytest.mark.parametrize("place", ["hub", "hub/pretrained_model"])
def test_the_hub_is_asked_for_all_that_is_read_and_no_weights(saved, tmp_path, monkeypatch, place):
    (saved(FLAT, place) / "train_config.json").write_text('{"dataset": {"repo_id": "me/cubes"}}')
    hub, cache = tmp_path / "hub", tmp_path / "cache"

    def download(name, revision, allow_patterns):
        for path in filter(os.path.isfile, hub.rglob("*")):
            if any(fnmatch.fnmatch(path.relative_to(hub), pattern) for pattern in allow_patterns):
                (copy := cache / path.relative_to(hub)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    checkpoint = open_checkpoint("me/policy")
    assert (checkpoint.embodiment(None).rows, checkpoint.training_set) == (16, "me/cubes")
    assert not (checkpoint.folder / "model.safetensors").exists()
    assert (checkpoint.paths()[0] / "model.safetensors").exists()
