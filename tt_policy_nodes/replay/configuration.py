"""The nodes of a replay as their parameters describe them, before any model is loaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.files import model_folder
from tt_policy_nodes.nodes.assembly import parameter_names
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner.model import choose_model
from tt_policy_nodes.planner.maps.osm import projector_file
from tt_policy_nodes.policy.registry import open_checkpoint
from tt_policy_nodes.replay.arguments import NodeSetup


def hosts_in(world: Lockstep, setups: Sequence[NodeSetup]) -> list[LockstepHost]:
    foreign = parameter_names(setup.node for setup in setups) | {"autostart", "open_loop"}
    hosts = []
    for setup in setups:
        values = {**setup.values, "autostart": True, "open_loop": True}
        if values.get("seed", -1) == -1:
            values["seed"] = 0
        parameters = Parameters(setup.node.PARAMETERS, values, foreign)
        hosts.append(LockstepHost(world, setup.name, parameters, setup.namespace, setup.remappings))
    return hosts


def described(parameters: Parameters) -> dict[str, Any]:
    """What a reader of a verdict needs to know of a node."""
    if "checkpoint" in parameters:
        facts = {name: parameters[name] for name in ("checkpoint", "robot", "join")}
    else:
        facts = {"checkpoint": str(choose_model(parameters).files), "map": parameters["map_path"] or "the bag's"}
    return facts | {"seed": parameters["seed"]}


def files_read(parameters: Parameters) -> Iterator[Path]:
    """The files and folders on which a node's output depends. A hub name gives the folder of its present revision."""
    if "checkpoint" in parameters:
        yield from map(Path, filter(None, [parameters["robot"], load_robot(parameters["robot"]).joint_limits]))
        yield from open_checkpoint(parameters["checkpoint"]).paths()
        if parameters["tokenizer"]:
            yield model_folder(parameters["tokenizer"], ["tokenizer.json", "vocab.json", "merges.txt"])
    else:
        files = choose_model(parameters).files
        yield from (files.args, *files.weights)
        if parameters["map_path"]:
            yield (path := Path(parameters["map_path"]).expanduser())
            yield projector_file(path)
