import os

import pytest

from support.paths import ROOT

PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"


@pytest.mark.parametrize(
    ("environment", "profile"),
    [
        ({}, str(ROOT / "config/fastdds.xml")),
        ({PROFILE: "own.xml"}, "own.xml"),
        ({"FASTDDS_DEFAULT_PROFILES_FILE": "own.xml"}, None),
        ({"ROS_LOCALHOST_ONLY": "1"}, None),
    ],
)
def test_our_dds_profile_is_used_only_if_the_user_has_chosen_nothing(environment, profile, monkeypatch):
    pytest.importorskip("rclpy")
    from tt_policy_nodes.ros.context import use_large_image_profile

    monkeypatch.setattr(os, "environ", dict(environment))
    use_large_image_profile()
    assert os.environ.get(PROFILE) == profile
