"""The user's MJCF or URDF, with the task's cameras and scene, compiled."""

from __future__ import annotations

import logging
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from tt_policy_nodes.control.limits import joint_limits, parse_urdf
from tt_policy_nodes.errors import ConfigError, InputError, choices, gist
from tt_policy_nodes.files import read_at_most, refuse_lfs_pointer
from tt_policy_nodes.sim.parts import Parts
from tt_policy_nodes.sim.task import Camera, Task
from tt_policy_nodes.sim.urdf import robot_spec

_MAX_KIBIBYTES = 64 << 10
_COMMENT, _ROOT = re.compile(r"<!--.*?(-->|$)", re.DOTALL), re.compile(r"<(robot|mujoco)\b")
_ON_SAVING = "Attaching a spec with an empty prefix"  # may prevent saving it, which we never do

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    parts: Parts
    speeds: dict[str, float]  # a URDF's limits, which MuJoCo does not keep


def load_model(path: Path, task: Task) -> LoadedModel:
    mujoco.set_mju_user_warning(_log_warning)  # or it writes a file into the working folder
    lacks: list[str] = []
    speeds: dict[str, float] = {}
    text = _read(path)
    try:
        if _is_urdf(text, path):
            urdf = parse_urdf(text)
            speeds = {name: speed for name, (_, _, speed) in joint_limits(urdf).items()}
            spec = _in_scene(robot_spec(urdf, path, lacks), task.scene)
        elif task.scene:
            raise ConfigError(f"The task's 'scene' is for a URDF, and {path} is MJCF. Use MJCF's <include>.")
        else:
            spec = _mjcf(path)
        for key, camera in task.cameras.items():
            if not camera.name:
                _add_camera(spec, key, camera, lacks)
        return LoadedModel(Parts(_compiled(spec), lacks), speeds)
    except ConfigError:
        raise
    except InputError as error:
        raise ConfigError(f"{path}: {error}") from error
    except (ValueError, mujoco.FatalError) as error:
        files = f"{path} in {task.scene}" if task.scene else path
        raise ConfigError(f"MuJoCo cannot load {files}: {gist(error)}") from error


def _read(path: Path) -> str:
    refuse_lfs_pointer(path, ConfigError)
    return read_at_most(path, "model", _MAX_KIBIBYTES).decode("utf-8-sig", errors="replace")


def _is_urdf(text: str, path: Path) -> bool:
    """By its content, since both kinds may end in .xml."""
    if not (root := _ROOT.search(_COMMENT.sub("", text))):
        raise ConfigError(f"{path} is neither MJCF nor URDF in UTF-8: it has no <mujoco> and no <robot>.")
    return root[1] == "robot"


def _mjcf(path: Path) -> mujoco.MjSpec:
    if path.suffix != ".xml":
        raise ConfigError(f"MuJoCo reads MJCF only from a file whose name ends in .xml. Rename {path}.")
    return mujoco.MjSpec.from_file(str(path))


def _in_scene(robot: mujoco.MjSpec, scene: str | None) -> mujoco.MjSpec:
    spec = robot
    if scene:
        if _is_urdf(_read(Path(scene)), Path(scene)):
            raise ConfigError(f"The task's scene, {scene}, is a URDF. It must be MJCF.")
        spec = _mjcf(Path(scene))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _ON_SAVING)
            spec.attach(robot, prefix="", frame=spec.worldbody.add_frame())
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:  # the default, under which stiff servos shake
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    return spec


def _compiled(spec: mujoco.MjSpec) -> mujoco.MjModel:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _ON_SAVING)
        return spec.compile()


def _add_camera(spec: mujoco.MjSpec, key: str, camera: Camera, lacks: list[str]) -> None:
    forward = np.subtract(camera.look_at, camera.position) if camera.look_at else np.array([0.0, 0.0, 1.0])
    right = np.cross(forward, camera.up) if camera.look_at else np.array([1.0, 0.0, 0.0])
    body = spec.body(camera.body)
    if spec.camera(key):
        lacks.append(f"The task adds the camera '{key}', which the model has already. Remove one of them.")
    elif body is None:
        known = choices(camera.body, filter(None, (each.name for each in spec.bodies)))
        lacks.append(f"There is no body '{camera.body}' to carry the task's camera '{key}'. {known}")
        spec.worldbody.add_camera(name=key)  # so that it is not listed twice
    elif np.linalg.norm(right) < 1e-9:
        lacks.append(f"The task's camera '{key}' looks along its 'up', or at itself. Give another 'up' or 'look_at'.")
        body.add_camera(name=key)
    else:
        up = np.cross(right, forward)
        axes = [*right / np.linalg.norm(right), *up / np.linalg.norm(up)]
        body.add_camera(name=key, pos=camera.position, xyaxes=axes, fovy=camera.fovy)


def _log_warning(text: str) -> None:
    if not re.match(_ON_SAVING, text):
        log.warning("MuJoCo: %s", text)
