"""The normalisation modes that no oracle case covers, with values small enough to check by eye."""

import json
import shutil
from math import pi

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.paths import ORACLE
from tt_policy_nodes.errors import CheckpointError, ConfigError, InputError
from tt_policy_nodes.groot.checkpoint.data_configs import STOCK
from tt_policy_nodes.policy.registry import read_embodiment

# The second column never moved in training.
STATISTICS = {"min": [0, 5], "max": [10, 5], "q01": [2, 5], "q99": [6, 5], "mean": [4, 5], "std": [2, 0]}
QUARTER_TURN = [0, -1, 0, 1, 0, 0]  # about z, as the first two rows


def unit_range(width):
    return {name: [-1.0 if name in ("min", "q01") else 1.0] * width for name in STATISTICS}


def write(folder, version, files):
    shutil.copyfile(ORACLE / f"groot/{version}/checkpoint/config.json", folder / "config.json")
    shutil.copyfile(ORACLE / f"groot/{version}/checkpoint/backbone_config.json", folder / "backbone_config.json")
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


@pytest.fixture
def n15(tmp_path):
    def read(state="none", action="none", statistics=STATISTICS, rotation=None):
        key = {"x": {"rotation_type": rotation}}
        modalities = {"video": {"eye": {"resolution": [64, 48]}}, "state": key, "action": key}
        metadata = {"statistics": {"state": {"x": statistics}, "action": {"x": statistics}}, "modalities": modalities}
        write(tmp_path, "n15", {"experiment_cfg/metadata.json": {"new_embodiment": metadata}})
        return read_embodiment(
            tmp_path, None, {"cameras": ["eye"], "state": {"x": state}, "actions": {"x": action}, "rows": 1}
        )

    return read


@pytest.fixture
def n17(tmp_path):
    def read(state=(), action=(), statistics=STATISTICS, relative=None, **settings):
        key = {"modality_keys": ["x"], "delta_indices": [0]}
        modalities = {"video": key, "state": key | dict(state), "action": key | dict(action)}
        settings |= {"use_albumentations": True, "modality_configs": {"new_embodiment": modalities}}
        kinds = {
            "state": {"x": statistics},
            "action": {"x": statistics},
            "relative_action": {"x": relative or statistics},
        }
        write(
            tmp_path,
            "n17",
            {"processor_config.json": {"processor_kwargs": settings}, "statistics.json": {"new_embodiment": kinds}},
        )
        return read_embodiment(tmp_path, None)

    return read


def normalized(embodiment, values):
    return embodiment.normalize_state({"x": np.array([values], float)})[0]


def decoded(embodiment, rows, state=()):
    return embodiment.decode(np.array(rows, float, ndmin=2), {"x": np.array(state, float, ndmin=2)})["x"]


@pytest.mark.parametrize(
    ("mode", "values", "wanted"),
    [
        ("min_max", [15, 7], [2, 0]),
        ("q99", [5, 0.5], [0.5, 0.5]),
        ("q99", [15, 7], [1, 1]),
        ("mean_std", [10, 7], [3, 7]),
        ("binary", [0.5, 0.6], [0, 1]),
        ("sincos", [0, pi / 2], [0, 1, 1, 0]),
        (None, [15, 7], [15, 7]),
    ],
)
def test_n15_state_modes(n15, mode, values, wanted):
    assert_allclose(normalized(n15(state=mode), values), wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [("min_max", [15, 5]), ("q99", [8, 5]), ("mean_std", [8, 5]), ("binary", [1, 0]), ("none", [2, 0.5])],
)
def test_n15_action_modes_never_clip(n15, mode, wanted):
    assert_allclose(decoded(n15(action=mode), [2, 0.5]), [wanted])


@pytest.mark.parametrize(
    ("rotation", "values", "wanted"),
    [
        ("quaternion", [2, 0, 0, 2], QUARTER_TURN),  # w first, and not of unit length
        ("axis_angle", [0, 0, pi / 2], QUARTER_TURN),
        ("euler_angles_rpy", [pi / 2, 0, pi / 2], [0, -1, 0, 0, 0, -1]),  # Rx Ry Rz
        ("matrix", [*QUARTER_TURN, 0, 0, 1], QUARTER_TURN),
        ("rotation_6d", QUARTER_TURN, QUARTER_TURN),
    ],
)
def test_n15_rotations_become_two_rows(n15, rotation, values, wanted):
    embodiment = n15(state="rot6d", statistics=unit_range(len(values)), rotation=rotation)
    assert_allclose(normalized(embodiment, values), wanted, atol=1e-12)


def test_n15_rotation_actions_return_in_the_datasets_form(n15):
    embodiment = n15(action="axis_angle", statistics=unit_range(4), rotation="quaternion")
    assert_allclose(decoded(embodiment, [0, 0, pi / 2]), [[0.5**0.5, 0, 0, 0.5**0.5]])


def test_what_is_no_rotation_is_refused(n15):
    with pytest.raises(CheckpointError, match="rot6d needs a rotation, but x has rotation_type None"):
        n15(state="rot6d")
    with pytest.raises(InputError, match="quaternion value is degenerate"):
        normalized(n15(state="rot6d", statistics=unit_range(4), rotation="quaternion"), [0, 0, 0, 0])


@pytest.mark.parametrize(
    ("data_config", "words"),
    [
        (None, "Stock ones that fit 'new_embodiment': so100_dualcam"),
        ("so100_dual", "Did you mean 'so100_dualcam'"),
        ("so100", "has no camera 'webcam'"),
        ({"camera": ["front"]}, "Did you mean 'cameras'"),
        ({"cameras": ["front"], "state": {"gripper": "minmax"}, "actions": {}}, "state.gripper is 'minmax'"),
    ],
)
def test_a_wrong_data_config_is_explained(data_config, words):
    with pytest.raises(ConfigError, match=words):
        read_embodiment(ORACLE / "groot/n15/checkpoint", "new_embodiment", data_config)


def test_stock_data_configs_keep_their_order_and_modes():
    assert len(STOCK) == 12
    assert list(STOCK["unitree_g1_full_body"].state)[:4] == ["left_leg", "right_leg", "waist", "left_arm"]
    assert list(STOCK["single_panda_gripper"].actions.values()) == ["min_max", "min_max", "binary", "min_max", "binary"]
    assert list(STOCK["agibot_genie1"].actions)[-2:] == ["waist_position", "robot_velocity"]
    assert set(STOCK["fourier_gr1_arms_only"].state.values()) == {"sincos"}
    assert set(STOCK["fourier_gr1_arms_only"].actions.values()) == {"min_max"}


@pytest.mark.parametrize(
    ("state", "settings", "wanted"),
    [
        ({}, {}, [1, 0]),
        ({}, {"clip_outliers": False}, [2, 0]),
        ({}, {"clip_outliers": False, "use_percentiles": True}, [5.5, 0]),
        ({"mean_std_embedding_keys": ["x"]}, {}, [5.5, 7]),
        ({"sin_cos_embedding_keys": ["x"]}, {}, [1, 0]),
        (
            {"sin_cos_embedding_keys": ["x"]},
            {"apply_sincos_state_encoding": True},
            [*np.sin([15, 7]), *np.cos([15, 7])],
        ),
        ({}, {"exclude_state": True}, [0, 0]),
    ],
)
def test_n17_state_modes(n17, state, settings, wanted):
    assert_allclose(normalized(n17(state=state, **settings), [15, 7]), wanted)


RELATIVE = {"action_configs": [{"rep": "RELATIVE"}]}


@pytest.mark.parametrize(
    ("action", "settings", "wanted"),
    [
        ({}, {"clip_outliers": False}, [10, 5]),
        ({}, {"use_percentiles": True}, [6, 5]),
        ({"mean_std_embedding_keys": ["x"]}, {}, [8, 0.5]),
        (RELATIVE, {}, [10, 5]),
        ({"action_configs": [{"rep": "DELTA"}]}, {"use_relative_action": True}, [10, 5]),
        (RELATIVE, {"use_relative_action": True, "use_percentiles": True}, [110, 205]),  # min and max all the same
    ],
)
def test_n17_action_modes(n17, action, settings, wanted):
    assert_allclose(decoded(n17(action=action, **settings), [2, 0.5], state=[100, 200]), [wanted])


def test_relative_rows_have_their_own_statistics_and_all_start_from_the_newest_state(n17):
    per_row = {"min": [[-1, -1], [-4, -4]], "max": [[1, 1], [4, 4]]}
    embodiment = n17(action=RELATIVE | {"delta_indices": [0, 1]}, relative=per_row, use_relative_action=True)
    assert_allclose(
        decoded(embodiment, [[0.5, -1], [0.5, -1], [9, 9]], state=[[0, 0], [10, 20]]), [[10.5, 19], [12, 16]]
    )


@pytest.mark.parametrize(
    ("form", "state", "offset", "wanted"),
    [
        ("XYZ_ROTVEC", [0, 0, pi / 2], [0, 0, 0.5], [0, 0, pi / 2 + 0.5]),
        ("XYZ_ROT6D", QUARTER_TURN, [0.5, 0, 0, 0.25, 0, -0.5], [0, 0, 1, 1, 0, 0]),  # about x, rows not orthonormal
    ],
)
def test_a_relative_pose_moves_in_the_tool_frame(n17, form, state, offset, wanted):
    action = {"action_configs": [{"rep": "RELATIVE", "type": "EEF", "format": form}]}
    embodiment = n17(action=action, statistics=unit_range(3 + len(state)), use_relative_action=True)
    target = decoded(embodiment, [0.5, 0, 0, *offset], state=[1, 2, 3, *state])
    assert_allclose(target, [[1, 2.5, 3, *wanted]], atol=1e-12)
    key, now = embodiment.actions["x"], {"x": np.array([[1, 2, 3, *state]])}
    assert_allclose(key.absolute(key.offsets(target, now), now), target, atol=1e-12)
