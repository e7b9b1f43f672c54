"""The whole scene as a URDF, from which the node takes its limits and RViz its picture."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
from pytransform3d.rotations import euler_from_quaternion

from tt_policy_nodes.sim.parts import Frame, plain_joints
from tt_policy_nodes.sim.servos import mimics

_SHOWN_GROUPS = 3  # of geoms, as in the cameras
_NO_TURN = np.array([1.0, 0.0, 0.0, 0.0])
_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def shown_frames(model: mujoco.MjModel) -> dict[str, Frame]:
    """A frame for each link, and base_link, which is the fixed frame of our RViz config."""
    return {"base_link": Frame()} | {_link(model, body): Frame(False, body) for body in range(model.nbody)}


def describe(model: mujoco.MjModel, speeds: Mapping[str, float], mesh_folder: Path | None) -> str:
    """Meshes are written into `mesh_folder`, and left out without one."""
    robot = Element("robot", name="scene")
    for body in range(model.nbody):
        link = SubElement(robot, "link", name=_link(model, body))
        for geom in np.flatnonzero((model.geom_bodyid == body) & (model.geom_group < _SHOWN_GROUPS)):
            _add_visual(link, model, geom, mesh_folder)
        if body:
            _add_joints(robot, model, body, speeds)
    return tostring(robot, encoding="unicode")


def _link(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name or f"body_{body}"


def _add_joints(robot: Element, model: mujoco.MjModel, body: int, speeds: Mapping[str, float]) -> None:
    """A body may have several joints, anywhere in it. A URDF has one, at the origin, so the others get links."""
    joints = [joint for joint in plain_joints(model) if model.jnt_bodyid[joint] == body]
    parent, link = _link(model, model.body_parentid[body]), _link(model, body)
    position, quaternion = model.body_pos[body].copy(), model.body_quat[body].copy()  # of the body, in `parent`
    for joint in joints:
        name, anchor, axis = model.joint(joint).name or f"joint_{joint}", model.jnt_pos[joint], model.jnt_axis[joint]
        is_slide = model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        zero, turn = model.qpos0[model.jnt_qposadr[joint]], np.zeros(4)  # MuJoCo draws a body at that, a URDF at 0
        mujoco.mju_axisAngle2Quat(turn, axis, 0 if is_slide else -zero)
        origin = np.zeros(3), np.zeros(4)
        mujoco.mju_mulPose(*origin, position, quaternion, anchor - is_slide * zero * axis, turn)
        child = link if joint == joints[-1] and not anchor.any() else f"{link}/{name}"
        kind = "prismatic" if is_slide else "revolute" if model.jnt_limited[joint] else "continuous"
        element = _add_joint(robot, name, kind, (parent, child), *origin)
        SubElement(element, "axis", xyz=_numbers(axis))
        speed = speeds.get(name, math.inf)
        limit = SubElement(element, "limit", effort="0", velocity=str(speed if speed < math.inf else 0))
        if model.jnt_limited[joint]:
            limit.attrib.update(lower=str(model.jnt_range[joint, 0]), upper=str(model.jnt_range[joint, 1]))
        for _, leader, line in (tie for tie in mimics(model) if tie[0] == joint and model.joint(tie[1]).name):
            follows = {"multiplier": str(line.slope), "offset": str(line.offset)}
            SubElement(element, "mimic", follows, joint=model.joint(leader).name)
        if child == link:
            return
        SubElement(robot, "link", name=child)
        parent, position, quaternion = child, -anchor, _NO_TURN
    is_loose = model.body_jntnum[body] > len(joints) or model.body_mocapid[body] >= 0
    _add_joint(robot, f"{link}/mount", "floating" if is_loose else "fixed", (parent, link), position, quaternion)


def _add_joint(
    robot: Element, name: str, kind: str, ends: tuple[str, str], position: np.ndarray, quaternion: np.ndarray
) -> Element:
    joint = SubElement(robot, "joint", name=name, type=kind)
    SubElement(joint, "parent", link=ends[0])
    SubElement(joint, "child", link=ends[1])
    _add_origin(joint, position, quaternion)
    return joint


def _add_origin(element: Element, position: np.ndarray, quaternion: np.ndarray) -> None:
    angles = euler_from_quaternion(quaternion, 0, 1, 2, extrinsic=True)
    SubElement(element, "origin", xyz=_numbers(position), rpy=_numbers(angles))


def _add_visual(link: Element, model: mujoco.MjModel, geom: int, mesh_folder: Path | None) -> None:
    kinds, kind, size = mujoco.mjtGeom, mujoco.mjtGeom(int(model.geom_type[geom])), model.geom_size[geom]
    if kind == kinds.mjGEOM_MESH and mesh_folder:
        shape = Element("mesh", filename=_written_mesh(model, model.geom_dataid[geom], mesh_folder).as_uri())
    elif kind == kinds.mjGEOM_PLANE:
        shape = Element("box", size=_numbers([*2 * np.where(size[:2], size[:2], model.stat.extent), 1e-3]))
    elif kind == kinds.mjGEOM_BOX:
        shape = Element("box", size=_numbers(2 * size))
    elif kind in (kinds.mjGEOM_CYLINDER, kinds.mjGEOM_CAPSULE):
        shape = Element("cylinder", radius=str(size[0]), length=str(2 * size[1]))
    elif kind in (kinds.mjGEOM_SPHERE, kinds.mjGEOM_ELLIPSOID):
        shape = Element("sphere", radius=str(size.max()))
    else:
        return
    visual, material = SubElement(link, "visual"), model.geom_matid[geom]
    _add_origin(visual, model.geom_pos[geom], model.geom_quat[geom])
    SubElement(visual, "geometry").append(shape)
    colour = model.geom_rgba[geom] if material < 0 else model.mat_rgba[material]
    SubElement(SubElement(visual, "material", name=f"geom_{geom}"), "color", rgba=_numbers(colour))


def _written_mesh(model: mujoco.MjModel, mesh: int, folder: Path) -> Path:
    """MuJoCo moves and scales what it reads, so its vertices fit the geom's pose and the user's file does not."""
    corners = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]] + model.mesh_vertadr[mesh]
    faces = np.zeros(len(corners), _STL_FACE)
    faces["corners"] = points = model.mesh_vert[corners]
    normals = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
    faces["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    folder.mkdir(exist_ok=True)
    path = folder.absolute() / f"{mesh}.stl"
    path.write_bytes(bytes(80) + len(faces).to_bytes(4, "little") + faces.tobytes())
    return path


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.9g}" for value in values)
