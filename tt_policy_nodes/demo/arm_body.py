"""The demo's arm, with six joints that are named as LeRobot's are, and the blocks on its table. Metres and radians."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
AXES = ((0, 0, 1), (0, 1, 0), (0, 1, 0), (0, 1, 0), (0, 0, 1), (0, 1, 0))
LENGTHS = (0.08, 0.18, 0.18, 0.03, 0.03, 0.04)  # of the link after each joint, along its z axis
RADII = (0.028, 0.013, 0.011, 0.01, 0.012, 0.004)
LOW, HIGH = np.array([-1.9, -1.5, -0.2, -1.0, -1.9, 0.0]), np.array([1.9, 1.7, 2.8, 2.4, 1.9, 1.0])
TOP_SPEED = 3.0
GRIPPER_SCALE = 100.0  # datasets count the gripper from 0 to 100
FPS = 30
SERVO_RATE = 4 * FPS
_SERVO_LAG = 0.08  # seconds by which a joint trails a steady command

COLOURS = {"red": (225, 45, 40), "green": (40, 190, 70), "blue": (40, 90, 235)}
BLOCK = 0.036  # its edge
_BLOCK_AREA = (0.16, -0.15), (0.29, 0.15)
_START_AREA = np.array([[0.13, -0.18, 0.1], [0.22, 0.18, 0.18]])
_LEAST_GAP, _LEAST_TRAVEL = 0.07, 0.15
_HOVER = 0.01


class Servos:
    """Two first-order lags in a row. `positions` may hold many arms."""

    def __init__(self, positions: np.ndarray) -> None:
        self.positions = self._driven = positions

    def step(self, command: np.ndarray) -> None:
        share, most = 1 / (1 + SERVO_RATE * _SERVO_LAG / 2), TOP_SPEED / SERVO_RATE
        self._driven = self._driven + np.clip(share * (np.clip(command, LOW, HIGH) - self._driven), -most, most)
        self.positions = self.positions + share * (self._driven - self.positions)


@dataclass(frozen=True)
class Task:
    blocks: np.ndarray  # x and y of each, in the order of COLOURS
    named: int
    start: np.ndarray  # the joints

    @classmethod
    def draw(cls, random: np.random.Generator) -> Task:
        named = int(random.integers(len(COLOURS)))
        while True:
            blocks, start = random.uniform(*_BLOCK_AREA, (len(COLOURS), 2)), random.uniform(*_START_AREA)
            gaps = np.linalg.norm(blocks - np.roll(blocks, 1, axis=0), axis=1)
            if gaps.min() >= _LEAST_GAP and np.linalg.norm(above(blocks[named]) - start) >= _LEAST_TRAVEL:
                return cls(blocks, named, pointing_down(start))

    @property
    def colour(self) -> str:
        return list(COLOURS)[self.named]

    @property
    def goal(self) -> np.ndarray:
        return above(self.blocks[self.named])


def instruction(colour: str) -> str:
    return f"reach the {colour} block"


def above(block: np.ndarray) -> np.ndarray:
    """Where the fingertip is when it has reached a block."""
    return np.append(block, BLOCK + _HOVER)


def link_frames(positions: np.ndarray) -> np.ndarray:
    """The pose of each joint's link in `base_link`, `[joints, 4, 4]`."""
    frames, frame = [], np.eye(4)
    for axis, offset, cos, sin in zip(AXES, (0.0, *LENGTHS), np.cos(positions), np.sin(positions), strict=False):
        if axis[2]:
            frame = frame @ [[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, offset], [0, 0, 0, 1]]
        else:
            frame = frame @ [[cos, 0, sin, 0], [0, 1, 0, 0], [-sin, 0, cos, offset], [0, 0, 0, 1]]
        frames.append(frame)
    return np.array(frames)


def fingertip(positions: np.ndarray) -> np.ndarray:
    """The end of the fixed finger, which lies on the wrist's axis."""
    pan, pitches = positions[0], np.cumsum(positions[1:4])
    lengths = np.array([LENGTHS[1], LENGTHS[2], sum(LENGTHS[3:])])
    reach = lengths @ np.sin(pitches)
    return np.array([reach * np.cos(pan), reach * np.sin(pan), LENGTHS[0] + lengths @ np.cos(pitches)])


def pointing_down(tip: np.ndarray, gripper: float = 0.1) -> np.ndarray:
    """The joints that put the fingertip there from above, with the jaw always facing one way."""
    pan, reach, rise = np.arctan2(tip[1], tip[0]), np.hypot(tip[0], tip[1]), tip[2] + sum(LENGTHS[3:]) - LENGTHS[0]
    elbow = 2 * np.arccos(np.hypot(reach, rise) / (LENGTHS[1] + LENGTHS[2]))  # the two are equally long
    lift = np.arctan2(reach, rise) - elbow / 2
    return np.array([pan, lift, elbow, np.pi - lift - elbow, pan + 0.8, gripper])


def urdf() -> str:
    def link(name: str, radius: float, length: float) -> str:
        return (
            f'<link name="{name}"><visual><origin xyz="0 0 {length / 2}"/>'
            f'<geometry><cylinder radius="{radius}" length="{length}"/></geometry>'
            '<material name="shell"><color rgba="0.92 0.92 0.9 1"/></material></visual></link>'
        )

    parts = ['<robot name="demo_arm"><link name="base_link"/>']
    parent, offset = "base_link", 0.0
    for joint, axis, length, radius, low, high in zip(JOINTS, AXES, LENGTHS, RADII, LOW, HIGH, strict=True):
        parts += [
            link(f"{joint}_link", radius, length),
            f'<joint name="{joint}" type="revolute"><parent link="{parent}"/><child link="{joint}_link"/>'
            f'<origin xyz="0 0 {offset}"/><axis xyz="{" ".join(map(str, axis))}"/>'
            f'<limit lower="{low}" upper="{high}" velocity="{TOP_SPEED}" effort="5"/></joint>',
        ]
        parent, offset = f"{joint}_link", length
    parts += [
        link("finger", RADII[5], LENGTHS[5]),
        '<link name="fingertip"/>',
        '<joint name="finger" type="fixed"><parent link="wrist_roll_link"/><child link="finger"/>'
        f'<origin xyz="0 0 {LENGTHS[4]}"/></joint>',
        '<joint name="fingertip" type="fixed"><parent link="finger"/><child link="fingertip"/>'
        f'<origin xyz="0 0 {LENGTHS[5]}"/></joint>',
    ]
    return "\n".join([*parts, "</robot>"])
