"""A model's position actuators, found by the joints that they move, and the joints that mimic others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from tt_policy_nodes.sim.parts import Parts

_PLAIN_DYNAMICS = (mujoco.mjtDyn.mjDYN_NONE, mujoco.mjtDyn.mjDYN_FILTER, mujoco.mjtDyn.mjDYN_FILTEREXACT)


@dataclass(frozen=True)
class Line:
    slope: float
    offset: float

    def __call__(self, value: float) -> float:
        return self.slope * value + self.offset

    def after(self, inner: Line) -> Line:
        return Line(self.slope * inner.slope, self(inner.offset))

    def inverse(self) -> Line:
        return Line(1 / self.slope, -self.offset / self.slope)


def mimics(model: mujoco.MjModel) -> list[tuple[int, int, Line]]:
    """A follower, its leader, and the follower's position for the leader's."""
    found = []
    for index in np.flatnonzero((model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)) & (model.eq_active0 != 0)):
        follower, leader = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        offset, slope, *higher = model.eq_data[index, :5]
        if leader >= 0 and slope and not any(higher):
            zeros = model.qpos0[model.jnt_qposadr[[follower, leader]]]
            found.append((follower, leader, Line(slope, zeros[0] + offset - slope * zeros[1])))
    return found


def coupled(model: mujoco.MjModel, joint: int) -> dict[int, Line]:
    """The joints that move as one with `joint`, itself included, each as a function of it."""
    ties = mimics(model)
    ties += [(leader, follower, line.inverse()) for follower, leader, line in ties]
    found = {joint: Line(1.0, 0.0)}
    while new := {to: line.after(found[of]) for to, of, line in ties if of in found and to not in found}:
        found |= new
    return found


def position_servos(model: mujoco.MjModel) -> dict[int, Line]:
    """For each such actuator, the control at which it rests at a length. A gripper's may count from 0 to 255."""
    found = {}
    for index in range(model.nactuator):
        gain, (force, stiffness) = model.actuator_gainprm[index, 0], model.actuator_biasprm[index, :2]
        if (
            model.actuator_gaintype[index] == int(mujoco.mjtGain.mjGAIN_FIXED)
            and model.actuator_biastype[index] == int(mujoco.mjtBias.mjBIAS_AFFINE)
            and model.actuator_dyntype[index] in map(int, _PLAIN_DYNAMICS)
            and not (model.opt.disableactuator >> max(int(model.actuator_group[index]), 0)) & 1
            and gain
            and stiffness < 0
        ):
            found[index] = Line(-stiffness / gain, -force / gain)
    return found


class Servos:
    """Those behind some joints. One joint may have several, as a gripper has one for each finger."""

    def __init__(self, parts: Parts, names: Sequence[str], users: Sequence[str]) -> None:
        model, servos = parts.model, position_servos(parts.model)
        self.names = tuple(names)
        self.joints = [parts.joint(name, user) for name, user in zip(names, users, strict=True)]
        rows = []
        for column, joint in enumerate(self.joints):
            if joint is None:
                continue
            lengths = _lengths(model, coupled(model, joint))
            usable = [index for index in lengths if index in servos]
            rows += [(column, model.actuator_ctrladr[it], servos[it].after(lengths[it])) for it in usable]
            if not usable:
                others = ", ".join(f"'{model.actuator(index).name or index}'" for index in lengths)
                parts.note(
                    f"The joint '{names[column]}' has no position servo, for {users[column]}"
                    f"{others and f': its actuator {others} is of another kind'}. "
                    f'Add <position joint="{names[column]}" kp="..." dampratio="1"/> to <actuator>.'
                )
        self._columns = np.array([column for column, _, _ in rows], int)
        self._controls = np.array([control for _, control, _ in rows], int)
        self._slopes = np.array([line.slope for _, _, line in rows])
        self._offsets = np.array([line.offset for _, _, line in rows])

    def command(self, data: mujoco.MjData, positions: np.ndarray) -> None:
        data.ctrl[self._controls] = self._slopes * positions[self._columns] + self._offsets

    def commanded(self, data: mujoco.MjData) -> np.ndarray:
        positions = np.zeros(len(self.names))
        positions[self._columns] = (data.ctrl[self._controls] - self._offsets) / self._slopes
        return positions


def _lengths(model: mujoco.MjModel, joints: dict[int, Line]) -> dict[int, Line]:
    """The actuators that move only these coupled joints, directly or by a fixed tendon, and the length of each."""
    found = {}
    for index in range(model.nactuator):
        kind, target, shares = model.actuator_trntype[index], int(model.actuator_trnid[index, 0]), {}
        if kind in (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)):
            shares = {target: 1.0}
        elif kind == int(mujoco.mjtTrn.mjTRN_TENDON):
            path = model.tendon_adr[target] + np.arange(model.tendon_num[target])
            if (model.wrap_type[path] == int(mujoco.mjtWrap.mjWRAP_JOINT)).all():
                shares = dict(zip(model.wrap_objid[path].tolist(), model.wrap_prm[path], strict=True))
        if shares and shares.keys() <= joints.keys():
            gear = model.actuator_gear[model.actuator_outadr[index], 0]
            slope = gear * sum(share * joints[joint].slope for joint, share in shares.items())
            if slope:
                found[index] = Line(slope, gear * sum(share * joints[it].offset for it, share in shares.items()))
    return found
