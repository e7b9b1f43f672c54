"""A URDF as a MuJoCo model, with what it leaves out: servos, mimic joints that act, and meshes that can be found."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.sim.parts import plain_joints

_MESH_FORMATS = (".stl", ".obj", ".msh")
_HIDDEN = 3  # the first group of geoms that MuJoCo does not draw
_BANDWIDTH = 40.0  # rad/s. A critically damped servo then trails its command by 0.05 s
_ROTOR_INERTIA, _ROTOR_MASS = 0.028, 1.0  # of a geared motor. They keep a light link's servo stiff enough to grip
_POSES = 16  # in which a joint's largest inertia is looked for

log = logging.getLogger(__name__)


def robot_spec(urdf: Element, path: Path, lacks: list[str]) -> mujoco.MjSpec:
    """Changes `urdf`. A mesh that cannot be used is left out and noted in `lacks`."""
    if any("xacro" in part.tag for part in urdf.iter()):
        raise ConfigError(f"{path} has xacro macros. Run xacro on it first.")
    extension = next(iter(urdf.findall("mujoco") or [SubElement(urdf, "mujoco")]))
    compiler = next(iter(extension.findall("compiler") or [SubElement(extension, "compiler")]))
    files = _find_meshes(urdf, path.absolute().parent, compiler, lacks)
    compiler.attrib.pop("meshdir", None)
    compiler.attrib.update(discardvisual="false", fusestatic="false", strippath="false", balanceinertia="true")
    compiler.attrib = {"boundmass": "1e-3", "boundinertia": "1e-8", **compiler.attrib}  # for links without any
    for shape in (*urdf.findall("link/visual"), *urdf.findall("link/collision")):
        shape.attrib.pop("name", None)  # exporters repeat them, which MuJoCo refuses

    spec = mujoco.MjSpec.from_string(tostring(urdf, encoding="unicode"))
    for mesh in spec.meshes:
        mesh.file = str(files[mesh.file])
    for body in spec.bodies:
        has_visuals = any(not geom.contype for geom in body.geoms)
        for geom in (geom for geom in body.geoms if geom.contype):
            geom.conaffinity = 0  # links touch the scene and not each other, since their convex hulls overlap
            geom.group = _HIDDEN if has_visuals else geom.group
    for mimic in spec.equalities:
        mimic.solref, mimic.solimp[:2] = [0.005, 1], [0.99, 0.999]  # with the default, a loaded finger gives way
    _add_servos(spec)
    return spec


def _add_servos(spec: mujoco.MjSpec) -> None:
    hinge, slide = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE
    joints = [joint for joint in spec.joints if joint.type in (hinge, slide)]
    for joint in joints:
        joint.armature = _ROTOR_MASS if joint.type == slide else _ROTOR_INERTIA
    for body in spec.bodies[1:]:  # as the integrator of a real servo does. A floating robot must keep its weight
        body.gravcomp = float(len(joints) == len(spec.joints))
    model, followers = spec.compile(), {mimic.name1 for mimic in spec.equalities}
    inertias = _largest_inertias(model)
    for name in (joint.name for joint in joints if joint.name not in followers):
        dof = model.joint(name).dofadr[0]
        damping = max(2 * _BANDWIDTH * inertias[dof], model.dof_damping[dof])
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=damping * _BANDWIDTH / 2, kv=damping - model.dof_damping[dof])


def _largest_inertias(model: mujoco.MjModel) -> np.ndarray:
    data, random, joints = mujoco.MjData(model), np.random.default_rng(0), plain_joints(model)
    low, high = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.pi, np.pi]).T
    largest, column = np.zeros(model.nv), np.zeros(model.nv)
    for _ in range(_POSES):
        data.qpos[model.jnt_qposadr[joints]] = random.uniform(low, high)
        mujoco.mj_fwdPosition(model, data)
        for dof, unit in enumerate(np.eye(model.nv)):
            mujoco.mj_mulM(model, data, column, unit)
            largest[dof] = max(largest[dof], column[dof])
    return largest


def _find_meshes(urdf: Element, folder: Path, compiler: Element, lacks: list[str]) -> dict[str, Path]:
    """Gives each file a name of its own in `urdf`, since MuJoCo 3 takes visual/a.stl and collision/a.stl for one.

    A link whose looks cannot be read, such as Collada's, is drawn by its collision shapes.
    """
    unread = []
    aliases: dict[Path, str] = {}
    for link in urdf.findall("link"):
        for shape in link.findall("visual") + link.findall("collision"):
            if (mesh := shape.find("geometry/mesh")) is None:
                continue
            name = mesh.get("filename", "")
            is_readable = name.lower().endswith(_MESH_FORMATS)
            if is_readable and (found := next(filter(os.path.isfile, _places(name, folder, compiler)), None)):
                mesh.set("filename", aliases.setdefault(found, f"{len(aliases)}_{found.name}"))
                continue
            link.remove(shape)
            if is_readable:
                lacks.append(f"The mesh {name} is not found. Source its workspace, or give its path from {folder}.")
            elif shape.tag == "visual" and link.findall("collision"):
                unread.append(link)
            else:
                lacks.append(f"MuJoCo cannot read the mesh {name}. Convert it to STL or OBJ.")
    for link in unread:
        link[:] = [part for part in link if part.tag != "visual"]
    if unread:
        names = ", ".join(dict.fromkeys(link.get("name", "") for link in unread))
        log.warning("MuJoCo reads only STL and OBJ meshes, so the cameras see the collision shapes of %s.", names)
    return {alias: path for path, alias in aliases.items()}


def _places(name: str, folder: Path, compiler: Element) -> Iterator[Path]:
    meshes = folder / compiler.get("meshdir", "")
    if compiler.get("strippath") == "true" or compiler.get("meshdir"):
        yield meshes / Path(name).name
    if not name.startswith("package://"):
        yield meshes / name.removeprefix("file://")
        return
    package, _, rest = name.removeprefix("package://").partition("/")
    installed = [Path(prefix, "share") for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(":") if prefix]
    yield from (place / package / rest for place in (folder, *folder.parents, *installed))
    yield from (place / rest for place in (folder, folder.parent))  # a clone need not have the package's name
