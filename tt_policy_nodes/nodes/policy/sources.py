"""One camera or state key each: what is kept of its messages, and its value at a time, in ROS units."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tt_policy_nodes.control.following import may_grip
from tt_policy_nodes.control.frames import Pose, TransformBuffer
from tt_policy_nodes.control.history import History
from tt_policy_nodes.control.steadiness import Steadiness
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.deferred import DeferredImage
from tt_policy_nodes.messages.images import image_size, to_rgb
from tt_policy_nodes.nodes.policy.blindness import Blindness


@dataclass(frozen=True)
class Window:
    """How much of an input is kept, in nanoseconds."""

    max_age: int
    span: int
    spacing: int

    def history(self) -> History[Any]:
        return History(self.span, self.spacing, self.max_age)


class Source(ABC):
    def __init__(self, name: str, window: Window) -> None:
        self.name, self.window = name, window
        self.last_stamp: tuple[int, int] | None = None  # of joints: the last message's, and its arrival

    @abstractmethod
    def parts(self) -> Mapping[str, History[Any]]:
        """The histories that must be fresh, by their names in a message. A lone one is named ""."""

    @abstractmethod
    def at(self, time: int) -> Any:
        """The sample nearest to `time`, if there is one. `age` says whether it may be used."""

    def age(self, now: int) -> float:
        """That of the oldest part, in nanoseconds; infinite if one was never heard."""
        ages = (math.inf if part.updated is None else now - part.updated for part in self.parts().values())
        return max(ages, default=0)


class _Single(Source):
    def __init__(self, name: str, window: Window) -> None:
        super().__init__(name, window)
        self.history = window.history()

    def parts(self) -> Mapping[str, History[Any]]:
        return {"": self.history}

    def at(self, time: int) -> Any:
        found = self.history.nearest(time, self.window.max_age)
        return found[1] if found else None


@dataclass(frozen=True)
class Frame:
    """A camera's message. Most are never used, so none is decoded before an observation takes it."""

    camera: CameraSource
    stamp: int
    message: Message

    def rgb(self) -> np.ndarray:
        message = self.message.draw() if isinstance(self.message, DeferredImage) else self.message
        try:
            rgb = to_rgb(message, self.camera.encoding)
        except InputError as error:
            raise BrokenFrameError(self, error) from error
        if self.camera.blindness:
            self.camera.blindness.look_at(rgb)
        return rgb


class BrokenFrameError(InputError):
    def __init__(self, frame: Frame, cause: InputError) -> None:
        super().__init__(str(cause))
        self.frame = frame


class CameraSource(_Single):
    def __init__(
        self,
        name: str,
        window: Window,
        size: tuple[int, int],
        blindness: Blindness | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(name, window)
        self._size, self.blindness, self.encoding = size, blindness, encoding

    def take(self, message: Message, stamp: int, now: int) -> None:
        if isinstance(message, DeferredImage):
            self.history.add(stamp, Frame(self, stamp, message), now)
            return
        if (size := image_size(message, self.encoding)) != self._size:
            raise InputError(
                f"The image is {size[0]}x{size[1]}, and the robot file says {self._size[0]}x{self._size[1]}. "
                f"Change the camera's mode or {self.name}.size."
            )
        self.history.add(stamp, Frame(self, stamp, message), now)
        if self.blindness:
            self.blindness.take(message.data, now)


class ArraySource(_Single):
    def __init__(self, name: str, window: Window, width: int, columns: Sequence[int] | None) -> None:
        super().__init__(name, window)
        self._width, self._columns = width, list(columns or ())

    def take(self, message: Message, stamp: int, now: int) -> None:
        values = message.data[message.layout.data_offset :].astype(np.float64)
        if self._columns and len(values) > max(self._columns):
            values = values[self._columns]
        elif self._columns or len(values) != self._width:
            needed = max(self._columns, default=self._width - 1) + 1
            raise InputError(f"The array has {len(values)} values, and {self.name} needs {needed}.")
        if not np.isfinite(values).all():
            raise InputError(f"The array holds a value for {self.name} that is not finite.")
        self.history.add(stamp, values, now)


class PoseSource(_Single):
    def __init__(self, name: str, window: Window, frame: str | None) -> None:
        super().__init__(name, window)
        self._frame = frame

    def take(self, message: Message, stamp: int, now: int) -> None:
        if self._frame and message.header.frame_id.lstrip("/") != self._frame.lstrip("/"):
            raise InputError(f"The pose is in '{message.header.frame_id}', and {self.name}.frame is '{self._frame}'.")
        self.history.add(stamp, np.array(checked_pose(message.pose.position, message.pose.orientation)), now)


class TfSource(Source):
    def __init__(self, name: str, window: Window, frames: TransformBuffer, frame: str, child: str) -> None:
        super().__init__(name, window)
        self._transforms, self._ends = frames, (frame, child)

    def parts(self) -> Mapping[str, History[Any]]:
        histories = self._transforms.histories(*self._ends)
        if histories is None:
            return {"a path from {} to {}".format(*self._ends): self.window.history()}
        return {f"the transform to {child}": history for child, history in histories.items()}

    def at(self, time: int) -> np.ndarray | None:
        return self._transforms.pose(*self._ends, time, self.window.max_age)


class JointSource(Source):
    """Each joint has its own history, because several publishers may each know some of the joints."""

    def __init__(self, name: str, window: Window, joints: Sequence[str], field: str) -> None:
        super().__init__(name, window)
        self.joints, self.field = tuple(joints), field
        self._histories = {joint: window.history() for joint in joints}
        self._parts = {f"the {field} of joint {joint}": history for joint, history in self._histories.items()}
        firm = [joint for joint, grips in zip(joints, may_grip(name, self.joints), strict=True) if not grips]
        self.steadiness = Steadiness(firm) if field == "position" else None

    def parts(self) -> Mapping[str, History[Any]]:
        return self._parts

    def take(self, message: Message, stamp: int, now: int) -> None:
        values = getattr(message, self.field).tolist()
        if values and len(values) != len(message.name) and not self._histories.keys().isdisjoint(message.name):
            raise InputError(f"The message has {len(message.name)} names and {len(values)} values of {self.field}.")
        broken = []
        for joint, value in zip(message.name, values, strict=False):
            if (history := self._histories.get(joint)) is None:
                continue
            if math.isfinite(value):
                history.add(stamp, value, now)
                self.last_stamp = stamp, now
                if self.steadiness:
                    self.steadiness.add(joint, value, stamp, now)
            else:
                broken.append(joint)
        if broken:
            raise InputError(f"The {self.field} of {', '.join(broken)} is not finite.")

    def at(self, time: int) -> np.ndarray | None:
        found = [history.nearest(time, self.window.max_age) for history in self._histories.values()]
        return np.array([sample[1] for sample in found if sample]) if all(found) else None


def checked_pose(position: Message, rotation: Message) -> Pose:
    pose = (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)
    length = math.hypot(*pose[3:])
    if not all(map(math.isfinite, pose)) or abs(length - 1) > 0.1:
        raise InputError("The pose is not finite, or its quaternion is not of length 1.")
    return (*pose[:3], *(part / length for part in pose[3:]))
