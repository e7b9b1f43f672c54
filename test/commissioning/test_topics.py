from dataclasses import replace

import cv2
import numpy as np
import pytest

from support import so101
from support.host import START
from support.policy import joint_state, picture
from support.so101 import ARM, JOINTS, POSE, SIZE, controller_state, embodiment, training_ends
from tt_policy_nodes.commissioning.survey import Controller
from tt_policy_nodes.commissioning.urdf import Urdf
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE
from tt_policy_nodes.nodes.policy.controllers import TRAJECTORY

RAW = picture(START, size=SIZE)
JPEG = make(COMPRESSED_IMAGE, format="jpeg", data=cv2.imencode(".jpg", np.zeros((*SIZE[::-1], 3), np.uint8))[1])
DEPTH = make(IMAGE, width=2, height=2, step=4, encoding="16UC1", data=bytes(8))
MONO = make(IMAGE, width=2, height=2, step=2, encoding="mono8", data=bytes(4))
NO_CAMERAS = dict.fromkeys(("/front/image_raw", "/wrist/image_raw"))
NO_CONTROLLERS = dict.fromkeys(("/arm_controller/controller_state", "/gripper_controller/commands"))
NO_ROBOT = dict.fromkeys(("/robot_description", "/joint_states")) | NO_CONTROLLERS
ENDS = training_ends("range")


def routes(robot):
    return {name: action.route for name, action in robot.actions.items()}


@pytest.mark.parametrize(
    ("keys", "topics", "wanted"),
    [
        (["front"], {"/image_raw": RAW, "/image_raw/compressed": JPEG}, ["/image_raw"]),
        (["front"], {"/wrist/image_raw": RAW}, [None]),
        (["webcam"], {"/wrist/image_raw": RAW}, ["/wrist/image_raw"]),
        (["front"], {"/image_raw": IMAGE, "/image_raw/compressed": JPEG}, ["/image_raw/compressed"]),
        (["front", "wrist"], {"/cam0/image_raw": RAW, "/cam1/image_raw": RAW}, [None, None]),
        (["front", "wrist"], {"/side/image_raw": RAW, "/wrist_cam/image": RAW}, [None, "/wrist_cam/image"]),
        (["front", "wrist"], {"/front/image_raw": RAW}, ["/front/image_raw", None]),
        (["front"], {"/front/image_raw": RAW, "/front/image_rect": RAW}, [None]),
        (["wrist"], {"/left_wrist/image": RAW, "/right_wrist/image": IMAGE}, [None]),
        (
            ["wrist", "left_wrist"],
            {"/wrist/image": RAW, "/wrist_left/image": RAW},
            ["/wrist/image", "/wrist_left/image"],
        ),
        (["left", "wrist"], {"/left_wrist/image": RAW, "/top/image": RAW}, [None, None]),
        (["camera1", "camera2"], {"/camera1/image": RAW, "/top/infra2": RAW}, ["/camera1/image", None]),
        (
            ["cam_top"],
            {"/top/color": RAW, "/top/range": DEPTH, "/top/infra": MONO, "/policy/model_image/cam_top": RAW},
            ["/top/color"],
        ),
    ],
)
def test_a_camera_is_taken_only_by_its_name_or_as_the_only_one(drafted, keys, topics, wanted):
    file = drafted(embodiment(ENDS, cameras=keys), NO_CAMERAS | topics, {"cameras": keys})

    assert [camera["topic"] for camera in file["cameras"].values()] == wanted
    assert all(camera["size"] == list(SIZE) for camera in file["cameras"].values())


def test_what_a_cameras_frames_show_is_written_or_warned_of(drafted):
    topics = {"/front/jpeg": JPEG, "/wrist/image": replace(picture(START), encoding="8UC3")}

    file = drafted(topics=NO_CAMERAS | topics)

    assert file["cameras"]["front"] == {"topic": "/front/jpeg", "size": [64, 48], "compressed": True}
    assert file["cameras"]["wrist"] == {"topic": "/wrist/image", "size": [64, 48], "encoding": None}
    assert "/wrist/image is 8x6, unlike in training" in str(file.draft.warnings)
    assert drafted(topics=NO_CAMERAS | topics, dataset=None)["cameras"]["wrist"]["size"] == [8, 6]


@pytest.mark.parametrize(
    ("trained", "robots", "is_matched"),
    [
        ("{}.pos", "{}_joint", True),
        ("{}", "so101/{}", True),
        ("kLeft_{}", "left_{}_joint", True),
        ("left_{}.pos", "right_{}", False),
        ("{}.vel", "{}", False),
        ("{}.pos", "leader_{}", False),
    ],
)
def test_joints_are_matched_by_their_words(drafted, trained, robots, is_matched):
    joints = {robots.format(joint): position for joint, position in POSE.items()}
    dataset = {"names": [trained.format(joint) for joint in JOINTS]}

    file = drafted(
        embodiment(ENDS, kind="grouped"), {"/joint_states": joint_state(START, joints)}, dataset, calibration={}
    )

    assert file["state"]["single_arm"]["joints"] == (list(joints)[:5] if is_matched else None)


def test_numbered_joints_count_only_if_all_are_there(drafted):
    topics = {"/joint_states": joint_state(START, {f"joint{number}": 0.0 for number in range(1, 7)})}
    for first, wanted in ((0, None), (1, ["joint6"])):
        dataset = {"names": [f"joint_{first + number}" for number in range(6)]}
        file = drafted(embodiment(ENDS, kind="grouped"), topics, dataset, calibration={})
        assert file["state"]["gripper"]["joints"] == wanted


def test_without_a_robot_only_lerobots_names_are_taken_for_joints(drafted):
    assert drafted(topics=None)["state"]["gripper"]["joints"] == ["gripper"]
    assert drafted(topics=None, dataset={"names": list(JOINTS)})["state"]["gripper"]["joints"] is None


def test_keys_are_not_laid_over_columns_in_an_order_that_nothing_confirms(drafted):
    file = drafted(embodiment(ENDS[:, ::-1], {"gripper": 1, "single_arm": 5}))

    assert [state["joints"] for state in file["state"].values()] == [None, None]


def test_the_follower_is_told_from_its_leader_and_another_robot_by_its_namespace(drafted):
    follower = NO_ROBOT | so101.topics(namespace="/follower") | so101.topics(namespace="/leader")
    follower["/follower/joint_commands"] = follower["/follower/joint_states"]
    both = follower | so101.topics(namespace="/sim")

    for robot in (drafted(topics=follower).robot, drafted(topics=both, namespace="/follower/").robot):
        assert (robot.urdf_topic, *robot.state["gripper"].topic) == (
            "/follower/robot_description",
            "/follower/joint_states",
        )
        assert routes(robot) == {
            "single_arm": ("trajectory_topic", "/follower/arm_controller/joint_trajectory"),
            "gripper": ("command_topic", "/follower/gripper_controller/commands"),
        }
    file = drafted(topics=both)
    assert file["state"]["gripper"]["topic"] is None and "--namespace" in file.comments
    assert file["actions"] == {"single_arm": None, "gripper": None}


def forward(name, joints, **more):
    return Controller("command_topic", f"/{name}/commands", joints, "it says so", **more)


@pytest.mark.parametrize(
    ("topics", "controllers", "wanted"),
    [
        ({"/all/controller_state": controller_state(START, JOINTS[::-1])}, [], ["/all/joint_trajectory"] * 2),
        ({"/t/controller_state": controller_state(START, JOINTS)}, [forward("f", JOINTS)], ["/t/joint_trajectory"] * 2),
        ({"/all/controller_state": CONTROLLER_STATE}, [forward("f", JOINTS)], ["/f/commands"] * 2),
        ({}, [forward("f", JOINTS), forward("v", JOINTS, interface="velocity")], ["/f/commands"] * 2),
        ({}, [forward("f", JOINTS), forward("g", JOINTS)], [None, None]),
        ({}, [forward("f", JOINTS[::-1])], [None, None]),
        ({"/all/controller_state": controller_state(START, (*JOINTS, "rail"))}, [], [None, None]),
        (
            {
                "/arm/commands": make("std_msgs/msg/Float64MultiArray", data=[0.0] * 5),
                "/jaw/gripper_cmd/_action/feedback": "control_msgs/action/ParallelGripperCommand_FeedbackMessage",
            },
            [],
            [None, "/jaw/gripper_cmd"],
        ),
    ],
    ids=["one for all", "active", "inactive", "velocity", "two", "order", "another joint", "unnamed columns"],
)  # fmt: skip
def test_a_controller_is_taken_only_if_it_alone_fits(drafted, topics, controllers, wanted):
    file = drafted(topics=NO_CONTROLLERS | topics, controllers=controllers)

    assert [next(iter(action.values())) for action in file["actions"].values()] == wanted


@pytest.mark.parametrize(
    ("name", "joints", "is_taken"),
    [("arm_controller", JOINTS, True), ("head_controller", JOINTS, False), ("arm_controller", "abcdef", False)],
)
def test_a_controller_that_lists_no_joints_is_assumed_only_for_an_so_arm_and_warned_of(drafted, name, joints, is_taken):
    topic = f"/{name}/joint_trajectory"
    topics = NO_CONTROLLERS | {"/joint_states": joint_state(START, dict.fromkeys(joints, 0.0)), topic: TRAJECTORY}

    file = drafted(embodiment(ENDS, kind="grouped"), topics, {"names": [f"{it}.pos" for it in joints]}, calibration={})

    assert file["actions"]["single_arm"] == {"trajectory_topic": topic if is_taken else None} and topic in file.text
    assert (f"{topic} does not list its joints" in str(file.draft.warnings)) == is_taken


def test_a_grippers_numbers_are_not_assumed_to_be_positions_if_it_takes_others_too(drafted):
    urdf = so101.urdf(driver=so101.FEETECH, parameters='<command_interface name="effort"/>')

    assert drafted(urdf=Urdf(urdf, "arm.urdf"))["actions"]["gripper"] == {"command_topic": None}


def test_the_namespace_chooses_between_two_robots_cameras(drafted):
    topics = NO_CAMERAS | {"/a/front/image": RAW, "/b/front/image": RAW, "/wrist/image": RAW}

    cameras = drafted(topics=topics, namespace="/a/")["cameras"]

    assert [camera["topic"] for camera in cameras.values()] == ["/a/front/image", "/wrist/image"]


def test_a_vector_is_cut_between_its_controllers(drafted):
    topics = {f"/{name}/controller_state": controller_state(START, it) for name, it in (("a", ARM[:3]), ("b", ARM[3:]))}
    topics["/arm_controller/controller_state"] = None
    for model in (embodiment(ENDS, kind="flat"), embodiment(ENDS, {"single_arm": 6}, kind="grouped")):
        robot = drafted(model, topics).robot
        assert [state.joints for state in robot.state.values()] == [ARM[:3], ARM[3:], ("gripper",)]
        assert [topic for _, topic in routes(robot).values()][:2] == ["/a/joint_trajectory", "/b/joint_trajectory"]
    assert drafted(embodiment(ENDS, {"single_arm": 6}))["actions"]["single_arm"] == {"trajectory_topic": None}


def test_actions_that_may_not_be_positions_get_no_controller(drafted):
    model = embodiment(np.array([[0.2] * 6, [1.5] * 6]), kind="grouped")
    assert drafted(model, dataset={"names": list(JOINTS)})["actions"]["single_arm"]
    model.actions["single_arm"] = replace(model.actions["single_arm"], low=np.full(5, -0.1), high=np.full(5, 0.1))

    file = drafted(model, dataset={"names": list(JOINTS)})

    assert file["actions"]["single_arm"] is None and "single_arm, so it moves nothing" in str(file.draft.warnings)


def test_users_names_stay_text_in_the_file(drafted):
    names = ["no", "a: b #c", "x\nfps: 1", "é\u2028😀", "[1", "07"]
    topics = {"/joint_states": joint_state(START, dict.fromkeys(names, 0.0))}
    model = embodiment(ENDS, kind="flat")

    assert drafted(model, topics, {"names": names})["state"]["arm"]["joints"] == names
    assert drafted(model, topics)["fps"] == 30
