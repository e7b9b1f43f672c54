"""The robot file's schema: all that is special to one robot. docs/robot.md explains each key."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tt_policy_nodes.rotations import POSE_FORMATS
from tt_policy_nodes.schema import Number, Positive, Section, distinct, listed, not_a_flag, one_of

VERSION = 1
TWIST_COLUMNS = ("linear_x", "linear_y", "linear_z", "angular_x", "angular_y", "angular_z")
ROUTES = ("trajectory_topic", "command_topic", "pose_topic", "twist_topic", "gripper_action")

Kind = Literal["joint_positions", "joint_velocities", "pose", "twist", "other"]  # in ActionGroup's order
Reliability = Literal["auto", "reliable", "best_effort"]


def _flag_or_topic(value: Any) -> Any:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    return words.get(value.strip().lower(), value) if isinstance(value, str) else value


_Item = TypeVar("_Item")
OneOrMore = Annotated[tuple[_Item, ...], Field(min_length=1, max_length=256), BeforeValidator(listed)]
Count = Annotated[int, BeforeValidator(not_a_flag), Field(gt=0, le=16384)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[OneOrMore[Name], AfterValidator(distinct)]
Numbers = OneOrMore[Number]  # one for all columns, or one for each
Topic = Annotated[str, Field(pattern=r"^(~/|/)?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*$")]
Pose = Annotated[str, one_of(*POSE_FORMATS)]


class _Section(Section):
    MAY_BE_EMPTY = ("actions", "data_config", "letterbox", "max_instruction_tokens")


class Sensor(_Section):
    qos: Annotated[Reliability, one_of(*get_args(Reliability))] = "auto"
    max_age: Annotated[Positive, Field(le=30)] | None = None  # seconds; the robot's if absent


class Camera(Sensor):
    topic: Topic
    size: tuple[Count, Count]  # width, height
    compressed: bool | None = None  # if absent: whether the topic's name ends in "compressed"
    encoding: Name | None = None  # of frames that name only an OpenCV type, such as 8UC3
    when_blind: Annotated[str, one_of("warn", "hold", "ignore")] = "warn"  # frozen or black

    @property
    def is_compressed(self) -> bool:
        return self.topic.endswith("compressed") if self.compressed is None else self.compressed


class Units(_Section):
    """dataset value = scale * ROS value + offset"""

    unit: Annotated[str, one_of("radians", "degrees")] | None = None
    scale: Numbers | None = None
    offset: Numbers | None = None

    @model_validator(mode="after")
    def _check_units(self) -> Units:
        if self.unit and self.scale:
            raise ValueError("gives both 'unit' and 'scale'. Keep one")
        if self.scale and 0 in self.scale:
            raise ValueError("has a scale of 0, which cannot be undone")
        return self

    @property
    def factors(self) -> np.ndarray:
        return np.array(self.scale or [math.degrees(1) if self.unit == "degrees" else 1.0])

    def to_dataset(self, values: np.ndarray) -> np.ndarray:
        return values * self.factors + np.array(self.offset or 0.0)

    def to_ros(self, values: np.ndarray) -> np.ndarray:
        return (values - np.array(self.offset or 0.0)) / self.factors


class State(Sensor, Units):
    """One state key: joints of JointState messages, a pose (PoseStamped or tf), or a plain array."""

    topic: OneOrMore[Topic]  # several only for joints
    joints: Names | None = None
    field: Annotated[str, one_of("position", "velocity", "effort")] = "position"
    pose: Pose | None = None
    frame: Name | None = None
    child_frame: Name | None = None  # takes the pose from tf
    array: Annotated[str, one_of("float64", "float32")] | None = None
    columns: OneOrMore[Annotated[int, Field(ge=0)]] | None = None

    @model_validator(mode="after")
    def _check_source(self) -> State:
        if len(self._given("joints", "pose", "array")) != 1:
            raise ValueError("needs exactly one of 'joints', 'pose' and 'array'")
        for key, needs in {"field": "joints", "frame": "pose", "child_frame": "frame", "columns": "array"}.items():
            if key in self.model_fields_set and self._given(key) and not self._given(needs):
                raise ValueError(f"gives '{key}', which needs '{needs}'")
        if len(self.topic) > 1 and not self.joints:
            raise ValueError("can have several topics only with 'joints'")
        if self.pose and not self.child_frame and self.topic[0].rpartition("/")[2] == "tf":
            raise ValueError("needs 'frame' and 'child_frame' to read a pose from tf")
        return self


class Action(Units):
    """One action key: what its columns are, where they go, and their limits in ROS units."""

    # If absent, what `joints`, `pose`, `twist` or the state key of the same name imply.
    kind: Annotated[Kind, one_of(*get_args(Kind))] | None = None
    joints: Names | None = None
    pose: Pose | None = None
    twist: Annotated[OneOrMore[Annotated[str, one_of(*TWIST_COLUMNS)]], AfterValidator(distinct)] | None = None
    frame: Name | None = None
    steps: Annotated[str, one_of("add", "tool", "base", "none")] | None = None  # if absent, the checkpoint's mark

    trajectory_topic: Topic | None = None
    command_topic: Topic | None = None
    pose_topic: Topic | None = None
    twist_topic: Topic | None = None
    gripper_action: Topic | None = None
    controller_state: Annotated[Topic | bool, BeforeValidator(_flag_or_topic)] = True  # true: beside trajectory_topic
    stamped: bool = False  # TwistStamped in place of Twist. If absent, what the subscriber takes
    max_effort: Annotated[Number, Field(ge=0)] = 0.0  # of the gripper's goals

    discrete: bool = False  # open or closed: neither blended nor eased
    min: Numbers | None = None
    max: Numbers | None = None
    max_speed: OneOrMore[Positive] | None = None
    max_turn_rate: Positive | None = None  # of a pose
    max_acceleration: OneOrMore[Positive] | None = None
    max_jerk: OneOrMore[Positive] | None = None
    max_following_error: OneOrMore[Positive] | None = None

    @model_validator(mode="after")
    def _check_route(self) -> Action:
        for keys in (("joints", "pose", "twist"), ROUTES):
            if len(given := self._given(*keys)) > 1:
                raise ValueError(f"gives both '{given[0]}' and '{given[1]}'. Keep one")
        for key, needs in {"stamped": "twist_topic", "max_effort": "gripper_action"}.items():
            if getattr(self, key) and not self._given(needs):
                raise ValueError(f"gives '{key}', which needs '{needs}'")
        if isinstance(self.controller_state, str) and not self.trajectory_topic:
            raise ValueError("gives 'controller_state', which needs 'trajectory_topic'")
        return self

    @property
    def route(self) -> tuple[str, str] | None:
        """One of ROUTES and its topic."""
        return next(((key, getattr(self, key)) for key in self._given(*ROUTES)), None)


class StartPose(_Section):
    """Where a task begins, in ROS units. `joints` and `actions` overrule the dataset, and the rest stays put."""

    joints: dict[Name, Number] = Field({})
    actions: dict[Name, Numbers] = Field({})
    dataset: Name | None = None  # a folder or a hub name
    episode: Annotated[int, BeforeValidator(not_a_flag), Field(ge=0)] | None = None  # if absent, a typical one

    @model_validator(mode="after")
    def _check_source(self) -> StartPose:
        if not (self.joints or self.actions or self.dataset):
            raise ValueError("needs 'joints', 'actions' or 'dataset'")
        if self.episode is not None and not self.dataset:
            raise ValueError("gives 'episode', which needs 'dataset'")
        return self


class Robot(_Section):
    version: Count = VERSION
    embodiment: Name
    fps: Annotated[Number, Field(ge=1, le=1000)]  # of the training data
    cameras: Annotated[dict[Name, Camera], Field(min_length=1)]
    state: dict[Name, State]
    actions: Annotated[dict[Name, Action], BeforeValidator(lambda given: {} if given is None else given)] = Field({})

    max_age: Annotated[Positive, Field(le=30)] = 0.5  # seconds, for inputs without their own
    urdf_topic: Topic | None = None  # if given, nothing moves before it is heard; else robot_description, if heard
    joint_limits: Name | None = None  # the path of MoveIt's joint_limits.yaml
    start_poses: Annotated[dict[Name, StartPose], Field(max_length=256)] = Field({})

    # These go to GrootPolicy.load as they are.
    data_config: Any = None
    letterbox: bool | None = None
    max_instruction_tokens: Count | None = None

    @property
    def camera_sizes(self) -> dict[str, tuple[int, int]]:
        return {key: camera.size for key, camera in self.cameras.items()}
