from dataclasses import replace

import numpy as np
import pytest

from support.datasets import edit_json, write_dataset
from support.paths import shared
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.keys import match_cameras, match_columns, match_keys
from tt_policy_nodes.datasets.layout import ACTION, STATE
from tt_policy_nodes.datasets.modality import Columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment

ARM_FIRST = {"arm": Columns(STATE, 0, 5), "gripper": Columns(STATE, 5, 6)}
GRIPPER_FIRST = {"arm": Columns(STATE, 1, 6), "gripper": Columns(STATE, 0, 1)}


def robot(columns, trained_on=None, cameras=()):
    """Its keys have the ranges that these columns have in the dataset, or else 0 to 1."""
    ends = trained_on.statistics(STATE) if trained_on else {"min": np.zeros(9), "max": np.ones(9)}
    keys = {
        name: ActionKey(cut.width, ends["min"][cut.start : cut.end], ends["max"][cut.start : cut.end])
        for name, cut in columns.items()
    }
    return Embodiment("test", cameras, (0,), (0,), 16, keys, keys)


def dataset(folder, **options):
    return Dataset(write_dataset(folder, "v2.1", lengths=[2], dtype="image", **options))


def listing(columns):
    return {name: {"start": cut.start, "end": cut.end} for name, cut in columns.items()}


def test_nvidias_modality_file_cuts_the_vectors_in_the_checkpoints_order():
    embodiment = robot(
        {"gripper": Columns(STATE, 0, 1), "single_arm": Columns(STATE, 1, 6)}, cameras=("front", "wrist")
    )
    keys = match_keys(Dataset(shared("data/lerobot/nvidia_so101_v2.1_meta")), embodiment)
    assert list(keys.actions.items()) == [("gripper", Columns(ACTION, 5, 6)), ("single_arm", Columns(ACTION, 0, 5))]
    assert list(keys.cameras.values()) == ["observation.images.front", "observation.images.wrist"]
    assert (keys.instruction, keys.notes) == ("task_index", [])


@pytest.mark.parametrize("columns", [ARM_FIRST, GRIPPER_FIRST, {"gripper": Columns(STATE, 3, 4)}])
def test_without_that_file_the_statistics_show_where_each_key_is(tmp_path, columns):
    data = dataset(tmp_path)
    assert match_columns(data, robot(columns, data), "state") == (columns, [])


def test_an_order_that_nothing_confirms_is_noted_and_one_that_cannot_fit_is_refused(tmp_path):
    data = dataset(tmp_path)
    columns, (note,) = match_columns(data, robot(ARM_FIRST), "state")
    assert columns == ARM_FIRST
    assert "arm (5), gripper (1), in that order" in note
    assert match_columns(data, robot({"all": Columns(STATE, 0, 6)}), "state")[1] == []
    with pytest.raises(DatasetError, match=r"info\.json: observation\.state is 6 wide.* 5 together"):
        match_columns(data, robot({"arm": ARM_FIRST["arm"]}), "state")


def test_a_modality_file_that_contradicts_the_checkpoint_is_named(tmp_path):
    data = dataset(tmp_path, modality={"state": listing(GRIPPER_FIRST)})
    with pytest.raises(DatasetError, match=r"modality\.json: state\.arm is 5 wide, and the checkpoint's 6"):
        match_columns(data, robot({"arm": Columns(STATE, 0, 6)}), "state")
    with pytest.raises(DatasetError, match=r"modality\.json lacks the checkpoint's state key 'grip'"):
        match_columns(data, robot({"arm": ARM_FIRST["arm"], "grip": ARM_FIRST["gripper"]}), "state")


def test_lerobots_checkpoints_take_the_vectors_whole_whatever_that_file_says(tmp_path):
    data = dataset(tmp_path, modality={"state": listing(GRIPPER_FIRST)})
    assert match_columns(data, replace(robot(ARM_FIRST), is_vector=True), "state") == (ARM_FIRST, [])
    with pytest.raises(DatasetError, match="is 6 wide"):
        match_columns(data, replace(robot({"arm": ARM_FIRST["arm"]}), is_vector=True), "state")


def test_cameras_go_by_name_then_by_position_unless_the_user_chooses(tmp_path):
    data, embodiment = dataset(tmp_path, cameras=("wrist", "top")), robot(ARM_FIRST, cameras=("front", "wrist"))
    expected = {"front": "observation.images.top", "wrist": "observation.images.wrist"}
    cameras, (note,) = match_cameras(data, embodiment)
    assert cameras == expected
    assert "by position" in note
    assert match_cameras(data, embodiment, {"front": "top"}) == (expected, [])
    assert (
        "several of the checkpoint's cameras: front, wrist" in match_cameras(data, embodiment, {"front": "wrist"})[1][0]
    )
    with pytest.raises(ConfigError, match="Did you mean 'top'"):
        match_cameras(data, embodiment, {"front": "tpo"})
    with pytest.raises(DatasetError, match=r"info\.json lacks the checkpoint's camera 'front'"):
        match_cameras(data, robot(ARM_FIRST, cameras=("front",)))


def test_the_instruction_is_the_checkpoints_annotation_and_never_the_validity(tmp_path):
    data = dataset(tmp_path, modality={"annotation": {"human.validity": {}, "human.task": {}}})
    embodiment = robot({"all": Columns(STATE, 0, 6)})
    assert match_keys(data, embodiment).instruction == "annotation.human.task"
    edit_json(tmp_path / "meta/modality.json", lambda it: it["annotation"].update(coarse={"original_key": "other"}))
    assert match_keys(Dataset(tmp_path), replace(embodiment, language_key="annotation.coarse")).instruction == "other"
    assert match_keys(Dataset(tmp_path), replace(embodiment, language_key="task")).instruction == "task_index"
    assert "several annotations" in match_keys(Dataset(tmp_path), embodiment).notes[0]
