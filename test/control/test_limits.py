from math import inf

import numpy as np
import pytest

from tt_policy_nodes.control.limits import Limits, joint_limits, parse_urdf
from tt_policy_nodes.errors import InputError


def test_limits_are_those_of_the_robots_own_moving_joints():
    text = """\ufeff
    <?xml version="1.0" encoding="utf-8"?>
    <robot name="r">
      <joint name="elbow" type="revolute"><limit lower="-1" upper="2e0" velocity="3"/></joint>
      <joint name="slide" type="prismatic"><limit upper="0.04" velocity="0"/></joint>
      <joint name="wheel" type="continuous"><limit lower="0" upper="0" velocity="9"/></joint>
      <joint name="mount" type="fixed"><limit lower="0" upper="0"/></joint>
      <ros2_control><joint name="elbow"><limit lower="-9" upper="9"/></joint></ros2_control>
    </robot>"""

    assert joint_limits(parse_urdf(text)) == {"elbow": (-1, 2, 3), "slide": (0, 0.04, inf), "wheel": (-inf, inf, 9)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE robot [<!ENTITY a "b">]><robot name="&a;"/>', "entities"),
        ("<sdf/>", "not <robot>"),
        ('<robot><joint name="j"><limit upper="${pi}"/></joint></robot>', "Run xacro"),
        ('<robot><joint name="j"><limit upper="nan"/></joint></robot>', "not a number"),
    ],
)
def test_a_urdf_that_cannot_be_trusted_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        joint_limits(parse_urdf(text))


def test_limits_that_exclude_each_other_are_an_error():
    with pytest.raises(InputError, match=r"elbow .* do not overlap"):
        Limits(np.array([2.0]), np.array([3.0]), np.array([1.0])).narrowed(["elbow"], {"elbow": (0, 1, 1)})
