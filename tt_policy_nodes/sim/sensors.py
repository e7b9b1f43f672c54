"""The state topics of the robot file, filled from the model: joints, poses and arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import mujoco
import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.messages.codec import Message, header, make
from tt_policy_nodes.nodes.policy.controllers import pose_fields
from tt_policy_nodes.nodes.policy.inputs import JOINT_STATE
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.sim.parts import Frame, Parts, plain_joints

TF, _POSE = "tf2_msgs/msg/TFMessage", "geometry_msgs/msg/PoseStamped"


@dataclass(frozen=True)
class Sensor:
    type: str
    read: Callable[[mujoco.MjData, int], Message]  # at a time


def mirrored_sensors(
    parts: Parts,
    robot: Robot,
    embodiment: Embodiment,
    groups: Sequence[Group],
    resolve: Callable[[str], str],
    shown: Mapping[str, Frame],
) -> dict[str, Sensor]:
    """By their full topics. The frames in `shown` go on /tf, for the eye."""
    sensors: dict[str, Sensor] = {}
    frames: dict[str, dict[str, Frame]] = {"/tf": dict(shown)} if shown else {}
    arrays: dict[str, dict[int, int]] = {}  # for each column, its place in MuJoCo's sensor data
    joints = Sensor(JOINT_STATE, _joint_reader(parts.model))
    for key, state in robot.state.items():
        user, topic = f"state.{key}", resolve(state.topic[0])
        if state.joints:
            for name in state.joints:
                parts.joint(name, user)
            sensors |= dict.fromkeys(map(resolve, state.topic), joints)
        elif state.frame and state.child_frame:
            names = (state.frame.lstrip("/"), state.child_frame.lstrip("/"))
            frames.setdefault(topic, {}).update({name: parts.frame(name, user) for name in names})
        elif state.pose and topic not in sensors:
            base = (state.frame or "world").lstrip("/")
            sensors[topic] = Sensor(_POSE, partial(_read_pose, parts.frame(key, user), parts.frame(base, user), base))
        elif state.array:
            width = embodiment.state[key].width
            columns = arrays.setdefault(topic, {})
            columns.update(zip(state.columns or range(width), _sensor_places(parts, key, width), strict=False))
            type_name = f"std_msgs/msg/{state.array.capitalize()}MultiArray"
            sensors[topic] = Sensor(type_name, partial(_read_array, type_name, columns))
    if joints not in sensors.values() and any(group.has_joints and group.action.route for group in groups):
        sensors[resolve("/joint_states")] = joints  # where the node looks for joints that the policy does not observe
    return sensors | {topic: Sensor(TF, partial(_read_frames, named)) for topic, named in frames.items()}


def _joint_reader(model: mujoco.MjModel) -> Callable[[mujoco.MjData, int], Message]:
    joints = [joint for joint in plain_joints(model) if model.joint(joint).name]
    names, places, dofs = [model.joint(it).name for it in joints], model.jnt_qposadr[joints], model.jnt_dofadr[joints]

    def read(data: mujoco.MjData, now: int) -> Message:
        values = {"position": data.qpos[places], "velocity": data.qvel[dofs], "effort": data.qfrc_actuator[dofs]}
        return make(JOINT_STATE, header=header(now), name=names, **values)

    return read


def _pose(data: mujoco.MjData, frame: Frame, base: Frame) -> dict[str, dict[str, float]]:
    inverse, quaternion = base.rotation(data).T, np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, (inverse @ frame.rotation(data)).ravel())
    position = inverse @ (frame.position(data) - base.position(data))
    return pose_fields(np.concatenate([position, quaternion[1:], quaternion[:1]]))


def _read_pose(frame: Frame, base: Frame, base_name: str, data: mujoco.MjData, now: int) -> Message:
    return make(_POSE, header=header(now, base_name), pose=_pose(data, frame, base))


def _read_frames(frames: Mapping[str, Frame], data: mujoco.MjData, now: int) -> Message:
    """Each hangs from the world, which gives the same answers as a tree."""

    def transforms() -> Iterator[dict[str, object]]:
        for name, frame in frames.items():
            if name != "world":
                pose = _pose(data, frame, Frame())
                transform = {"translation": pose["position"], "rotation": pose["orientation"]}
                yield {"header": header(now, "world"), "child_frame_id": name, "transform": transform}

    return make(TF, transforms=transforms())


def _sensor_places(parts: Parts, key: str, width: int) -> range:
    if (index := parts.find("sensor", key, f"state.{key}")) is None:
        return range(0)
    start, size = parts.model.sensor_adr[index], parts.model.sensor_dim[index]
    if size != width:
        parts.note(f"The sensor '{key}' gives {size} values, and state.{key} needs {width}.")
    return range(start, start + size)


def _read_array(type_name: str, columns: Mapping[int, int], data: mujoco.MjData, now: int) -> Message:
    values = np.zeros(max(columns) + 1)
    values[list(columns)] = data.sensordata[list(columns.values())]
    return make(type_name, data=values)
