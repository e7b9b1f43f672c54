"""An arm that must reach the block which the instruction names. It speaks the topics of a ros2_control robot."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tt_policy_nodes.demo import arm_body as body
from tt_policy_nodes.demo.arm_body import FPS, JOINTS, SERVO_RATE
from tt_policy_nodes.demo.arm_controller import TrajectoryController
from tt_policy_nodes.demo.arm_render import CAMERA_SIZE, TABLE, TABLE_COLOUR, front_view, overview, wrist_view
from tt_policy_nodes.demo.judge import Judge
from tt_policy_nodes.demo.world import MODELS, Outcome, World
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.files import write_yaml
from tt_policy_nodes.messages.codec import SECOND, Message, header, make, message_class
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.policy import Checkpoint, open_checkpoint

NEAR, DWELL, TIME_LIMIT = 0.02, 0.5, 8.0  # the fingertip must stay within so many metres for so many seconds
EMBODIMENT = "new_embodiment"
_KEYS = {"single_arm": 5, "gripper": 1}
_VIEWS = {"front": front_view, "wrist": wrist_view}
_STEP = SECOND // SERVO_RATE
_RESERVE = round(0.15 * SECOND)  # of a trajectory, when the next is overdue
_MARKER = "visualization_msgs/msg/Marker"


class ArmWorld(World):
    KIND = "policy"
    MODEL = MODELS / "arm"

    def __init__(self, host: Host, seed: int) -> None:
        super().__init__(host, seed)
        self.task = body.Task.draw(np.random.default_rng(seed))
        self.instruction = body.instruction(self.task.colour)
        self.servos = body.Servos(self.task.start)
        self._controller = TrajectoryController(JOINTS[:5], self.task.start[:5])
        self._gripper = float(self.task.start[5])
        self._time = host.now()  # up to which the servos have moved
        self._path: list[np.ndarray] = []  # the joints at each servo step of the episode
        self._trail = [body.fingertip(self.task.start)]
        self._judge = Judge(SERVO_RATE, DWELL, TIME_LIMIT)

        latched = Qos(transient_local=True)
        self._joints = host.publisher("joint_states", "sensor_msgs/msg/JointState", Qos(depth=10))
        self._cameras = {
            name: host.publisher(f"{name}/image_raw/compressed", COMPRESSED_IMAGE, Qos()) for name in _VIEWS
        }
        self._frames = host.publisher("tf", "tf2_msgs/msg/TFMessage", Qos(depth=10))
        self._instructions = host.publisher("groot_policy/instruction", "std_msgs/msg/String", Qos())
        description = host.publisher("robot_description", "std_msgs/msg/String", latched)
        description.publish(make(description.type, data=body.urdf()))
        markers = host.publisher("surroundings", f"{_MARKER}Array", latched)
        markers.publish(make(markers.type, markers=_table_markers(self.task.blocks)))
        host.subscribe("arm_controller/joint_trajectory", "trajectory_msgs/msg/JointTrajectory", Qos(), self._follow)
        host.subscribe("gripper_controller/commands", "std_msgs/msg/Float64MultiArray", Qos(), self._grip)
        host.timer(1 / FPS, self._publish)

    @classmethod
    def prepare(cls, folder: Path, model: str) -> dict[str, Any]:
        path, checkpoint = folder / "robot.yaml", open_checkpoint(model)
        write_yaml(path, _robot_file(checkpoint))
        return {"checkpoint": str(checkpoint.folder.resolve()), "robot": str(path), "autostart": True}

    def is_waiting(self) -> bool:
        return self.host.now() > self._controller.end - _RESERVE

    def picture(self) -> np.ndarray:
        return overview(self.servos.positions, self.task.blocks, np.array(self._trail), f'"{self.instruction}"')

    def _follow(self, trajectory: Message) -> None:
        self._controller.follow(trajectory, self._advance())
        self.has_begun = True

    def _grip(self, command: Message) -> None:
        if len(command.data) != 1 or not np.isfinite(command.data[0]):
            raise InputError(f"The gripper takes one finite position, not {command.data.tolist()}.")
        self._advance()
        self._gripper = float(command.data[0])

    def _advance(self) -> int:
        """Move the servos up to now, and give that time."""
        now = self.host.now()
        if not self.has_begun:
            self._time = now
        while self._time + _STEP <= now:
            self._time += _STEP
            self.servos.step(np.append(self._controller.command(self._time), self._gripper))
            if self.outcome is None:
                self._look()
        return now

    def _look(self) -> None:
        self._path.append(self.servos.positions[:5])
        self._trail.append(body.fingertip(self.servos.positions))
        distance = float(np.linalg.norm(self._trail[-1] - self.task.goal))
        self._judge.step(distance <= NEAR)
        if not self._judge.has_ended:
            return
        success, seconds = self._judge.success, self._judge.seconds
        jerks = np.linalg.norm(np.diff(self._path, 3, axis=0), axis=1) * SERVO_RATE**3
        block, off = f"the {self.task.colour} block", f"{100 * distance:.1f} cm"
        text = (
            f"The arm reached {block} in {seconds:.1f} s, and is {off} from the point above its centre."
            if success
            else f"The arm did not come to {block} within {seconds:.0f} s, and is {off} from it."
        )
        self.outcome = Outcome(success, text, seconds, {"distance": distance, "jerk": float(np.mean(jerks**2) ** 0.5)})

    def _publish(self) -> None:
        now, positions = self._advance(), self.servos.positions
        if not self.has_begun:  # again and again, since the node may not listen yet
            self._instructions.publish(make(self._instructions.type, data=self.instruction))
        self._joints.publish(make(self._joints.type, header=header(now), name=JOINTS, position=positions))
        for name, publisher in self._cameras.items():
            if publisher.has_subscribers():
                _, png = cv2.imencode(".png", _VIEWS[name](positions, self.task.blocks)[..., ::-1])
                publisher.publish(make(publisher.type, header=header(now), format="png", data=png))
        if self._frames.has_subscribers():
            self._frames.publish(make(self._frames.type, transforms=_transforms(positions, now)))


def _robot_file(checkpoint: Checkpoint) -> dict[str, Any]:
    """For any checkpoint of five joints in degrees and a gripper. Cameras are told apart by their names."""
    model, tags = checkpoint.folder, checkpoint.tags
    tag = EMBODIMENT if EMBODIMENT in tags or len(tags) != 1 else tags[0]
    needs = "The demo's arm needs the state and action keys single_arm (5 joints) and gripper (1)"
    if tag not in tags:
        raise ConfigError(f"{needs} under '{EMBODIMENT}', and {model} has only: {', '.join(tags)}.")
    data_config = None if checkpoint.data_configs(tag) is None else "so100_dualcam"
    embodiment = checkpoint.embodiment(tag, data_config)
    for keys in (embodiment.state, embodiment.actions):
        widths = {name: key.width for name, key in keys.items()}
        if widths != _KEYS and not (embodiment.is_vector and list(widths.values()) == [len(JOINTS)]):
            found = ", ".join(f"{name} ({key.width})" for name, key in keys.items())
            raise ConfigError(f"{needs}, and '{tag}' of {model} has {found}.")
    return {
        "embodiment": tag,
        **({"data_config": data_config} if data_config else {}),
        "fps": FPS,
        "urdf_topic": "robot_description",
        "cameras": {
            name: {
                "topic": f"{'wrist' if 'wrist' in name else 'front'}/image_raw/compressed",
                "size": list(CAMERA_SIZE),
            }
            for name in embodiment.cameras
        },
        "state": {
            "single_arm": {"topic": "joint_states", "joints": list(JOINTS[:5]), "unit": "degrees"},
            "gripper": {"topic": "joint_states", "joints": [JOINTS[5]], "scale": body.GRIPPER_SCALE},
        },
        "actions": {
            "single_arm": {"trajectory_topic": "arm_controller/joint_trajectory"},
            "gripper": {"command_topic": "gripper_controller/commands"},
        },
    }


def _transforms(positions: np.ndarray, now: int) -> list[dict[str, Any]]:
    """What robot_state_publisher would send."""
    links = ["base_link", *(f"{joint}_link" for joint in JOINTS)]
    joints = [
        *zip(links, links[1:], (0.0, *body.LENGTHS), body.AXES, positions, strict=False),
        ("wrist_roll_link", "finger", body.LENGTHS[4], (0, 0, 1), 0.0),
        ("finger", "fingertip", body.LENGTHS[5], (0, 0, 1), 0.0),
    ]
    return [
        {
            "header": header(now, parent),
            "child_frame_id": child,
            "transform": {
                "translation": {"z": offset},
                "rotation": dict(zip("xyzw", (*np.multiply(axis, np.sin(angle / 2)), np.cos(angle / 2)), strict=True)),
            },
        }
        for parent, child, offset, axis, angle in joints
    ]


def _table_markers(blocks: np.ndarray) -> list[Message]:
    boxes = [((*TABLE.mean(axis=0), -0.005), (*(TABLE[1] - TABLE[0]), 0.01), TABLE_COLOUR)]
    for block, colour in zip(blocks, body.COLOURS.values(), strict=True):
        boxes.append(((*block, body.BLOCK / 2), (body.BLOCK,) * 3, colour))
    return [
        make(
            _MARKER,
            header=header(0, "base_link"),
            ns="table",
            id=number,
            type=message_class(_MARKER).CUBE,
            pose={"position": dict(zip("xyz", centre, strict=True))},
            scale=dict(zip("xyz", size, strict=True)),
            color=dict(zip("rgba", (*np.divide(colour, 255), 1.0), strict=True)),
        )
        for number, (centre, size, colour) in enumerate(boxes)
    ]
