import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.rotations import POSE_FORMATS, from_matrices, in_range, rotation_width, to_matrices

QUARTER_TURN = np.array([[1, 2, 3, 0, 0, np.sqrt(0.5), np.sqrt(0.5)]])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("xyz", [1, 2, 3]),
        ("xyz_rot6d", [1, 2, 3, 0, -1, 0, 1, 0, 0]),
        ("rotvec", [0, 0, np.pi / 2]),
        ("rpy", [0, 0, np.pi / 2]),
        ("quat_wxyz", [np.sqrt(0.5), 0, 0, np.sqrt(0.5)]),
    ],
)
def test_a_quarter_turn_about_z(name, expected):
    assert POSE_FORMATS[name].from_ros(QUARTER_TURN)[0] == pytest.approx(expected)
    assert POSE_FORMATS[name].width == len(expected)


def test_droid_composes_the_robots_angles_in_the_other_order():
    x, y, z = (
        Rotation.from_euler(axis, angle).as_matrix() for axis, angle in zip("xyz", (3.0, 0.2, -0.4), strict=True)
    )
    pose = np.append([0, 0, 0], Rotation.from_matrix(z @ y @ x).as_quat())

    expected = x @ y @ z @ [[0, 0, -1], [-1, 0, 0], [0, 1, 0]]
    assert POSE_FORMATS["rot6d_droid"].from_ros(pose[None])[0] == pytest.approx(expected[:2].ravel())


@pytest.mark.parametrize("name", [name for name, form in POSE_FORMATS.items() if form.is_whole])
def test_each_whole_format_is_undone(name):
    rotations = Rotation.from_rotvec(np.random.default_rng(0).normal(size=(20, 3)))
    poses = np.hstack([np.ones((20, 3)), rotations.as_quat()])

    back = POSE_FORMATS[name].to_ros(POSE_FORMATS[name].from_ros(poses))

    assert (Rotation.from_quat(back[:, 3:]) * rotations.inv()).magnitude().max() < 1e-9


def about(axis, angle):
    return Rotation.from_euler(axis, angle).as_matrix()


def test_a_robot_files_rpy_is_extrinsic_and_a_checkpoints_is_intrinsic():
    angles = np.array([[0.3, -0.5, 1.1]])
    x, y, z = map(about, "xyz", angles[0])
    pose = POSE_FORMATS["xyz_rpy"].to_ros(np.hstack([np.zeros((1, 3)), angles]))
    assert Rotation.from_quat(pose[0, 3:]).as_matrix() == pytest.approx(z @ y @ x)
    assert to_matrices(angles, "euler_angles_rpy")[0] == pytest.approx(x @ y @ z)


@pytest.mark.parametrize(
    ("order", "axes"), [("ryp", "xzy"), ("pry", "yxz"), ("pyr", "yzx"), ("yrp", "zxy"), ("ypr", "zyx")]
)
def test_a_checkpoints_angles_turn_in_the_order_of_their_letters(order, axes):
    angles, form = np.array([[0.3, -0.5, 1.1]]), f"euler_angles_{order}"
    matrix = np.linalg.multi_dot(list(map(about, axes, angles[0])))
    assert to_matrices(angles, form)[0] == pytest.approx(matrix)
    assert from_matrices(matrix[None], form) == pytest.approx(angles) and rotation_width(form) == 3


def test_a_robots_quaternion_keeps_its_sign_and_a_checkpoints_has_a_positive_w():
    assert POSE_FORMATS["quat_wxyz"].from_ros(-QUARTER_TURN)[0, 0] < 0
    assert from_matrices(about("z", -3.0)[None], "quaternion")[0] == pytest.approx([np.cos(1.5), 0, 0, -np.sin(1.5)])


ROT6D_READERS = {
    "checkpoint": lambda row: to_matrices(row[None], "rotation_6d"),
    "robot file": lambda row: POSE_FORMATS["xyz_rot6d"].to_ros(np.append([0, 0, 0], row)[None]),
    "droid": lambda row: POSE_FORMATS["xyz_rot6d_droid"].to_ros(np.append([0, 0, 0], row)[None]),
}


@pytest.mark.parametrize("read", ROT6D_READERS.values(), ids=ROT6D_READERS)
@pytest.mark.parametrize("rounding", [np.float64, np.float32])
def test_degenerate_rot6d_is_refused_alike(read, rounding):
    random = np.random.default_rng(0)
    parallel = [np.append(row, random.uniform(-3, 3) * row) for row in random.normal(size=(200, 3))]
    for row in [*parallel, [0, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, 0], [1, 0, 0, 0, np.nan, 0]]:
        with pytest.raises(InputError, match="rotation_6d value is degenerate"):
            read(np.array(row, rounding).astype(float))


@pytest.mark.parametrize("read", ROT6D_READERS.values(), ids=ROT6D_READERS)
def test_rows_that_are_close_or_of_any_length_still_give_their_plane(read):
    assert read(np.array([5, 0, 0, 0.2, 1e-4, 0])) == pytest.approx(read(np.array([1.0, 0, 0, 0, 1, 0])))


PI = np.pi


@pytest.mark.parametrize(
    ("form", "given", "low", "high", "wanted"),
    [
        ("rotvec", [3.2 - 2 * PI, 0, 0], [2.5, -1, -1], [3.7, 1, 1], [3.2, 0, 0]),
        ("rotvec", [3, 0, 0], [-3.7, -1, -1], [-2.5, 1, 1], [3 - 2 * PI, 0, 0]),
        ("rotvec", [3.9 - 2 * PI, 0, 0], [2.5, -1, -1], [3.7, 1, 1], [3.9, 0, 0]),  # the nearest, if none is within
        ("rotvec", [-3, 0, 0], [-4] * 3, [4] * 3, [-3, 0, 0]),
        ("rotvec", [0, 0, 0], [2.5, -1, -1], [3.7, 1, 1], [0, 0, 0]),
        ("rpy", [-3, 0.1, -0.5], [2.5, -1, 0], [3.7, 1, 2 * PI], [2 * PI - 3, 0.1, 2 * PI - 0.5]),
        ("rpy", [PI - 0.1, PI - 1.8, 0.2 - PI], [-1, 1, -1], [1, 2, 1], [-0.1, 1.8, 0.2]),
        ("rpy", [-3, 0.1, 3], [-7] * 3, [7] * 3, [-3, 0.1, 3]),
        ("quat_xyzw", [-0.8, 0, 0, 0.6], [0.5, -1, -1, -1], [1] * 4, [0.8, 0, 0, -0.6]),
        ("quat_wxyz", [-0.6, 0.8, 0, 0], [0, -1, -1, -1], [1] * 4, [0.6, -0.8, 0, 0]),
        ("quat_wxyz", [-0.6, 0.8, 0, 0], [-1] * 4, [1] * 4, [-0.6, 0.8, 0, 0]),
        ("rot6d", [1, 0, 0, 0, 1, 0], [-1] * 6, [0] * 6, [1, 0, 0, 0, 1, 0]),
    ],
)
def test_of_a_rotations_equal_forms_the_one_in_range_is_taken(form, given, low, high, wanted):
    given, low, high, wanted = (np.array([9, 9, 9, *row], float) for row in (given, low, high, wanted))
    chosen = in_range(given[None], form, low, high)
    assert chosen[0] == pytest.approx(wanted)
    turns = [Rotation.from_quat(POSE_FORMATS[f"xyz_{form}"].to_ros(it)[0, 3:]) for it in (given[None], chosen)]
    assert (turns[0] * turns[1].inv()).magnitude() < 1e-9
