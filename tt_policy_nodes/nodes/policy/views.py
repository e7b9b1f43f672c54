"""What RViz and Foxglove show: the model's own pictures, the predicted path, a ghost of the end pose, and text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.kinematics import Kinematics
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Message, encode, header, make, message_class
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.messages.images import IMAGE, from_rgb
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.chunks import ActionChunk
from tt_policy_nodes.nodes.policy.controllers import pose_fields
from tt_policy_nodes.policy.interface import Policy

_MARKER, _MARKERS = "visualization_msgs/msg/Marker", "visualization_msgs/msg/MarkerArray"
_SHAPES = {"box": "CUBE", "cylinder": "CYLINDER", "sphere": "SPHERE", "mesh": "MESH_RESOURCE"}
_PATH_COLOUR, _GHOST_COLOUR = (1.0, 0.6, 0.1, 1.0), (0.3, 0.7, 1.0, 0.4)
_TEXT_COLOURS = {Level.OK: (1.0, 1.0, 1.0, 1.0), Level.WARN: (1.0, 0.8, 0.2, 1.0), Level.ERROR: (1.0, 0.3, 0.3, 1.0)}
_PATH_POINTS = 16  # each costs a pass through the kinematics, for which the chunk waits
_TEXT_HEIGHT, _TEXT_ABOVE_BASE = 0.03, 0.6  # metres

EncodedViews = list[tuple[Publisher, bytes]]


def model_image_topic(camera: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", camera).strip("_")
    return f"~/model_image/{name if name[:1].isalpha() else f'camera_{name}'}"


@dataclass(frozen=True)
class SubscribedViews:
    """What had subscribers when an inference began. It is drawn on the inference thread, so that no command waits."""

    images: Mapping[str, Publisher]
    markers: Publisher | None
    groups: Sequence[Group]
    kinematics: Kinematics | None

    def draw(self, policy: Policy, video: Mapping[str, np.ndarray], chunk: ActionChunk) -> EncodedViews:
        views = []
        if self.images:
            cameras, pictures = policy.embodiment.cameras, policy.model_images(video)
            for key, publisher in self.images.items():
                history = np.hstack(pictures[cameras.index(key) :: len(cameras)])  # oldest on the left
                views.append((publisher, encode(from_rgb(history, chunk.observed))))
        if self.markers and (markers := [*self._pose_markers(chunk), *self._joint_markers(chunk)]):
            views.append((self.markers, encode(make(_MARKERS, markers=markers))))
        return views

    def _pose_markers(self, chunk: ActionChunk) -> Iterator[Message]:
        for group in self.groups:
            if group.kind == "pose" and (frame := group.action.frame):
                poses = chunk.rows[group.name]
                yield _path(group.name, frame, poses[:, :3])
                yield _marker(f"ghost/{group.name}", 0, frame, "ARROW", (0.08, 0.01, 0.01), _GHOST_COLOUR, poses[-1])

    def _joint_markers(self, chunk: ActionChunk) -> Iterator[Message]:
        """Each hangs from the last link that the policy does not move, which the viewer finds in tf."""
        robot, groups = self.kinematics, [group for group in self.groups if group.kind == "joint_positions"]
        if robot is None or not groups:
            return
        joints = [joint for group in groups for joint in group.columns]
        tips = {group.name: robot.tip(group.columns) for group in groups if len(group.columns) > 1}
        ends = {name: (tip, robot.anchor(tip, joints) or tip) for name, tip in tips.items() if tip}
        paths: dict[str, list[np.ndarray]] = {name: [] for name in ends}
        rows = np.hstack([chunk.rows[group.name] for group in groups])
        for row in rows[np.linspace(0, len(rows) - 1, min(len(rows), _PATH_POINTS)).round().astype(int)]:
            robot.move(dict(zip(joints, row.tolist(), strict=True)))
            for name, (tip, anchor) in ends.items():
                paths[name].append(robot.pose(tip, anchor)[:3, 3])
        for name, path in paths.items():
            yield _path(name, ends[name][1], np.array(path))
        for number, visual in enumerate(robot.visuals):
            if frame := robot.anchor(visual.link, joints):
                matrix = robot.pose(visual.link, frame) @ visual.origin
                pose = np.append(matrix[:3, 3], Rotation.from_matrix(matrix[:3, :3]).as_quat())
                shape = _SHAPES[visual.shape]
                yield _marker(
                    "ghost", number, frame, shape, visual.size, _GHOST_COLOUR, pose, mesh_resource=visual.mesh
                )


class Views:
    def __init__(self, host: Host, cameras: Sequence[str], groups: Sequence[Group]) -> None:
        self._host, self._groups = host, groups
        self._images = {key: host.publisher(model_image_topic(key), IMAGE, Qos()) for key in cameras}
        self._markers = host.publisher("~/markers", _MARKERS, Qos(depth=5))
        self._kinematics: Kinematics | None = None

    def describe(self, urdf: Element) -> None:
        try:
            self._kinematics = Kinematics(urdf)
        except InputError as error:
            self._kinematics = None
            self._host.log.warning(f"{error}. Its limits apply, but no path or ghost is drawn.")

    def subscribed(self) -> SubscribedViews:
        images = {key: publisher for key, publisher in self._images.items() if publisher.has_subscribers()}
        return SubscribedViews(
            images, self._markers if self._markers.has_subscribers() else None, self._groups, self._kinematics
        )

    def show_status(self, instruction: str, level: Level, status: str) -> None:
        if not self._markers.has_subscribers():
            return
        frames = [self._kinematics and self._kinematics.root, *(group.action.frame for group in self._groups)]
        frame = next((frame for frame in frames if frame), "base_link")
        text = "\n".join(textwrap.fill(line, 50, max_lines=4) for line in (instruction, status) if line)
        pose = np.array([0, 0, _TEXT_ABOVE_BASE, 0, 0, 0, 1.0])
        size = (0.0, 0.0, _TEXT_HEIGHT)
        marker = _marker("status", 0, frame, "TEXT_VIEW_FACING", size, _TEXT_COLOURS[level], pose, text=text)
        self._markers.publish(make(_MARKERS, markers=[marker]))


def _path(group: str, frame: str, points: np.ndarray) -> Message:
    line = [message_class("geometry_msgs/msg/Point")(*point) for point in points.tolist()]
    return _marker(f"path/{group}", 0, frame, "LINE_STRIP", (0.004, 0.0, 0.0), _PATH_COLOUR, None, points=line)


def _marker(
    space: str,
    number: int,
    frame: str,
    shape: str,
    size: Sequence[float],
    colour: Sequence[float],
    pose: np.ndarray | None,
    **fields: Any,
) -> Message:
    return make(
        _MARKER,
        header=header(0, frame),  # zero asks the viewer for its newest transform
        ns=space,
        id=number,
        type=getattr(message_class(_MARKER), shape),
        pose={} if pose is None else pose_fields(pose),
        scale=dict(zip("xyz", size, strict=True)),
        color=dict(zip("rgba", colour, strict=True)),
        **fields,
    )
