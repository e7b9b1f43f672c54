"""The inputs that a robot file names, and the observations that are drawn from them by stamp."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tt_policy_nodes.control.frames import TransformBuffer
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Robot, Sensor, State
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.messages.codec import SECOND, Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.blindness import Blindness
from tt_policy_nodes.nodes.policy.sources import (
    ArraySource,
    BrokenFrameError,
    CameraSource,
    Frame,
    JointSource,
    PoseSource,
    Source,
    TfSource,
    Window,
    checked_pose,
)
from tt_policy_nodes.nodes.policy.topics import InputTopic, Reader
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.rotations import POSE_FORMATS, angles_in_range, in_range

JOINT_STATE = "sensor_msgs/msg/JointState"
_TF = "tf2_msgs/msg/TFMessage"
_CAMERA_DEPTH, _STATE_DEPTH = 5, 50  # messages that may queue; several publishers share a state topic's queue


@dataclass(frozen=True)
class Observation:
    time: int
    frames: dict[str, list[Frame]]  # oldest first
    state: dict[str, np.ndarray]  # [steps, width], in the dataset's units

    def video(self) -> dict[str, np.ndarray]:
        """Decodes the frames, which is work for the inference thread. A lone frame is not copied."""
        clips = {key: [frame.rgb() for frame in frames] for key, frames in self.frames.items()}
        return {key: clip[0][None] if len(clip) == 1 else np.stack(clip) for key, clip in clips.items()}


class RobotInputs:
    def __init__(
        self,
        host: Host,
        robot: Robot,
        embodiment: Embodiment,
        groups: Iterable[Group],
        on_message: Callable[[], object] = lambda: None,
        continuous_joints: Callable[[], Collection[str]] = tuple,
    ) -> None:
        self._continuous_joints = continuous_joints
        self._host, self._robot, self._embodiment, self._on_message = host, robot, embodiment, on_message
        self._step = SECOND / robot.fps
        self.topics: dict[str, InputTopic] = {}
        self.topics_of: dict[Source, list[InputTopic]] = {}
        self._transforms: dict[str, TransformBuffer] = {}  # by tf topic
        self._longest_age = max(
            section.max_age or robot.max_age for section in (*robot.cameras.values(), *robot.state.values())
        )

        self.cameras = {key: self._camera(key) for key in embodiment.cameras}
        self.state = {key: self._state(key, robot.state[key]) for key in embodiment.state}
        self.needed: list[Source] = [*self.cameras.values(), *self.state.values()]
        self._measured = {group.name: self._measurement(group) for group in groups if group.action.route}
        self._steadiness = {it: it.steadiness for it in self.topics_of if isinstance(it, JointSource) and it.steadiness}

    def problems(self, now: int) -> list[str]:
        """A sentence for each input that is missing or too old."""
        return [self.describe(source, now) for source in self.needed if source.age(now) > source.window.max_age]

    def describe(self, source: Source, now: int) -> str:
        """What is wrong with an input that is missing or too old."""
        topics, limit = self.topics_of[source], source.window.max_age
        where = self._where(source)
        advice = " ".join(filter(None, (topic.diagnosis(limit) for topic in topics)))
        late = [words for words, part in source.parts().items() if part.updated is None or now - part.updated > limit]
        heard = any(topic.subscription.received for topic in topics)
        which = f": {', '.join(late)}" if heard and any(late) else ""
        if math.isinf(age := source.age(now)):
            return f"{where} is missing{which}. {advice}".rstrip()
        return (
            f"{where} is stale{which}, {age / SECOND:.2f} s old with a limit of {limit / SECOND:g} s. {advice}".rstrip()
        )

    def why_nothing_new(self, now: int) -> str:
        """Why there is no new observation, though no input has passed its age limit yet."""
        slowest = max(self.cameras.values(), key=lambda camera: camera.age(now))
        return f"The newest frame of {slowest.name} is {slowest.age(now) / SECOND:.2f} s old."

    def observe(self, after: int | None = None) -> Observation | None:
        """The newest instant that every camera has reached, if it is later than `after` and its history is whole."""
        stamps = [camera.history.newest for camera in self.cameras.values()]
        if None in stamps:
            return None
        time = min(stamp for stamp in stamps if stamp is not None)
        if after is not None and time <= after:
            return None
        frames = {key: self._samples(it, time, self._embodiment.video_history) for key, it in self.cameras.items()}
        values = {key: self._samples(it, time, self._embodiment.state_history) for key, it in self.state.items()}
        if not all((*frames.values(), *values.values())):
            return None
        return Observation(time, frames, {key: self.to_dataset(key, np.array(rows)) for key, rows in values.items()})

    def to_dataset(self, key: str, rows: np.ndarray) -> np.ndarray:
        """Of a rotation's equal forms, and of a continuous joint's turns, it takes the one that training had."""
        state, trained = self._robot.state[key], self._embodiment.state[key]
        low, high = np.sort(state.to_ros(np.array([trained.low, trained.high], float)), axis=0)
        if state.pose:
            layout = POSE_FORMATS[state.pose]
            rows = in_range(layout.from_ros(rows), layout.rotation or "", low, high)
        elif state.joints and state.field == "position" and (continuous := self._continuous_joints()):
            rows = np.where([joint in continuous for joint in state.joints], angles_in_range(rows, low, high), rows)
        return state.to_dataset(rows)

    def measured(self, group: str, now: int, before: int = 0) -> np.ndarray | None:
        """Where a commanded group is, in ROS units: its joints' positions, its pose, or its state key's values.

        That is the newest sample, or the one `before` it, since the robot's stamps may be ahead of `now` or behind.
        """
        source = self._measured[group]
        if source is None or not self.is_measured(group, now):
            return None
        return source.at(max((part.newest or now for part in source.parts().values()), default=now) - before)

    def is_measured(self, group: str, now: int) -> bool:
        source = self._measured[group]
        if source is None or source.age(now) > source.window.max_age:
            return False
        return not (isinstance(source, JointSource) and source.steadiness and source.steadiness.problem(now))

    def measurement_age(self, group: str, now: int) -> int:
        source = self._measured[group]
        return int(min(max(source.age(now), 0), source.window.max_age)) if source else 0

    def last_stamp(self, group: str) -> tuple[int, int] | None:
        """That of the last message with a group's joints, and its arrival."""
        source = self._measured[group]
        return source.last_stamp if source else None

    def unsteadiness(self, now: int) -> str | None:
        """Why some joints' positions cannot be believed."""
        for source, steadiness in self._steadiness.items():
            if problem := steadiness.problem(now):
                return f"{self._where(source)}: {problem}"
        return None

    def wrapping_joints(self) -> set[str]:
        """Those that have been seen to pass from one end of a turn to the other."""
        return {joint for steadiness in self._steadiness.values() for joint in steadiness.wrapping}

    def blindness(self, remedy: str) -> str | None:
        """What is wrong with the picture of a camera whose `when_blind` is `remedy`."""
        for key, camera in self.cameras.items():
            if camera.blindness and camera.blindness.problem and self._robot.cameras[key].when_blind == remedy:
                return f"{self._where(camera)} {camera.blindness.problem}."
        return None

    def discard(self, error: BrokenFrameError) -> None:
        camera = error.frame.camera
        camera.history.discard(error.frame.stamp)
        self._host.drop(self.topics_of[camera][0].subscription, error)

    def clear(self) -> None:
        for source in self.topics_of:
            source.last_stamp = None
            for part in source.parts().values():
                part.clear()
        for steadiness in self._steadiness.values():
            steadiness.clear()
        for frames in self._transforms.values():
            frames.clear()
        for topic in self.topics.values():
            topic.clear()

    def _where(self, source: Source) -> str:
        return f"{source.name} ({', '.join(topic.name for topic in self.topics_of[source])})"

    def _pose(self, now: int) -> np.ndarray:
        """Every measured position that is known."""
        sources = [it for it in self.topics_of if it in self._steadiness or isinstance(it, (PoseSource, TfSource))]
        return np.concatenate([np.zeros(0), *(values for it in sources if (values := it.at(now)) is not None)])

    def _samples(self, source: Source, time: int, offsets: Sequence[int]) -> list:
        """One for each offset, or none at all."""
        times = [time + round(offset * self._step) for offset in offsets]
        if offsets[0] < 0 and not all(
            part.reaches(times[0] + round(self._step / 2)) for part in source.parts().values()
        ):
            return []
        samples = [source.at(wanted) for wanted in times]
        return [] if any(sample is None for sample in samples) else samples

    def _window(self, section: Sensor, offsets: Sequence[int]) -> Window:
        max_age = round((section.max_age or self._robot.max_age) * SECOND)
        # An observation is as old as its slowest camera.
        span = round(self._longest_age * SECOND - min(offsets[0], 0) * self._step)
        return Window(max_age, span, round(self._step / 8))

    def _listen(self, source: Source, names: Iterable[str], type_name: str, qos: Qos, reader: Reader | None) -> None:
        for name in names:
            topic = self.topics.get(full_name := self._host.resolve(name))
            if topic is None:
                topic = self.topics[full_name] = InputTopic(self._host, name, type_name, qos, self._on_message)
            elif topic.subscription.type != type_name:
                raise ConfigError(f"The robot file reads {name} as both {topic.subscription.type} and {type_name}.")
            if reader:
                topic.readers.append(reader)
            self.topics_of.setdefault(source, []).append(topic)

    def _qos(self, names: Iterable[str], depth: int) -> Qos:
        """Inputs that share a topic share its QoS, so one override does for all."""
        robot, names = self._robot, set(names)
        sharing: list[Sensor] = [camera for camera in robot.cameras.values() if camera.topic in names]
        sharing += [state for state in robot.state.values() if names.intersection(state.topic)]
        chosen = {section.qos for section in sharing if section.qos != "auto"}
        if len(chosen) > 1:
            raise ConfigError(f"The robot file gives {', '.join(sorted(names))} more than one 'qos'.")
        return Qos(chosen.pop() if chosen else "auto", depth)

    def _camera(self, key: str) -> CameraSource:
        camera = self._robot.cameras[key]
        window = self._window(camera, self._embodiment.video_history)
        blindness = None if camera.when_blind == "ignore" else Blindness(self._pose)
        source = CameraSource(f"cameras.{key}", window, camera.size, blindness, camera.encoding)
        type_name = COMPRESSED_IMAGE if camera.is_compressed else IMAGE
        self._listen(source, [camera.topic], type_name, self._qos([camera.topic], _CAMERA_DEPTH), source.take)
        return source

    def _state(self, key: str, state: State) -> Source:
        name, window = f"state.{key}", self._window(state, self._embodiment.state_history)
        qos = self._qos(state.topic, _STATE_DEPTH)
        if state.frame and state.child_frame:
            return self._tf(name, window, state.topic[0], qos, state.frame, state.child_frame)
        source: JointSource | PoseSource | ArraySource
        if state.joints:
            source, type_name = JointSource(name, window, state.joints, state.field), JOINT_STATE
        elif state.pose:
            source, type_name = PoseSource(name, window, state.frame), "geometry_msgs/msg/PoseStamped"
        else:
            source = ArraySource(name, window, self._embodiment.state[key].width, state.columns)
            type_name = f"std_msgs/msg/{str(state.array).capitalize()}MultiArray"
        self._listen(source, state.topic, type_name, qos, source.take)
        return source

    def _tf(self, name: str, window: Window, topic_name: str, qos: Qos, frame: str, child: str) -> Source:
        is_new = topic_name not in self._transforms
        frames = self._transforms.setdefault(topic_name, TransformBuffer(window.history))
        source = TfSource(name, window, frames, frame, child)
        self._listen(source, [topic_name], _TF, qos, None)
        if is_new:
            topic = self.topics_of[source][0]
            topic.readers.append(lambda message, _, now: _take_transforms(frames, topic, now, message))
            latched = Qos(depth=100, transient_local=True)
            self._host.subscribe(f"{topic_name}_static", _TF, latched, partial(_take_transforms, frames, None, 0))
        return source

    def _measurement(self, group: Group) -> Source | None:
        own = self.state.get(group.name)
        if group.kind == "pose":
            return own
        if group.kind == "other":
            matches = own and self._embodiment.state[group.name].width == len(group.columns)
            return own if matches and not self._robot.state[group.name].pose else None
        if not group.has_joints or group.action.gripper_action:
            return None
        for source in self.state.values():
            if isinstance(source, JointSource) and (source.joints, source.field) == (group.columns, "position"):
                return source
        # The policy does not observe these joints, but a motion must still start from where they are.
        names = [topic.given_name for topic in self.topics.values() if topic.subscription.type == JOINT_STATE]
        joints = JointSource(f"actions.{group.name}", self._window(Sensor(), [0]), group.columns, "position")
        self._listen(joints, names or ["/joint_states"], JOINT_STATE, Qos("auto", _STATE_DEPTH), joints.take)
        if group.kind == "joint_positions":
            self.needed.append(joints)
        return joints


def _take_transforms(frames: TransformBuffer, topic: InputTopic | None, now: int, message: Message) -> None:
    """Without a `topic`, the transforms are static."""
    errors = []
    for item in message.transforms:
        try:
            pose = checked_pose(item.transform.translation, item.transform.rotation)
            stamp = topic.stamp_of(item.header, now) if topic else None
        except InputError as error:
            errors.append(f"The transform to {item.child_frame_id}: {error}")
        else:
            frames.add(item.header.frame_id, item.child_frame_id, pose, stamp, now)
    if errors:
        raise InputError(errors[0])
