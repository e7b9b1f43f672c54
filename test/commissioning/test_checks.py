import copy
from dataclasses import replace

import numpy as np
import pytest

from support.so101 import ARM, embodiment, training_ends
from tt_policy_nodes.commissioning.calibration import read_calibration
from tt_policy_nodes.commissioning.checks import check_file
from tt_policy_nodes.control.cuts import cut_embodiment
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import parse_robot
from tt_policy_nodes.datasets.reader import Dataset

DEGREES = {"unit": "degrees", "scale": None, "offset": None}
RENAMED = {"joints": ["Rotation", "Pitch", "Elbow", "Wrist_Pitch", "Wrist_Roll"]}


@pytest.fixture
def checked(drafted, tmp_path):
    """What is amiss in the file that `init` writes, after some of its keys were changed. None removes one."""

    def check(changes, model=None, dataset=True, calibration=True, **evidence):
        model = model or embodiment(training_ends("range"))
        content = drafted(model, **evidence).robot.model_dump(exclude_unset=True)
        for place, keys in copy.deepcopy(changes).items():
            section, _, name = place.partition(".")
            entry = content[section][name] if name else content
            entry.update(keys)
            for key in [key for key in keys if keys[key] is None]:
                del entry[key]
        robot = parse_robot(content)
        model = cut_embodiment(robot, model)
        files = (
            Dataset(tmp_path / "dataset") if dataset else None,
            read_calibration([tmp_path / "arm.json"] * calibration),
        )
        findings = check_file(robot, model, action_groups(robot, model), *files)
        return " ".join(f"{each.level}: {each.text}" for each in findings if each.level != "ok")

    return check


@pytest.mark.parametrize("kind", ["nvidia", "flat"])
@pytest.mark.parametrize("mode", ["range", "degrees"])
def test_what_init_wrote_passes(checked, kind, mode):
    assert checked({}, embodiment(training_ends(mode), kind=kind)) == ""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"state.single_arm": DEGREES}, "error: state.single_arm, actions.single_arm: the unit is degrees"),
        ({"actions.single_arm": {"unit": "degrees"}}, "error: actions.single_arm: the unit is degrees"),
        ({"state.gripper": DEGREES}, "error: state.gripper, actions.gripper: the unit is degrees"),
    ],
)
def test_degrees_for_data_that_stops_at_100_need_no_further_file_to_be_found(checked, changes, words):
    assert words in checked(changes, dataset=False, calibration=False)


def test_a_command_that_overshoots_does_not_hide_a_state_that_stops_at_100(checked):
    model = embodiment(training_ends("range"))
    model.actions["single_arm"] = replace(model.actions["single_arm"], high=np.full(5, 100.4))
    assert "the unit is degrees" in checked({"state.single_arm": DEGREES}, model, calibration=False, joint_mode="range")


def test_a_gripper_that_opened_fully_says_nothing_of_the_arm(checked):
    ends = training_ends("degrees", margin=1001)
    ends[:, 5] = 0, 100
    assert checked({}, embodiment(ends), calibration=False) == ""


def test_degrees_for_data_that_never_reached_100_show_against_the_calibration(checked):
    ends = training_ends("range", margin=301)
    assert "the unit is degrees, but" in checked({"state.single_arm": DEGREES}, embodiment(ends))


@pytest.mark.parametrize("dataset", [True, False])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"state.gripper": {"scale": 52.083}}, "error: state.gripper: gripper has a scale of 52.08, and the cal"),
        ({"actions.gripper": {"scale": 52.083}}, "error: actions.gripper: gripper has a scale of 52.08"),
        ({"state.single_arm": {"scale": 49.1, **RENAMED}}, "error: state.single_arm: Pitch has a scale of 49.1"),
        ({"state.gripper": {"scale": -44.34}}, "warning: state.gripper: gripper has a scale of -44.34"),
        ({"state.single_arm": {"offset": 20}}, "warning: state.single_arm: shoulder_pan has an offset of 20"),
    ],
)
def test_scales_and_offsets_are_held_against_the_calibration(checked, changes, words, dataset):
    assert words in checked(changes, dataset=dataset)


def test_a_range_scale_for_data_in_degrees_is_an_error(checked):
    changes = {"state.single_arm": {"unit": None, "scale": 49.1}}
    assert "calibration gives 57.3 for degrees" in checked(changes, embodiment(training_ends("degrees")))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cameras.wrist": {"size": [128, 72]}}, "error: cameras.wrist was 64x48 in training, by the dataset"),
        ({"": {"fps": 15}}, "error: fps is 15, and the dataset was recorded at 30"),
        ({"state.single_arm": {"joints": sorted(ARM)}}, "has elbow_flex where the dataset has shoulder_pan"),
    ],
)
def test_the_file_is_held_against_the_dataset(checked, changes, words):
    assert words in checked(changes, calibration=False)
