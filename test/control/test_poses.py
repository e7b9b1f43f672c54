import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tt_policy_nodes.control.poses import POSE_FORMATS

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
