"""What counts as success: two frames near each other, or the user's own function."""

from __future__ import annotations

import inspect
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.sim import task
from tt_policy_nodes.sim.parts import Parts

UserJudge = Callable[..., Any]  # takes the model and the data, and `instruction` if it has such a parameter


class Goal:
    def __init__(self, parts: Parts, given: task.Goal, user: str, instruction: str, judge: UserJudge | None) -> None:
        """`judge` takes the place of the distance."""
        self.instruction = instruction
        self._given, self._model, self._judge = given, parts.model, judge
        self._frames = [parts.frame(name, f"the task's {user}.near") for name in given.near or ()]
        is_asked_for = judge and "instruction" in inspect.signature(judge).parameters
        self._keywords = {"instruction": self.instruction} if is_asked_for else {}

    @property
    def is_judged(self) -> bool:
        return bool(self._judge or self._frames)

    def distance(self, data: mujoco.MjData) -> float | None:
        if not self._frames:
            return None
        return float(np.linalg.norm(self._frames[0].position(data) - self._frames[1].position(data)))

    def starts_too_near(self, data: mujoco.MjData) -> bool:
        distance = self.distance(data)
        return distance is not None and distance <= max(self._given.within, self._given.min_travel)

    def is_met(self, data: mujoco.MjData) -> bool:
        if not self._judge:
            return (distance := self.distance(data)) is not None and distance <= self._given.within
        try:
            answer = self._judge(self._model, data, **self._keywords)
        except Exception as error:  # the user's code may raise anything
            raise ConfigError(f"The judge failed. {_described(error)}") from error
        if np.size(answer) != 1 or np.asarray(answer).dtype != bool:  # a distance or None must not pass for a verdict
            raise ConfigError(f"The judge must return True or False, and returned {answer!r:.80}.")
        return bool(np.all(answer))


def load_judge(text: str) -> UserJudge:
    """From `FILE.py:FUNCTION`."""
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ConfigError(f"The judge must be given as FILE.py:FUNCTION, not '{text}'.")
    if not (path := Path(file).expanduser()).is_file():
        raise ConfigError(f"The judge's file {path} does not exist.")
    try:
        names = runpy.run_path(str(path))
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(f"The judge's file {path} failed. {_described(error)}") from error
    if not callable(names.get(name)):
        functions = (each for each, value in names.items() if inspect.isfunction(value))
        raise ConfigError(f"{path} has no function '{name}'. {choices(name, functions)}")
    return names[name]


def _described(error: Exception) -> str:
    """With the first line of the user's that led to it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [f" ({it.filename}, line {it.lineno})" for it in frames if "runpy" not in it.filename]
    return f"{type(error).__name__}: {error}{''.join(own[:1])}"
