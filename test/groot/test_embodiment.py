"""The normalisation modes that no oracle case covers, with values small enough to check by eye."""

import json
import shutil
from math import pi

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.groot import edit_json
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
    def read(state="none", action="none", statistics=STATISTICS, rotation=None, steps=None, **more):
        key = {"rotation_type": rotation}
        keys = {"state": {"x": key}, "action": {"x": key | {"absolute": not steps}}}
        modalities = {"video": {"eye": {"resolution": [64, 48]}}, **keys}
        kinds = {"state": {"x": statistics}, "action": {"x": steps or statistics}}
        metadata = {"statistics": kinds, "modalities": modalities}
        write(tmp_path, "n15", {"experiment_cfg/metadata.json": {"new_embodiment": metadata}})
        data_config = {"cameras": ["eye"], "state": {"x": state}, "actions": {"x": action}, **(more or {"rows": 1})}
        return read_embodiment(tmp_path, None, data_config)

    return read


@pytest.fixture
def n17(tmp_path):
    def read(
        state=(),
        action=(),
        statistics=STATISTICS,
        relative=None,
        steps=None,
        version="n17",
        tag="new_embodiment",
        **settings,
    ):
        key = {"modality_keys": ["x"], "delta_indices": [0]}
        modalities = {"video": key, "state": key | dict(state), "action": key | dict(action)}
        settings |= {"use_albumentations": True, "modality_configs": {tag: modalities}}
        kinds = {
            "state": {"x": statistics},
            "action": {"x": steps or statistics},
            "relative_action": {"x": relative or statistics},
        }
        write(
            tmp_path,
            version,
            {"processor_config.json": {"processor_kwargs": settings}, "statistics.json": {tag: kinds}},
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


def between(low, high):
    return {"min": low, "max": high}


STEPS = {"statistics": between([-90, -90], [90, 90]), "steps": between([-1, -1], [1, 1])}


def delta(frames=(0, 1, 2), **config):
    return {"action_configs": [{"rep": "DELTA", **config}], "delta_indices": frames}


@pytest.mark.parametrize("version", ["n15", "n16", "n17"])
def test_steps_are_added_up_from_the_newest_state(n15, n17, version):
    robot = n15(action="min_max", rows=3, **STEPS) if version == "n15" else n17((), delta(), version=version, **STEPS)
    steps, state = np.array([[1, 0], [0.5, -1], [1, -1]]), {"x": np.array([[0, 0], [80, 10]])}
    targets = robot.decode(steps, state)["x"]
    assert_allclose(targets, [[81, 10], [81.5, 9], [82.5, 8]])
    assert_allclose(robot.actions["x"].offsets(targets, state), steps)
    assert_allclose(robot.decode(steps, state, add_steps=False)["x"], steps)


@pytest.mark.parametrize(
    ("action", "steps", "words"),
    [
        (delta(state_key="y"), STEPS["steps"], "no state key y of width 2"),
        (delta(), between([-80, -80], [80, 80]), "like positions"),
        (delta(type="EEF"), STEPS["steps"], "frame of the tool"),
        (delta((0, 2, 4)), STEPS["steps"], "other frames may be missing"),
        (delta((5, 6, 7)), STEPS["steps"], "other frames may be missing"),
    ],
)
def test_ambiguous_steps_are_not_added_up(n17, action, steps, words):
    robot = n17(action=action, statistics=STEPS["statistics"], steps=steps)
    assert words in robot.actions["x"].doubt
    assert not decoded(robot, np.zeros((3, 2)), state=[80, 10]).any()


def test_n15_has_no_steps_in_a_binary_key_and_doubts_those_of_a_rotation(n15):
    assert not n15(action="binary", **STEPS).actions["x"].steps
    small = {"statistics": unit_range(3), "steps": between([-0.1] * 3, [0.1] * 3)}
    assert "frame of the tool" in n15(rotation="axis_angle", **small).actions["x"].doubt


def test_the_frames_of_the_rows_are_kept_or_refused(n15, n17):
    assert n17(action={"delta_indices": [5, 7, 9]}).action_frames == (5, 7, 9)
    assert (robot := n15(action_indices=[0, 2])).rows == 2 and robot.action_frames == (0, 2)
    for frames in ([0, 2, 1], [0, 0], [-2, -1]):
        with pytest.raises(CheckpointError, match=r"action\.delta_indices .* must rise, and may not all be past"):
            n17(action={"delta_indices": frames})
    with pytest.raises(ConfigError, match="2 action_indices for 3 rows"):
        n15(action_indices=[0, 2], rows=3)


def test_a_tool_that_points_down_is_read_and_commanded_in_the_form_of_training(n17):
    action = {"action_configs": [{"rep": "RELATIVE", "type": "EEF", "format": "XYZ_ROTVEC"}]}
    down = between([-1, -1, -1, 2.5, -1, -1], [1, 1, 1, 3.7, 1, 1])
    robot = n17(action=action, statistics=down, relative=unit_range(6), use_relative_action=True)
    state = [0, 0, 0, 3.2 - 2 * pi, 0, 0]
    assert_allclose(normalized(robot, state), [0, 0, 0, 1 / 6, 0, 0], atol=1e-12)
    assert_allclose(decoded(robot, [0, 0, 0, 0.1, 0, 0], state), [[0, 0, 0, 3.3, 0, 0]], atol=1e-12)


def test_n15_rotations_take_the_form_of_training_unless_that_is_in_degrees(n15):
    down = between([2.5, -1, -1], [3.7, 1, 1])
    robot = n15(action="rot6d", statistics=down, rotation="euler_angles_rpy")
    assert_allclose(normalized(robot, [3.2 - 2 * pi, 0, 0]), [3.2, 0, 0])
    assert_allclose(decoded(robot, [1, 0, 0, 0, np.cos(3.2), -np.sin(3.2)]), [[3.2, 0, 0]], atol=1e-12)
    robot = n15(statistics=between([140, -9, -9], [210, 9, 9]), rotation="euler_angles_rpy")
    assert_allclose(normalized(robot, [130, 0, 0]), [130, 0, 0])


@pytest.mark.parametrize(("of_model", "of_head"), [(50, 50), (50, 16), (16, 50), (8, 8), (50, 8)])
def test_n15_has_the_horizon_of_its_training(tmp_path, of_model, of_head):
    folder = shutil.copytree(ORACLE / "groot/n15/checkpoint", tmp_path / "n15", copy_function=shutil.copyfile)
    edit_json(folder / "config.json", lambda config: config.update(action_horizon=of_model))
    edit_json(folder / "config.json", lambda config: config["action_head_cfg"].update(action_horizon=of_head))
    if (of_model, of_head) == (50, 8):
        with pytest.raises(CheckpointError, match="action_horizon is 50, and under action_head_cfg 8"):
            read_embodiment(folder, "new_embodiment", "so100_dualcam")
        return
    own = {"cameras": ["front"], "state": {"gripper": "min_max"}, "actions": {"gripper": "min_max"}}
    rows = [read_embodiment(folder, "new_embodiment", it).rows for it in ("so100_dualcam", own, own | {"rows": 16})]
    assert rows == [8 if of_head == 8 else 50] * 2 + [16]


@pytest.mark.parametrize(
    ("version", "name", "tag"),
    [
        ("n17", "REAL_G1", "real_g1_relative_eef_relative_joints"),
        ("n17", "EmbodimentTag.LIBERO_PANDA", "libero_sim"),
        ("n17", "unitree_g1", "unitree_g1_full_body_with_waist_height_nav_cmd"),
        ("n17", "XDOF", "xdof_relative_eef_relative_joint"),
        ("n17", "XDOF_SUBTASK", "xdof_relative_eef_relative_joint_subtask"),
        ("n17", "REAL_R1_PRO_SHARPA", "real_r1_pro_sharpa_relative_eef"),
        ("n17", "REAL_R1_PRO_SHARPA_MECKA", "real_r1_pro_sharpa_relative_eef_mecka"),
        ("n16", "LIBERO_PANDA", "libero_panda"),
        ("n16", "UNITREE_G1", "unitree_g1"),
    ],
)
def test_an_embodiment_is_found_by_the_name_that_nvidias_commands_take(n17, tmp_path, version, name, tag):
    n17(version=version, tag=tag)
    assert read_embodiment(tmp_path, name).tag == tag
