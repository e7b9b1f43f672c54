"""A five-joint arm with a gripper and two cameras. It follows its commands at once."""

from __future__ import annotations

import cv2
import numpy as np

from tt_policy_nodes.messages.codec import SECOND, Message, header, make, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import IMAGE, from_rgb
from tt_policy_nodes.nodes.host import Host

FPS = 30
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
_AXES = ("0 0 1", "0 1 0", "0 1 0", "0 1 0", "0 0 1", "0 1 0")
_LENGTHS = np.array([0.08, 0.14, 0.14, 0.06, 0.03, 0.04])  # of the link after each joint, in metres
_CUBE = np.array([0.25, 0.05, 0.015])
_WALL, _STEEL, _RED = (225, 228, 232), (60, 70, 90), (210, 40, 40)


def robot_file(size: tuple[int, int]) -> dict[str, object]:
    return {
        "embodiment": "new_embodiment",
        "fps": FPS,
        "max_age": 3.0,  # generous, for a busy machine
        "urdf_topic": "robot_description",
        "cameras": {name: {"topic": f"{name}/image_raw", "size": list(size)} for name in ("front", "wrist")},
        "state": {
            "single_arm": {"topic": "joint_states", "joints": list(JOINTS[:5]), "unit": "degrees"},
            "gripper": {"topic": "joint_states", "joints": [JOINTS[5]], "scale": 100.0},
        },
        "actions": {
            "single_arm": {"trajectory_topic": "arm_controller/joint_trajectory"},
            "gripper": {"command_topic": "gripper_controller/commands"},
        },
    }


def urdf() -> str:
    parts = ['<robot name="demo_arm"><link name="base_link"/>']
    parent, height = "base_link", 0.0
    for joint, axis, length in zip(JOINTS, _AXES, _LENGTHS, strict=True):
        low, high = (0.0, 1.0) if joint == "gripper" else (-1.7, 1.7)
        parts += [
            f'<link name="{joint}_link"><visual><origin xyz="0 0 {length / 2}"/>'
            f'<geometry><cylinder radius="0.012" length="{length}"/></geometry></visual></link>',
            f'<joint name="{joint}" type="revolute"><parent link="{parent}"/><child link="{joint}_link"/>'
            f'<origin xyz="0 0 {height}"/><axis xyz="{axis}"/>'
            f'<limit lower="{low}" upper="{high}" velocity="3" effort="5"/></joint>',
        ]
        parent, height = f"{joint}_link", length
    return "\n".join([*parts, "</robot>"])


class SimulatedArm:
    def __init__(self, host: Host, size: tuple[int, int]) -> None:
        self.positions = np.array([0.0, 0.3, 0.9, 0.7, 0.0, 0.5])
        self.trajectories = 0  # received
        self._host, self._size = host, size
        self._motion: tuple[np.ndarray, np.ndarray] | None = None  # seconds and [points, joints]
        self._joints = host.publisher("joint_states", "sensor_msgs/msg/JointState", Qos(depth=10))
        self._front, self._wrist = (host.publisher(f"{name}/image_raw", IMAGE, Qos()) for name in ("front", "wrist"))
        description = host.publisher("robot_description", "std_msgs/msg/String", Qos(transient_local=True))
        description.publish(make(description.type, data=urdf()))
        host.subscribe("arm_controller/joint_trajectory", "trajectory_msgs/msg/JointTrajectory", Qos(), self._follow)
        host.subscribe("gripper_controller/commands", "std_msgs/msg/Float64MultiArray", Qos(), self._grip)
        host.timer(1 / FPS, self._step)

    def _follow(self, trajectory: Message) -> None:
        start = nanoseconds(trajectory.header.stamp) or self._host.now()
        times = [(start + nanoseconds(point.time_from_start)) / SECOND for point in trajectory.points]
        order = [trajectory.joint_names.index(joint) for joint in JOINTS[:5]]
        self._motion = np.array(times), np.array([point.positions[order] for point in trajectory.points])
        self.trajectories += 1

    def _grip(self, command: Message) -> None:
        self.positions[5] = command.data[0]

    def _step(self) -> None:
        now = self._host.now()
        if self._motion:
            times, points = self._motion
            self.positions[:5] = [np.interp(now / SECOND, times, column) for column in points.T]
        self._joints.publish(make(self._joints.type, header=header(now), name=JOINTS, position=self.positions))
        links = self._link_ends()
        self._front.publish(from_rgb(self._picture(links, [0, 2], np.array([0.1, 0.2]), 0.7), now))
        self._wrist.publish(from_rgb(self._picture(links, [0, 1], links[-1, :2], 0.4), now))

    def _link_ends(self) -> np.ndarray:
        pan = self.positions[0]
        pitch = np.cumsum(self.positions * [axis == "0 1 0" for axis in _AXES])
        directions = np.column_stack([np.sin(pitch) * np.cos(pan), np.sin(pitch) * np.sin(pan), np.cos(pitch)])
        return np.vstack([np.zeros(3), np.cumsum(directions * _LENGTHS[:, None], axis=0)])

    def _picture(self, links: np.ndarray, axes: list[int], centre: np.ndarray, metres_across: float) -> np.ndarray:
        width, height = self._size
        scale = width / metres_across

        def pixels(points: np.ndarray) -> np.ndarray:
            return ((points[..., axes] - centre) * [scale, -scale] + [width / 2, height / 2]).astype(np.int32)

        picture = np.empty((height, width, 3), np.uint8)
        cv2.rectangle(picture, (0, 0), (width, height), _WALL, cv2.FILLED)
        cv2.rectangle(picture, pixels(_CUBE - 0.015).tolist(), pixels(_CUBE + 0.015).tolist(), _RED, cv2.FILLED)
        cv2.polylines(picture, [pixels(links)], False, _STEEL, max(1, round(0.02 * scale)))
        return picture
