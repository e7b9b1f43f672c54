"""What the policy is given, from what the topics carry."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.policy import ARM, CHUNKS, ServoRig, embodiment, joint_state, key, picture, robot_with
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND, header, make, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE


def with_state(folder, state, width, **more):
    return ServoRig(folder, robot_with(state={"extra": state}), embodiment(state={"extra": key(width)}), **more)


def transforms(time, *links):
    items = [
        {
            "header": header(time, parent),
            "child_frame_id": child,
            "transform": {
                "translation": dict(zip("xyz", position, strict=True)),
                "rotation": dict(zip("xyzw", Rotation.from_euler("z", yaw).as_quat(), strict=True)),
            },
        }
        for parent, child, position, yaw in links
    ]
    return make("tf2_msgs/msg/TFMessage", transforms=items)


def test_joints_are_taken_by_name_from_every_message(tmp_path):
    rig = ServoRig(tmp_path)
    orders = [{"elbow": 0.2, "wheel": np.nan, "shoulder": 0.1}, {"shoulder": 0.1, "elbow": 0.2}]
    rig.sensors["/joint_states"] = lambda time: joint_state(time, orders[time % 2], effort=[np.nan])

    calls = rig.run(1).policy.calls

    assert len(calls) > 3
    assert all(call.state["arm"].tolist() == [[0.1, 0.2]] for call in calls)
    assert rig.figures["dropped./joint_states"] == "0"


def test_joints_may_come_from_several_publishers_and_topics(tmp_path):
    state = {"topic": ["/joint_states", "/hand/joint_states"], "joints": ["finger", "elbow"]}
    rig = with_state(tmp_path, state, 2)
    rig.sensors["/joint_states"] = lambda time: joint_state(time, {"shoulder": 0.1} if time % 2 else {"elbow": 0.2})
    rig.sensors["/hand/joint_states"] = lambda time: joint_state(time, {"finger": 0.3})

    state = rig.run(0.5).policy.calls[-1].state

    assert (state["arm"].tolist(), state["extra"].tolist()) == ([[0.1, 0.2]], [[0.3, 0.2]])


@pytest.mark.parametrize("positions", [{"shoulder": 0.1}, {"shoulder": 0.1, "elbow": np.nan}])
def test_a_missing_joint_is_named_and_never_taken_for_zero(tmp_path, positions):
    rig = ServoRig(tmp_path)
    rig.positions = positions

    assert not rig.run(1.2).policy.calls
    assert "missing: the position of joint elbow" in rig.status.message
    assert "joint elbow" in rig.enable()[1]


def test_a_state_key_can_be_velocities(tmp_path):
    rig = with_state(tmp_path, {"topic": "/joint_states", "joints": "elbow", "field": "velocity"}, 1)
    rig.sensors["/joint_states"] = lambda time: joint_state(time, rig.positions, velocity=[1.0, 2.0])

    assert rig.run(0.2).policy.calls[0].state["extra"].tolist() == [[2.0]]


def test_units_are_converted_exactly_in_both_directions(tmp_path):
    state = {"topic": "/joint_states", "joints": ARM, "scale": [57.3, -20.0], "offset": [1.0, 50.0]}
    model = embodiment({"arm": key(2, -100, 100)}, {"arm": key(2, -100, 100)})
    rig = ServoRig(tmp_path, robot_with(state={"arm": state}), model)
    rig.policy.script = lambda *_: {"arm": np.repeat(rig.policy.calls[-1].state["arm"], 16, axis=0)}
    rig.positions = {"shoulder": 0.5, "elbow": -1.0}

    chunk = rig.run(0.5).world.messages(CHUNKS)[-1]

    assert rig.policy.calls[0].state["arm"][0] == pytest.approx([29.65, 70.0], abs=1e-12)
    assert chunk.groups[0].values == pytest.approx([0.5, -1.0] * 16, abs=1e-15)
    assert rig.stream()[1][-1] == pytest.approx([0.5, -1.0], abs=1e-15)


def test_a_pose_comes_from_a_topic_in_the_stated_frame(tmp_path):
    rig = with_state(tmp_path, {"topic": "/tool", "pose": "xyz_rotvec", "frame": "base"}, 6)
    pose = {"position": {"x": 0.3, "z": 0.1}, "orientation": {"z": np.sin(0.25), "w": np.cos(0.25)}}
    frame = "world"
    rig.sensors["/tool"] = lambda time: make("geometry_msgs/msg/PoseStamped", header=header(time, frame), pose=pose)
    assert not rig.run(1.2).policy.calls
    assert "The pose is in 'world'" in rig.status.message

    frame = "base"
    assert rig.run(0.2).policy.calls[0].state["extra"][0] == pytest.approx([0.3, 0, 0.1, 0, 0, 0.5])


def test_a_pose_comes_from_tf_through_static_and_moving_links(tmp_path):
    rig = with_state(tmp_path, {"topic": "/tf", "pose": "xyz_rpy", "frame": "table", "child_frame": "tool"}, 6)
    rig.sensors["/tf"] = lambda time: transforms(time, ("base", "arm", (0.0, 0.0, 0.5), np.pi / 2))
    assert "a path from table to tool" in rig.run(1.2).status.message

    fixed = [("arm", "tool", (0.2, 0.0, 0.0), 0.0), ("base", "table", (1.0, 0.0, 0.0), np.pi / 2)]
    rig.world.send("/tf_static", transforms(1, *fixed))
    assert rig.run(0.2).policy.calls[0].state["extra"][0] == pytest.approx([0.2, 1.0, 0.5, 0, 0, 0])

    rig.world.jump(rig.world.time - 10 * SECOND)
    assert rig.run(1).figures["state"] == "running"  # static links outlive a jump
    del rig.sensors["/tf"]
    assert "stale: the transform to arm" in rig.run(2).status.message


@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_a_plain_array_gives_the_chosen_columns(tmp_path, kind):
    rig = with_state(tmp_path, {"topic": "/force", "array": kind, "columns": [2, 0]}, 2)
    data = [1.0]
    rig.sensors["/force"] = lambda _: make(f"std_msgs/msg/{kind.capitalize()}MultiArray", data=data)
    assert "has 1 values, and state.extra needs 3" in rig.run(1.2).status.message

    data = [1.0, np.nan, 0.5]
    assert rig.run(0.2).policy.calls[0].state["extra"].tolist() == [[0.5, 1.0]]


@pytest.mark.parametrize("camera_rate", [15, 30, 90])
def test_history_is_chosen_by_stamp_whatever_the_camera_rate(tmp_path, camera_rate):
    rig = ServoRig(tmp_path, model=embodiment(video_history=(-16, 0), state_history=(-2, 0)))
    for frame in range(camera_rate * 2):
        rig.world.send("/joint_states", joint_state(rig.world.time, dict.fromkeys(ARM, rig.seconds)))
        if frame != 1:  # a lost frame must not shift the others
            rig.world.send("/front", picture(rig.world.time, round(rig.seconds * 90)))
        rig.world.advance(1 / camera_rate)

    calls = rig.policy.calls
    assert len(calls) > 4
    assert calls[0].video["front"][1, 0, 0, 0] >= 47  # it waited for the history
    for call in calls[2:]:
        assert np.diff(call.video["front"][:, 0, 0, 0]) == 48
        assert np.diff(call.state["arm"][:, 0]) == pytest.approx(2 / 30, abs=1e-6)


def test_history_is_collected_anew_after_a_camera_was_away(tmp_path):
    rig = ServoRig(tmp_path, model=embodiment(video_history=(-20, 0)))
    camera = rig.sensors["/front"] = lambda time: picture(time, round(rig.seconds * 30))
    del rig.run(1).sensors["/front"]
    rig.run(1).sensors["/front"] = camera

    calls = rig.run(1.5).policy.calls

    assert rig.states[:2] == ["waiting", "running"]
    assert calls[-1].video["front"].min() >= 60
    assert {int(np.diff(call.video["front"][:, 0, 0, 0])[0]) for call in calls} == {20}


def test_inputs_are_matched_to_the_latest_instant_that_all_cameras_have(tmp_path):
    robot = robot_with(cameras={"wrist": {"topic": "/wrist", "size": [4, 4]}})
    rig = ServoRig(tmp_path, robot, embodiment(cameras=("front", "wrist")))
    rig.sensors = {
        "/front": lambda time: picture(time, round(rig.seconds * 30)),
        "/wrist": lambda time: picture(time - SECOND // 10, max(round(rig.seconds * 30) - 3, 0), (4, 4)),
        "/joint_states": lambda time: joint_state(time, dict.fromkeys(ARM, rig.seconds)),
    }

    chunk, call = rig.run(1).world.output[CHUNKS][3], rig.policy.calls[3]

    assert call.video["front"][0, 0, 0, 0] == call.video["wrist"][0, 0, 0, 0] == round(call.state["arm"][0, 0] * 30)
    assert chunk[0] - nanoseconds(chunk[1].header.stamp) >= 0.15 * SECOND


def test_a_late_message_does_not_replace_a_newer_one(tmp_path):
    rig = ServoRig(tmp_path)
    rig.world.send("/front", picture(rig.world.time, 2))
    rig.world.send("/front", picture(rig.world.time - SECOND // 10, 1))
    rig.world.send("/joint_states", joint_state(0, rig.positions))  # no stamp: it counts from its arrival

    assert rig.policy.calls[0].video["front"].max() == 2


def test_a_damaged_compressed_frame_is_dropped_and_counted(tmp_path):
    rig = ServoRig(tmp_path, robot_with(cameras={"front": {"topic": "/front/compressed", "size": [8, 6]}}))
    png = cv2.imencode(".png", np.full((6, 8, 3), (255, 0, 0), np.uint8))[1].tobytes()
    frames = iter([png[:50], *[png] * 100])
    del rig.sensors["/front"]
    rig.sensors["/front/compressed"] = lambda time: make(COMPRESSED_IMAGE, header=header(time), data=next(frames))

    rig.run(1.2)

    assert rig.policy.calls[0].video["front"][0, 0, 0].tolist() == [0, 0, 255]
    assert (rig.figures["dropped./front/compressed"], rig.figures["state"]) == ("1", "running")

    frames = iter([png[:50]] * 100)
    assert rig.run(1).figures["state"] == "holding"
    assert "cameras.front: The compressed image is damaged" in rig.status.message


def test_broken_messages_are_dropped_and_the_node_lives(tmp_path):
    rig = ServoRig(tmp_path).run(0.5)
    rig.world.deliver("/front", IMAGE, b"\x00\x01\x00\x00junk")
    rig.world.send("/front", make(IMAGE, header=header(rig.world.time), width=8, height=6, encoding="rgb8", step=24))
    rig.world.send("/joint_states", make("sensor_msgs/msg/JointState", name=ARM, position=[9.0]))

    rig.run(1)

    assert (rig.figures["dropped./front"], rig.figures["dropped./joint_states"]) == ("2", "1")
    assert set(rig.states) == {"running"}


def test_a_camera_of_another_size_is_refused_with_both_sizes(tmp_path):
    rig = ServoRig(tmp_path)
    rig.sensors["/front"] = lambda time: picture(time, size=(16, 12))

    assert not rig.run(1.2).policy.calls
    assert "The image is 16x12, and the robot file says 8x6" in rig.status.message


@pytest.mark.parametrize(
    ("offer", "qos", "advice"),
    [
        (None, "auto", "Nobody publishes /front"),
        ((COMPRESSED_IMAGE, Qos()), "auto", "carries sensor_msgs/msg/CompressedImage"),
        ((IMAGE, Qos("best_effort")), "reliable", "'qos: reliable' cannot hear"),
        ((IMAGE, Qos("best_effort")), "auto", "has a publisher, but no message has come"),
    ],
)
def test_a_silent_topic_is_named_with_the_likely_cause(tmp_path, offer, qos, advice):
    rig = ServoRig(tmp_path, robot_with(cameras={"front": {"topic": "/front", "size": [8, 6], "qos": qos}}))
    del rig.sensors["/front"]
    if offer:
        rig.world.offer("/front", *offer)

    assert advice in rig.run(0.2).status.message


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_stamps_far_from_the_clock_point_to_use_sim_time(tmp_path, skew):
    rig = ServoRig(tmp_path)
    rig.sensors["/front"] = lambda time: picture(time + skew * SECOND)

    assert not rig.run(1.2).policy.calls
    assert "use_sim_time" in rig.status.message


def test_a_stamp_ahead_of_the_clock_does_not_lengthen_the_age_limit(tmp_path):
    rig = ServoRig(tmp_path, robot_with(max_age=0.1))
    rig.sensors["/front"] = lambda time: picture(time + SECOND // 5)
    rig.run(1)
    del rig.sensors["/front"]

    assert rig.run(0.1).figures["state"] == "holding"


def test_one_topic_cannot_have_two_types(tmp_path):
    with pytest.raises(ConfigError, match="/joint_states as both"):
        with_state(tmp_path, {"topic": "/joint_states", "array": "float64"}, 1)
