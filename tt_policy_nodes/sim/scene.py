"""A model, checked against a robot file and a task: all that the episodes share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tt_policy_nodes.control.cuts import cut_embodiment
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import write_yaml
from tt_policy_nodes.nodes.names import resolve_name
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.policy.registry import read_embodiment
from tt_policy_nodes.replay.arguments import node_setups
from tt_policy_nodes.sim.cameras import film_camera, mirrored_cameras
from tt_policy_nodes.sim.controllers import mirrored_routes
from tt_policy_nodes.sim.description import shown_frames
from tt_policy_nodes.sim.goals import Goal, UserJudge
from tt_policy_nodes.sim.model import load_model
from tt_policy_nodes.sim.parts import Parts, listed
from tt_policy_nodes.sim.placement import Placement
from tt_policy_nodes.sim.sensors import mirrored_sensors
from tt_policy_nodes.sim.task import Task, load_task, task_path_of

PathLike = str | os.PathLike[str]


class Scene:
    def __init__(
        self,
        checkpoint: PathLike | None,
        robot: PathLike | None,
        model: PathLike,
        task: PathLike | None = None,
        *,
        instruction: str | None = None,
        judge: UserJudge | None = None,
        time_limit: float | None = None,
        params_files: PathLike | Sequence[PathLike] = (),
        ros_args: Sequence[str] = (),
        is_live: bool = False,
    ) -> None:
        """The arguments win over the task file and the parameters. Raises ConfigError with all that the model lacks.

        It reads no weights and draws nothing.
        """
        (self.node,) = node_setups(params_files, ros_args, ["policy"])
        given = {name: _absolute(it) for name, it in (("checkpoint", checkpoint), ("robot", robot)) if it}
        self.values: dict[str, Any] = {**self.node.values, **given}  # the node's parameters
        parameters = Parameters(self.node.node.PARAMETERS, self.values)
        if missing := [f"--{name}" for name in ("checkpoint", "robot") if not parameters[name]]:
            raise ConfigError(f"Give {' and '.join(missing)}, or a parameter file that has the same.")
        self.robot = load_robot(parameters["robot"])
        embodiment = read_embodiment(parameters["checkpoint"], self.robot.embodiment, self.robot.data_config)
        self.embodiment = cut_embodiment(self.robot, embodiment)
        groups = action_groups(self.robot, self.embodiment)

        self.path = Path(model).expanduser()
        beside = task_path_of(self.path)
        self.task_path = Path(task).expanduser() if task else beside if beside.exists() else None
        self.task = load_task(self.task_path) if self.task_path else Task()
        self.time_limit = time_limit or self.task.time_limit
        loaded = load_model(self.path, self.task)
        parts, self.model, self.speeds = loaded.parts, loaded.parts.model, loaded.speeds

        node = self.node
        self.resolve = resolve = partial(
            resolve_name, node=node.name, namespace=node.namespace, remappings=node.remappings
        )
        shown = shown_frames(self.model) if is_live else {}
        self.sensors = mirrored_sensors(parts, self.robot, self.embodiment, groups, resolve, shown)
        self.routes = mirrored_routes(parts, self.robot, groups, resolve)
        self.cameras = mirrored_cameras(parts, self.robot, self.task, resolve)
        self.film_camera = film_camera(parts, self.task)
        self.placement = Placement(parts, self.task)
        self.goals = [
            Goal(parts, goal, f"goals[{number}]", instruction or goal.instruction or parameters["instruction"], judge)
            for number, goal in enumerate(self.task.goals)
        ]
        if not is_live and not all(goal.instruction.strip() for goal in self.goals):
            parts.note(self._no_instruction(parts))
        parts.require_all(self.path)
        self._check_goals(instruction)

    @property
    def is_judged(self) -> bool:
        return self.goals[0].is_judged

    @property
    def has_one_start(self) -> bool:
        """Whether every seed begins alike."""
        task = self.task
        places = [(place.x, place.y, place.z, place.yaw) for place in task.bodies.values()]
        bounds = [*task.joints.values(), *(each for place in places for each in place if each)]
        return len(set(task.keyframe or ())) <= 1 and all(low == high for low, high in bounds)

    def goal(self, seed: int) -> Goal:
        """Successive seeds take the goals in turn."""
        return self.goals[seed % len(self.goals)]

    def write_parameters(self, path: Path, values: dict[str, Any]) -> None:
        write_yaml(path, {f"{self.node.namespace.rstrip('/')}/{self.node.name}": {"ros__parameters": values}})

    def _no_instruction(self, parts: Parts) -> str:
        if self.task_path:
            return f"There is no instruction. Give --instruction, or one for each goal of {self.task_path}."
        return (
            "There is no instruction. Give --instruction, to watch episodes that nothing judges. For a success rate, "
            f"write {task_path_of(self.path)} (see docs/sim.md), with a line such as:\n"
            "    goals: {instruction: put the cube in the bowl, near: [cube, bowl], within: 0.04}\n"
            f"  'near' takes two of: {listed(parts.names('site') + parts.names('body'))}."
        )

    def _check_goals(self, instruction: str | None) -> None:
        if instruction and len(self.goals) > 1:
            raise ConfigError(f"--instruction cannot stand for the {len(self.goals)} goals of {self.task_path}.")
        if len({goal.is_judged for goal in self.goals}) > 1:
            raise ConfigError(f"In {self.task_path}, only some goals have 'near'. Give it to all, or give --judge.")
        if self.is_judged and self.task.dwell > self.time_limit:
            raise ConfigError(
                f"A goal must hold for {self.task.dwell:g} s ('dwell'), and the time limit is {self.time_limit:g} s."
            )


def _absolute(source: PathLike) -> str:
    """A hub name stays as it is."""
    path = Path(source).expanduser()
    return str(path.absolute() if path.exists() else source)
