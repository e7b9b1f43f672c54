import numpy as np
import pytest

from support.policy import ARM, Rig, embodiment, picture, robot_with, urdf
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.images import to_rgb
from tt_policy_nodes.nodes.policy.views import model_image_topic

MARKERS, IMAGE = "/groot_policy/markers", "/groot_policy/model_image/front"


def newest_markers(rig):
    return {(marker.ns, marker.id): marker for array in rig.world.messages(MARKERS) for marker in array.markers}


def xyz(point):
    return [point.x, point.y, point.z]


def test_the_path_and_the_ghost_follow_the_urdf(tmp_path):
    rig = Rig(tmp_path, script=lambda *_: {"arm": np.linspace([0, 0], [np.pi / 2, -np.pi / 2], 16)})
    rig.world.send("/robot_description", urdf(dict.fromkeys(ARM, (-3, 3, 9))))

    markers = newest_markers(rig.run(0.3))

    path, upper_arm, forearm = markers["path/arm", 0], markers["ghost", 0], markers["ghost", 1]
    assert {marker.header.frame_id for marker in markers.values()} == {"base"}
    assert len(path.points) == 16
    assert xyz(path.points[0]) == pytest.approx([0.4, 0, 0])
    assert xyz(path.points[-1]) == pytest.approx([0.2, 0.2, 0])
    assert xyz(upper_arm.pose.position) == pytest.approx([0, 0.1, 0])
    assert upper_arm.pose.orientation.z == pytest.approx(np.sqrt(0.5))
    assert xyz(forearm.pose.position) == pytest.approx([0.1, 0.2, 0])
    assert (forearm.type, xyz(forearm.scale)) == (forearm.CUBE, [0.2, 0.02, 0.02])


def test_markers_hang_from_the_last_link_that_the_policy_does_not_move(tmp_path):
    rig = Rig(tmp_path)
    rig.world.send("/robot_description", urdf(dict.fromkeys(["torso", *ARM], (-3, 3, 9))))

    markers = newest_markers(rig.run(0.3))

    assert {it.header.frame_id for (space, _), it in markers.items() if space != "status"} == {"torso_link"}
    assert ("ghost", 0) not in markers


@pytest.mark.parametrize("change", [('<link name="base"/>', ""), ("0 0 1", "0 1"), ("0.2 0 0", "nan 0 0")])
def test_a_urdf_that_cannot_be_drawn_does_not_stop_the_robot(tmp_path, change):
    rig = Rig(tmp_path)
    text = urdf(dict.fromkeys(ARM, (-3, 3, 9))).data.replace(*change)
    rig.world.send("/robot_description", make("std_msgs/msg/String", data=text))

    assert rig.run(0.3).figures["state"] == "running"
    assert any("no path or ghost" in line for _, line in rig.world.log)


def test_the_text_gives_the_instruction_and_the_status(tmp_path):
    assert newest_markers(Rig(tmp_path).run(0.3))["status", 0].text == "wave\nRunning."


def test_each_camera_shows_its_own_history_side_by_side(tmp_path):
    robot = robot_with(cameras={"wrist": {"topic": "/wrist", "size": [8, 6]}})
    rig = Rig(tmp_path, robot, embodiment(cameras=("front", "wrist"), video_history=(-3, 0)))
    rig.sensors["/front"] = lambda time: picture(time, round(rig.seconds * 30))
    rig.sensors["/wrist"] = lambda time: picture(time, 200)
    rig.run(0.2)

    assert to_rgb(rig.world.messages(IMAGE)[0])[0, :, 0].tolist() == [0] * 8 + [3] * 8
    assert (to_rgb(rig.world.messages("/groot_policy/model_image/wrist")[0]) == 200).all()


def test_nothing_is_built_without_subscribers(tmp_path):
    rig = Rig(tmp_path)
    rig.world.send("/robot_description", urdf(dict.fromkeys(ARM, (-3, 3, 9))))
    rig.world.unwatched.update({MARKERS, IMAGE})
    rig.policy.model_images = lambda video: pytest.fail("nobody asked")

    assert rig.run(0.5).policy.calls
    assert not rig.world.output[MARKERS]
    assert not rig.world.output[IMAGE]


def test_any_camera_key_makes_a_valid_topic():
    assert model_image_topic("observation.images.head_256") == "~/model_image/observation_images_head_256"
    assert model_image_topic("0") == "~/model_image/camera_0"
