"""Where a URDF's links are for given joint positions, and what they look like. For display only."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from pytransform3d.urdf import UrdfException, UrdfTransformManager
from scipy.spatial.transform import Rotation

from tt_policy_nodes.errors import InputError

_MOVING = ("revolute", "continuous", "prismatic")


@dataclass(frozen=True)
class Visual:
    link: str
    origin: np.ndarray  # 4x4, in the link
    shape: str  # box, cylinder, sphere or mesh
    size: tuple[float, ...]  # along x, y and z; a mesh's scale
    mesh: str  # an address for the viewer, which is never opened here


@dataclass(frozen=True)
class _Joint:
    name: str
    parent: str
    child: str
    moves: bool
    mimic: tuple[str, float, float] | None  # the joint that it follows, by a multiplier and an offset


class Kinematics:
    def __init__(self, urdf: Element) -> None:
        try:
            self._joints = {joint.name: joint for joint in map(_joint, urdf.findall("joint"))}
            self.visuals = [visual for link in urdf.findall("link") for visual in _visuals(link)]
            self._frames = UrdfTransformManager(check=False)
            self._frames.load_urdf(_skeleton(urdf))
            self.move(dict.fromkeys(self._joints, 0.0))  # a bad axis shows only now
            if not np.isfinite([*self._frames.transforms.values(), *(it.origin for it in self.visuals)]).all():
                raise ValueError("an origin or an axis is not finite")
        except (UrdfException, ValueError, KeyError, IndexError) as error:
            raise InputError(f"The URDF's links and joints cannot be read: {error}") from error
        self._above = {joint.child: joint for joint in self._joints.values()}
        self.root = next(
            (link.attrib["name"] for link in urdf.findall("link") if link.get("name") not in self._above), ""
        )

    def tip(self, joints: Collection[str]) -> str | None:
        """The link at the far end of some joints, with whatever is fixed to it: an arm's tool frame."""
        links = [self._joints[name].child for name in joints if name in self._joints]
        if not links:
            return None
        last = max(links, key=lambda link: len(self._chain(link)))
        fixed = [link for link in self._above if self._rigid_base(link) == last]
        return max(fixed, key=lambda link: np.linalg.norm(self.pose(link, last)[:3, 3]), default=last)

    def anchor(self, link: str, joints: Collection[str]) -> str | None:
        """The last link above `link` that none of `joints` moves; None if they do not move `link` either."""
        return next((joint.parent for joint in reversed(self._chain(link)) if joint.name in joints), None)

    def move(self, positions: Mapping[str, float]) -> None:
        for joint in self._joints.values():
            leader, multiplier, offset = joint.mimic or (joint.name, 1.0, 0.0)
            if joint.moves and leader in positions:
                self._frames.set_joint(joint.name, multiplier * positions[leader] + offset)

    def pose(self, link: str, frame: str) -> np.ndarray:
        return np.eye(4) if link == frame else self._frames.get_transform(link, frame)

    def _chain(self, link: str) -> list[_Joint]:
        """The joints from `link` up to the root."""
        chain: list[_Joint] = []
        while (joint := self._above.get(link)) and joint not in chain:
            chain.append(joint)
            link = joint.parent
        return chain

    def _rigid_base(self, link: str) -> str | None:
        return next((joint.child for joint in self._chain(link) if joint.moves), None)


def _skeleton(urdf: Element) -> str:
    """Links and joints alone, so that the library looks for no mesh and meets no joint that it lacks."""
    robot = Element("robot", name="the whole robot")
    for link in urdf.findall("link"):
        SubElement(robot, "link", name=link.attrib["name"])
    for joint in urdf.findall("joint"):
        kind = joint.attrib["type"] if joint.get("type") in _MOVING else "fixed"
        parts = [part for part in joint if part.tag in ("parent", "child", "origin", "axis")]
        SubElement(robot, "joint", name=joint.attrib["name"], type=kind).extend(parts)
    return tostring(robot, encoding="unicode")


def _joint(joint: Element) -> _Joint:
    parts = {part.tag: part.attrib for part in joint}
    mimic = parts.get("mimic")
    follows = (mimic["joint"], float(mimic.get("multiplier", 1)), float(mimic.get("offset", 0))) if mimic else None
    ends = parts["parent"]["link"], parts["child"]["link"]
    return _Joint(joint.attrib["name"], *ends, joint.get("type") in _MOVING, follows)


def _triple(text: str) -> tuple[float, ...]:
    x, y, z = map(float, text.split())
    return x, y, z


def _visuals(link: Element) -> Iterator[Visual]:
    for visual in link.findall("visual"):
        placed = next((part.attrib for part in visual.findall("origin")), {})
        origin = np.eye(4)
        origin[:3, :3] = Rotation.from_euler("xyz", _triple(placed.get("rpy", "0 0 0"))).as_matrix()
        origin[:3, 3] = _triple(placed.get("xyz", "0 0 0"))
        for shape in visual.findall("geometry/*"):
            if shape.tag in ("box", "mesh"):
                size = _triple(shape.get("size" if shape.tag == "box" else "scale", "1 1 1"))
            elif shape.tag in ("cylinder", "sphere"):
                across = 2 * float(shape.attrib["radius"])
                size = (across, across, float(shape.get("length", across)))
            else:
                continue
            yield Visual(link.attrib["name"], origin, shape.tag, size, shape.get("filename", ""))
