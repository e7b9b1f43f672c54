import math

import pytest

from tt_policy_nodes.control.moveit_limits import MoveItLimits
from tt_policy_nodes.errors import ConfigError

TEXT = """\
default_velocity_scaling_factor: 0.1
joint_limits:
  shoulder:
    has_velocity_limits: true
    max_velocity: 2.1750
    has_acceleration_limits: false
    max_acceleration: 0
    has_jerk_limits: true
    max_jerk: 7.5e3
    max_effort: 87
"""


def limits_of(folder, text):
    (folder / "joint_limits.yaml").write_text(text)
    return MoveItLimits(str(folder / "joint_limits.yaml")).of(["shoulder", "elbow"])


@pytest.mark.parametrize("text", [TEXT, "/**:\n ros__parameters:\n  " + TEXT.replace("\n", "\n  ")])
def test_the_limits_that_are_switched_on_apply(tmp_path, text):
    limits = limits_of(tmp_path, text)

    assert (limits.speed.tolist(), limits.jerk.tolist()) == ([2.175, math.inf], [7500, math.inf])
    assert limits.acceleration.tolist() == [math.inf] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.1750", "2,1750", "shoulder.max_velocity is '2,1750'"),
        ("false", "true", "shoulder has acceleration limits, and its max_acceleration is missing or 0"),
        ("joint_limits", "limits", "must hold the key joint_limits"),
        ("max_velocity", "max_velocty", "has no key 'max_velocty'. Did you mean 'max_velocity'"),
    ],
)
def test_a_limit_that_cannot_be_read_is_an_error(tmp_path, old, new, message):
    with pytest.raises(ConfigError, match=message):
        limits_of(tmp_path, TEXT.replace(old, new))
