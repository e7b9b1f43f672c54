"""Which model the parameters ask for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner.parameters import ARGS_FILE, NAMES_IN_051, SINGLE_GRAPH, SPLIT_GRAPHS, ModelSettings
from tt_policy_nodes.planner.checkpoint.files import ModelFiles, find_arguments, find_folder, find_weights

_UNROLLED_STEPS = 10  # in upstream's single graph


@dataclass(frozen=True)
class ModelChoice:
    """A change of any field needs a new load."""

    files: ModelFiles
    batch_size: int
    steps: int
    later_revision: bool | None


def choose_model(parameters: Parameters) -> ModelChoice:
    settings = ModelSettings(parameters)
    _refuse_two_spellings(parameters)
    # 0.51 had only the single graph. It has all the weights, so it serves multi_step too, and the folder's must not.
    is_split = is_multi_step(parameters) and not parameters[NAMES_IN_051[SINGLE_GRAPH]]
    graphs = SPLIT_GRAPHS if is_split else (SINGLE_GRAPH,)
    steps = settings.steps if is_multi_step(parameters) else _UNROLLED_STEPS
    return ModelChoice(_files(parameters, graphs), settings.batch_size, steps, settings.later_revision or None)


def is_multi_step(parameters: Parameters) -> bool:
    kind = ModelSettings(parameters).type
    return not _is_named(parameters, SINGLE_GRAPH) if kind == "auto" else kind == "multi_step"


def _is_named(parameters: Parameters, file: str) -> bool:
    return bool(_named_path(parameters, file) or parameters[f"{file}_filename"])


def _named_path(parameters: Parameters, file: str) -> str:
    return parameters[f"{file}_path"] or (parameters[NAMES_IN_051[file]] if file in NAMES_IN_051 else "")


def _refuse_two_spellings(parameters: Parameters) -> None:
    files, suffixes = (ARGS_FILE, SINGLE_GRAPH, *SPLIT_GRAPHS), ("path", "filename")
    old = [name for name in NAMES_IN_051.values() if parameters[name]]
    new = [name for file in files for suffix in suffixes if parameters[name := f"{file}_{suffix}"]]
    if old and new:
        raise ConfigError(f"Both {old[0]}, of Autoware 0.51, and {new[0]} name the model. Keep to one spelling.")


def _files(parameters: Parameters, graphs: tuple[str, ...]) -> ModelFiles:
    find = cache(find_folder)  # a hub name is asked for once

    def folder(needed_for: str) -> Path:
        if not (name := ModelSettings(parameters).folder):
            raise ConfigError(
                f"Set model.base_model_directory to the model's folder or hub name, or {needed_for}_path."
            )
        return find(name)

    def path(file: str) -> Path:
        if not _is_named(parameters, file):
            raise ConfigError(f"Set {file}_path or {file}_filename: the other graphs of the model are named.")
        return Path(_named_path(parameters, file) or folder(file) / parameters[f"{file}_filename"])

    args = path(ARGS_FILE) if _is_named(parameters, ARGS_FILE) else find_arguments(folder(ARGS_FILE))
    if any(_is_named(parameters, graph) for graph in graphs):
        return ModelFiles(args, tuple(path(graph) for graph in graphs))
    return ModelFiles(args, find_weights(folder(graphs[0])))
