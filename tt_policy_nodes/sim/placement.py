"""How an episode starts: a keyframe, and joints and bodies drawn within the task's bounds."""

from __future__ import annotations

import itertools
from collections import Counter

import mujoco
import numpy as np

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.sim.goals import Goal
from tt_policy_nodes.sim.parts import Parts, plain_joints
from tt_policy_nodes.sim.servos import coupled, mimics, position_servos
from tt_policy_nodes.sim.task import Place, Task

_TRIES = 1000
_DEEPEST_OVERLAP = 0.002  # metres. From any deeper a body would be flung out


class Placement:
    def __init__(self, parts: Parts, task: Task) -> None:
        self._model = model = parts.model
        self._spacing = task.spacing
        self._keyframes = [parts.find("keyframe", name, "the task's keyframe") for name in task.keyframe or ()]
        self._joints: dict[int, tuple[float, float]] = {}
        self._bodies: dict[int, Place] = {}
        for name, (low, high) in task.joints.items():
            if (joint := parts.joint(name, "the task's joints")) is not None:
                self._joints[joint], (least, most) = (low, high), model.jnt_range[joint]
                if model.jnt_limited[joint] and not least - 1e-3 <= low <= high <= most + 1e-3:
                    parts.note(f"The task starts '{name}' outside its range of {least:.4g} to {most:.4g}, in SI units.")
        for name, place in task.bodies.items():
            if (body := parts.find("body", name, "the task's bodies")) is not None:
                self._bodies[body] = place
                if model.body_mocapid[body] < 0 and _free_joint(model, body) is None:
                    parts.note(f"The task places the body '{name}', which is fixed. Give it a <freejoint/>.")
        ties = mimics(model)
        self._leaders = sorted({leader for _, leader, _ in ties} - {follower for follower, _, _ in ties})
        moved = [*self._bodies, *(model.jnt_bodyid[joint] for joint in self._joints)]
        self._moved_trees = {model.body_rootid[body] for body in moved}

    def reset(self, data: mujoco.MjData, random: np.random.Generator, goal: Goal) -> None:
        """Draws until the start is sound, and leaves every servo holding it."""
        refusals: Counter[str] = Counter()
        for _ in range(_TRIES):
            kept_lengths = self._draw(data, random)
            if not (refusal := self._refusal(data, goal)):
                self._hold(data, kept_lengths)
                return
            refusals[refusal] += 1
        raise ConfigError(f"No start was found in {_TRIES} tries. Most often {refusals.most_common(1)[0][0]}.")

    def _draw(self, data: mujoco.MjData, random: np.random.Generator) -> np.ndarray | None:
        """Gives the actuators' lengths in the keyframe, if it has controls."""
        model, lengths = self._model, None
        if model.nkey:
            keyframe = self._keyframes[random.integers(len(self._keyframes))] if self._keyframes else 0
            mujoco.mj_resetDataKeyframe(model, data, keyframe)
        else:
            mujoco.mj_resetData(model, data)
        if data.ctrl.any():
            mujoco.mj_fwdPosition(model, data)
            lengths = data.actuator_length.copy()
        for joint in (joint for joint in plain_joints(model) if model.jnt_limited[joint]):  # zero may be out of range
            data.joint(joint).qpos = np.clip(data.joint(joint).qpos, *model.jnt_range[joint])
        starts = [(joint, data.joint(joint).qpos[0]) for joint in self._leaders]
        for joint, start in starts + [(joint, random.uniform(*bounds)) for joint, bounds in self._joints.items()]:
            for each, line in coupled(model, joint).items():
                data.joint(each).qpos = line(start)
        for body, place in self._bodies.items():
            self._place(data, body, place, random)
        data.time = 0
        mujoco.mj_forward(model, data)
        return lengths

    def _place(self, data: mujoco.MjData, body: int, place: Place, random: np.random.Generator) -> None:
        if (joint := _free_joint(self._model, body)) is None:
            position, quaternion = (it[self._model.body_mocapid[body]] for it in (data.mocap_pos, data.mocap_quat))
        else:
            position, quaternion = np.split(data.joint(joint).qpos, [3])
        for axis, bounds in enumerate((place.x, place.y, place.z)):
            if bounds:
                position[axis] = random.uniform(*bounds)
        if place.yaw:
            half = random.uniform(*place.yaw) / 2
            mujoco.mju_mulQuat(quaternion, np.array([np.cos(half), 0, 0, np.sin(half)]), quaternion.copy())

    def _refusal(self, data: mujoco.MjData, goal: Goal) -> str | None:
        model = self._model
        for pair in itertools.combinations(self._bodies, 2):
            if np.linalg.norm(data.xpos[pair[0]] - data.xpos[pair[1]]) < self._spacing:
                return f"{self._names(*pair)} were nearer than the task's 'spacing'"
        for geoms in data.contact.geom[data.contact.dist < -_DEEPEST_OVERLAP]:
            roots = model.body_rootid[model.geom_bodyid[geoms]]
            if geoms.min() >= 0 and roots[0] != roots[1] and self._moved_trees & set(roots):
                return f"{self._names(*model.geom_bodyid[geoms])} overlapped. Change the task's bounds"
        if goal.starts_too_near(data):
            return f"the two of the goal '{goal.instruction}' were already nearer than its 'within' or 'min_travel'"
        return None

    def _hold(self, data: mujoco.MjData, kept_lengths: np.ndarray | None) -> None:
        """A keyframe's own control stays where its joint does, since it may be gripping."""
        model = self._model
        for index, control_for in position_servos(model).items():
            output, control = model.actuator_outadr[index], model.actuator_ctrladr[index]
            if kept_lengths is None or not np.isclose(kept_lengths[output], data.actuator_length[output], atol=1e-3):
                data.ctrl[control] = control_for(data.actuator_length[output])
            if model.actuator_actadr[index] >= 0:
                data.act[model.actuator_actadr[index]] = data.ctrl[control]
        mujoco.mj_forward(model, data)

    def _names(self, *bodies: int) -> str:
        return " and ".join(f"'{self._model.body(body).name or body}'" for body in bodies)


def _free_joint(model: mujoco.MjModel, body: int) -> int | None:
    joint = int(model.body_jntadr[body])
    return joint if joint >= 0 and model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_FREE) else None
