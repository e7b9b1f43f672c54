"""An SO-101 as its owner has it: a calibration, a dataset, a URDF and the topics of its ros2_control."""

import json
import math

import numpy as np

from support.host import START
from support.policy import joint_state, picture
from tt_policy_nodes.messages.codec import SECOND, header, make
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey

ENDS = {
    "shoulder_pan": (694, 3349),
    "shoulder_lift": (860, 3192),
    "elbow_flex": (902, 3135),
    "wrist_flex": (820, 3160),
    "wrist_roll": (0, 4095),
    "gripper": (1990, 3460),
}
JOINTS = tuple(ENDS)
ARM = JOINTS[:5]
LIMITS = {**dict.fromkeys(ARM, (-1.75, 1.75)), "wrist_roll": (-2.74, 2.84), "gripper": (-0.1745, 1.745)}
POSE = dict(zip(JOINTS, (0.0, 0.1, 0.2, 0.44, 0.0, 0.3), strict=True))
SIZE = (64, 48)
FEETECH = "feetech_ros2_driver/FeetechHardwareInterface"


def write_calibration(path, ends=ENDS, **changes):
    """`changes` has further values for a joint's entry."""
    motors = {
        joint: {"id": number, "drive_mode": 0, "homing_offset": 100 * number, "range_min": low, "range_max": high}
        | changes.get(joint, {})
        for number, (joint, (low, high)) in enumerate(ends.items(), 1)
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(motors, indent=4))
    return path


def recorded(joint, ticks, mode, ends=ENDS):
    """What LeRobot writes into a dataset when the motor reads `ticks`."""
    low, high = ends[joint]
    part = (ticks - low) / (high - low)
    if joint == "gripper":
        return 100 * part
    return (ticks - (low + high) / 2) * 360 / 4095 if mode == "degrees" else 200 * part - 100


def reported(joint, ticks, zero, ends=ENDS):
    """What a ROS driver publishes then."""
    low, high = ends[joint]
    if zero == "ticks":
        return (ticks - 2048) * math.tau / 4096
    if joint == "gripper":
        return LIMITS[joint][0] + (ticks - low) * math.tau / 4095
    return (ticks - (low + high) / 2) * math.tau / 4095


def training_ends(mode, margin=0):
    """The least and the most of each joint, `margin` ticks inside the ends of its travel."""
    inside = [(joint, low + margin, high - margin - 2 * bool(margin)) for joint, (low, high) in ENDS.items()]
    return np.array([[recorded(joint, ticks, mode) for ticks in pair] for joint, *pair in inside], np.float32).T


def embodiment(ends, widths=None, cameras=("front", "wrist"), kind="nvidia"):
    """`kind` may also be LeRobot's "grouped" or "flat"."""
    widths = {"state": ends.shape[1]} if kind == "flat" else widths or {"single_arm": 5, "gripper": 1}
    parts = dict(zip(widths, np.split(ends, np.cumsum(list(widths.values()))[:-1], axis=1), strict=True))
    state = {name: StateKey(widths[name], *part) for name, part in parts.items()}
    actions = {"action" if kind == "flat" else name: ActionKey(widths[name], *part) for name, part in parts.items()}
    marks = {"is_vector": kind != "nvidia", "is_flat": kind == "flat"}
    return Embodiment("new_embodiment", cameras, (0,), (0,), 16, state, actions, **marks)


def write_meta(folder, names=None, cameras=("front", "wrist"), robot_type="so101_follower"):
    """A dataset without rows or statistics."""
    names = names or [f"{joint}.pos" for joint in JOINTS]
    vector = {"dtype": "float32", "shape": [len(names)], "names": names}
    features = {f"observation.images.{name}": {"dtype": "video", "shape": [*SIZE[::-1], 3]} for name in cameras}
    info = {
        "codebase_version": "v3.0",
        "robot_type": robot_type,
        "fps": 30,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": {"observation.state": vector, "action": vector, **features},
    }
    (folder / "meta").mkdir(parents=True, exist_ok=True)
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def urdf(limits=LIMITS, driver=None, parameters=""):
    joints = "".join(
        f'<joint name="{name}" type="revolute"><limit lower="{low}" upper="{high}" velocity="3" effort="1"/></joint>'
        for name, (low, high) in limits.items()
    )
    driven = "".join(
        f'<joint name="{name}">{parameters}<command_interface name="position"/></joint>' for name in limits
    )
    control = f"<ros2_control><hardware><plugin>{driver}</plugin></hardware>{driven}</ros2_control>" if driver else ""
    return f'<robot name="so101">{joints}{control}</robot>'


def controller_state(time, joints=ARM):
    return make(CONTROLLER_STATE, header=header(time), joint_names=joints, reference={"positions": [0.0] * len(joints)})


def topics(time=START, size=SIZE, namespace=""):
    """One message of each."""
    return {
        f"{namespace}/robot_description": make("std_msgs/msg/String", data=urdf()),
        f"{namespace}/joint_states": joint_state(time, dict(sorted(POSE.items()))),
        f"{namespace}/arm_controller/controller_state": controller_state(time),
        f"{namespace}/gripper_controller/commands": make("std_msgs/msg/Float64MultiArray", data=[POSE["gripper"]]),
        "/front/image_raw": picture(time, size=size),
        "/wrist/image_raw": picture(time, size=size),
    }


def records(size=SIZE, namespace=""):
    """For `write_bag`."""
    times = range(START, START + SECOND // 2, SECOND // 30)
    return [(topic, time, message) for time in times for topic, message in topics(time, size, namespace).items()]
