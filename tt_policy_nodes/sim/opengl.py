"""An OpenGL context without a display."""

from __future__ import annotations

import ctypes
import importlib
import os
from typing import Any

from tt_policy_nodes.errors import ConfigError, gist

_LIBRARIES = {"egl": "libEGL.so.1", "osmesa": "libOSMesa.so.8"}  # by MuJoCo's name, the preferred one first
_REMEDY = (
    "On Debian and Ubuntu, install libegl1, libegl-mesa0 and libgl1-mesa-dri, "
    "or install libosmesa6 and set MUJOCO_GL=osmesa. Neither needs a GPU."
)


def choose_backend() -> str:
    """Call it before MuJoCo is imported, which fails obscurely if MUJOCO_GL names a library that is missing."""
    asked = os.environ.get("MUJOCO_GL", "").strip().lower()
    wanted = [asked] if asked in _LIBRARIES else list(_LIBRARIES)
    if not (found := next((name for name in wanted if _can_load(_LIBRARIES[name])), None)):
        names = " or ".join(_LIBRARIES[name] for name in wanted)
        raise ConfigError(f"MuJoCo needs {names} to draw the cameras, and this machine lacks it. {_REMEDY}")
    return found


def open_context(width: int, height: int) -> Any:
    backend = choose_backend()
    try:
        context = importlib.import_module(f"mujoco.{backend}").GLContext(width, height)
        context.make_current()
    except Exception as error:  # PyOpenGL raises its own errors, ImportError and AttributeError
        raise ConfigError(f"MuJoCo cannot draw through {_LIBRARIES[backend]}: {gist(error)} {_REMEDY}") from error
    return context


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
