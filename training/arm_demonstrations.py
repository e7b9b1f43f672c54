"""Scripted reaching, recorded as a dataset would be: measured joints, and the commands that follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.demo import arm_body as body
from tt_policy_nodes.demo.arm_body import FPS, SERVO_RATE, Servos, Task

ROWS = 16
UNITS = np.array([*[180 / np.pi] * 5, body.GRIPPER_SCALE])
_SPEEDS = 0.6, 1.1  # rad/s. Each demonstration has its own, as a person's would, and no observation shows it
_GAIN, _REACTION = 3.0, 0.1  # per second, and seconds
_OPEN = 0.7
_SETTLING = 1.0  # seconds that are recorded beyond the travel
_CORRECTIONS = 0.3  # the share that begins close above any block, as after a miss or a new instruction


@dataclass(frozen=True)
class Samples:
    """One instant from each of many demonstrations, in radians."""

    tasks: list[Task]
    goals: np.ndarray  # [samples, joints]
    measured: np.ndarray  # [samples, joints]
    commands: np.ndarray  # [samples, ROWS, joints]


def demonstrate(count: int, random: np.random.Generator) -> Samples:
    tasks = [Task.draw(random) for _ in range(count)]
    goals = np.array([body.pointing_down(task.goal, _OPEN) for task in tasks])
    command = np.array([_start(task, random) for task in tasks])
    speeds = random.uniform(*_SPEEDS, (count, 1))
    seconds = np.linalg.norm(goals - command, axis=1) / speeds[:, 0] + _SETTLING
    chosen = (random.random(count) * seconds * FPS).astype(int)

    servos, velocity, measured, commands = Servos(command), np.zeros_like(command), [], []
    for _ in range(chosen.max() + ROWS):
        measured.append(servos.positions)
        commands.append(command)
        for _ in range(SERVO_RATE // FPS):
            pull = _GAIN * (goals - command)
            wanted = pull / np.hypot(1, np.linalg.norm(pull, axis=1, keepdims=True) / speeds)
            velocity = velocity + (wanted - velocity) / (_REACTION * SERVO_RATE)
            command = command + velocity / SERVO_RATE
            servos.step(command)
    each = np.arange(count)
    rows = np.array(commands)[chosen[:, None] + np.arange(ROWS), each[:, None]]
    return Samples(tasks, goals, np.array(measured)[chosen, each], rows)


def _start(task: Task, random: np.random.Generator) -> np.ndarray:
    if random.random() >= _CORRECTIONS:
        return task.start + random.normal(0, 0.03, len(task.start))
    tip = body.above(random.choice(task.blocks)) + random.uniform([-0.02, -0.02, -0.01], [0.02, 0.02, 0.04])
    return body.pointing_down(tip, random.uniform(0.1, 0.8)) + random.normal(0, 0.03, len(task.start))
