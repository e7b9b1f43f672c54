"""The model's cameras, which can draw any moment whose state was kept."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import mujoco
import numpy as np

from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.demo.world import PICTURE_SIZE
from tt_policy_nodes.messages.codec import Message, header, make
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE, from_rgb
from tt_policy_nodes.sim.opengl import open_context
from tt_policy_nodes.sim.parts import Parts
from tt_policy_nodes.sim.task import Task

FILM = "film"  # the name of the camera that films, if there is one
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_SPARE_GEOMS = 10_000  # for sites, tendons and the like
_ADD_ONE = "Add a <camera> to the model, or one under 'cameras' in the task file."


@dataclass(frozen=True)
class Camera:
    key: str
    index: int | None  # None looks at the whole scene
    size: tuple[int, int]
    is_compressed: bool = False

    @property
    def type(self) -> str:
        return COMPRESSED_IMAGE if self.is_compressed else IMAGE

    def message(self, pixels: np.ndarray, stamp: int) -> Message:
        if not self.is_compressed:
            return from_rgb(pixels, stamp, self.key)
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))  # at 95, as image_transport does
        return make(self.type, header=header(stamp, self.key), format="rgb8; jpeg compressed bgr8", data=jpeg)


def mirrored_cameras(parts: Parts, robot: Robot, task: Task, resolve: Callable[[str], str]) -> dict[str, Camera]:
    """By their full topics. Keys that share a topic get the first one's pictures."""
    cameras: dict[str, Camera] = {}
    for key, camera in robot.cameras.items():
        if (topic := resolve(camera.topic)) not in cameras:
            cameras[topic] = Camera(key, _find(parts, task, key), camera.size, camera.is_compressed)
    for key in (key for key in task.cameras if key not in (*robot.cameras, FILM)):
        parts.note(f"The task's camera '{key}' is none of the robot file's: {', '.join(robot.cameras)}.")
    return cameras


def film_camera(parts: Parts, task: Task) -> Camera:
    is_named = FILM in task.cameras or FILM in parts.names("camera")
    return Camera(FILM, _find(parts, task, FILM) if is_named else None, PICTURE_SIZE)


def _find(parts: Parts, task: Task, key: str) -> int | None:
    name = task.cameras[key].name if key in task.cameras else None
    return parts.find("camera", name or key, f"cameras.{key}", _ADD_ONE)


def snapshot(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    state = np.empty(mujoco.mj_stateSize(model, _STATE))
    mujoco.mj_getState(model, data, state, _STATE)
    return state


class Renderer:
    """One context for cameras of every size. MuJoCo's own class has one each, with a copy of all meshes."""

    def __init__(self, model: mujoco.MjModel, cameras: Iterable[Camera], plain: bool) -> None:
        """`plain` leaves out shadows, reflections and antialiasing."""
        width, height = np.max([camera.size for camera in cameras], axis=0).tolist()
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        self._model, self._data, self._options = model, mujoco.MjData(model), mujoco.MjvOption()
        self._scene = mujoco.MjvScene(model, model.ngeom + _SPARE_GEOMS)
        if plain:
            model.vis.quality.offsamples = 0
            for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
                self._scene.flags[effect] = False
        self._opengl = open_context(width, height)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self.frames, self.seconds = 0, 0.0  # drawn so far, and the wall time for them
        # A context's first frame differs from its later ones, which repeat exactly.
        self.draw(Camera("", None, (16, 16)), snapshot(model, self._data))

    def draw(self, camera: Camera, state: np.ndarray) -> np.ndarray:
        """RGB."""
        model, data, eye, began = self._model, self._data, mujoco.MjvCamera(), time.perf_counter()
        mujoco.mj_setState(model, data, state, _STATE)
        mujoco.mj_fwdPosition(model, data)
        if camera.index is None:
            mujoco.mjv_defaultFreeCamera(model, eye)
        else:
            eye.type, eye.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera.index
        mujoco.mjv_updateScene(model, data, self._options, None, eye, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        viewport, pixels = mujoco.MjrRect(0, 0, *camera.size), np.empty((*camera.size[::-1], 3), np.uint8)
        self._opengl.make_current()
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        self.frames, self.seconds = self.frames + 1, self.seconds + time.perf_counter() - began
        return pixels[::-1].copy()

    def close(self) -> None:
        self._opengl.make_current()
        self._context.free()
        self._opengl.free()
