"""Finding a model's parts by name. What is missing is noted, so that the user gets one list of it all."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

import mujoco
import numpy as np

from tt_policy_nodes.errors import ConfigError

_KINDS = {  # MuJoCo's type, and the model's count of it
    "body": (mujoco.mjtObj.mjOBJ_BODY, "nbody"),
    "camera": (mujoco.mjtObj.mjOBJ_CAMERA, "ncam"),
    "joint": (mujoco.mjtObj.mjOBJ_JOINT, "njnt"),
    "keyframe": (mujoco.mjtObj.mjOBJ_KEY, "nkey"),
    "sensor": (mujoco.mjtObj.mjOBJ_SENSOR, "nsensor"),
    "site": (mujoco.mjtObj.mjOBJ_SITE, "nsite"),
}
_MOST_LISTED = 60


@dataclass(frozen=True)
class Frame:
    """A site or a body. The default is the world."""

    is_site: bool = False
    index: int = 0

    def position(self, data: mujoco.MjData) -> np.ndarray:
        return (data.site_xpos if self.is_site else data.xpos)[self.index]

    def rotation(self, data: mujoco.MjData) -> np.ndarray:
        return (data.site_xmat if self.is_site else data.xmat)[self.index].reshape(3, 3)


def plain_joints(model: mujoco.MjModel) -> list[int]:
    """Hinges and slides, which are all that ROS knows."""
    kinds = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
    return np.flatnonzero(np.isin(model.jnt_type, kinds)).tolist()


def listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED) or "none"


class Parts:
    """`user` is the key that asks for a part. A part that is missing is None."""

    def __init__(self, model: mujoco.MjModel, lacks: list[str]) -> None:
        """`lacks` has what showed while the model was read."""
        self.model, self._lacks = model, lacks
        self._missing: dict[tuple[str, str], list[str]] = {}  # who needs each kind and name
        self._remedies: dict[str, str] = {}

    def names(self, kind: str) -> list[str]:
        object_type, count = _KINDS[kind]
        names = (mujoco.mj_id2name(self.model, object_type, index) for index in range(getattr(self.model, count)))
        return list(filter(None, names))

    def find(self, kind: str, name: str, user: str, remedy: str = "") -> int | None:
        if (index := self._index(kind, name)) < 0:
            self._missing.setdefault((kind, name), []).append(user)
            self._remedies[kind] = remedy or self._remedies.get(kind, "")
        return None if index < 0 else index

    def joint(self, name: str, user: str) -> int | None:
        if (index := self.find("joint", name, user)) is not None and index not in plain_joints(self.model):
            self.note(f"{user} needs a hinge or a slide, and '{name}' is a ball or a free joint.")
            return None
        return index

    def frame(self, name: str, user: str) -> Frame:
        """A site goes before a body of the same name. The world stands in for one that is missing."""
        if (site := self._index("site", name)) >= 0:
            return Frame(True, site)
        if (body := self._index("body", name)) < 0:
            self._missing.setdefault(("site or body", name), []).append(user)
        return Frame(False, max(body, 0))

    def note(self, problem: str) -> None:
        self._lacks.append(problem)

    def require_all(self, origin: object) -> None:
        kinds = dict.fromkeys(kind for kind, _ in self._missing)
        known = {kind: [name for each in kind.split(" or ") for name in self.names(each)] for kind in kinds}
        lines = []
        for kind, names in known.items():
            for name, users in ((name, users) for (its, name), users in self._missing.items() if its == kind):
                guess = "".join(f" Did you mean '{it}'?" for it in difflib.get_close_matches(name, names, n=1))
                lines.append(f"- There is no {kind} '{name}', for {' and '.join(dict.fromkeys(users))}.{guess}")
            lines.append(f"  Known: {listed(names)}. {self._remedies.get(kind, '')}".rstrip())
        lines += [f"- {problem}" for problem in dict.fromkeys(self._lacks)]
        if lines:
            raise ConfigError("\n".join([f"{origin} does not fit the robot file and the task:", *lines]))

    def _index(self, kind: str, name: str) -> int:
        return mujoco.mj_name2id(self.model, _KINDS[kind][0], name)
