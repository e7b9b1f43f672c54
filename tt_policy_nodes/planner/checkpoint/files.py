"""Finds a Diffusion Planner model's files and reads them into a state dict of NumPy arrays."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import model_folder, refuse_lfs_pointer, subfolders_with
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig, read_config
from tt_policy_nodes.planner.checkpoint.pth_weights import read_pth
from tt_policy_nodes.planner.checkpoint.state_dict import tensor_shapes

log = logging.getLogger(__name__)


_ARGUMENT_FILES = ("diffusion_planner.param.json", "args.json")
SPLIT_GRAPHS = tuple(f"diffusion_planner_{part}.onnx" for part in ("encoder", "decoder", "turn_indicator"))
_WEIGHT_FILES = (SPLIT_GRAPHS, ("diffusion_planner.onnx",), ("best_model.pth",), ("latest.pth",))  # best first


@dataclass(frozen=True)
class ModelFiles:
    """A model by its paths: the JSON file, and one `.pth` file, one ONNX graph or the three split graphs."""

    args: Path
    weights: tuple[Path, ...]

    def __str__(self) -> str:
        return ", ".join(str(path) for path in (self.args, *self.weights))


def read_checkpoint(
    source: str | os.PathLike[str] | ModelFiles, later_revision: bool | None = None
) -> tuple[PlannerConfig, dict[str, np.ndarray]]:
    """The configuration and the float32 tensors of a folder, a hub name (`owner/name@v5.0`) or explicit files.

    An ONNX graph shows whether it is upstream's later revision. A `.pth` file does not, and counts as the released
    network unless `later_revision` is true.
    """
    files = source if isinstance(source, ModelFiles) else find_model(source)
    config = read_config(Path(files.args).expanduser())
    paths = [Path(path).expanduser() for path in files.weights]
    if not paths:
        raise CheckpointError("No weights are named. Give a .pth file, an ONNX graph or the three split graphs.")
    for path in paths:
        if not path.is_file():
            raise CheckpointError(f"{path} is missing.")
        refuse_lfs_pointer(path)
    log.info("Reading the planner from %s", files)

    shapes = tensor_shapes(config)
    if len(paths) == 1 and paths[0].suffix.lower() in (".pth", ".pt"):
        tensors = read_pth(paths[0])
    else:
        from tt_policy_nodes.planner.checkpoint.onnx_weights import read_graphs  # onnx is slow to import

        tensors, found = read_graphs(paths, shapes, config.agent_num)
        if later_revision not in (None, found):
            revision = "upstream's later revision" if found else "the released network"
            raise CheckpointError(f"{paths[0]} is {revision}. Leave later_revision out: it is for .pth files.")
        later_revision = found
    _check_tensors(tensors, shapes, files)
    return replace(config, later_revision=bool(later_revision)), {name: tensors[name] for name in shapes}


def find_model(source: str | os.PathLike[str]) -> ModelFiles:
    """The files in a folder, or in a download from the hub, under the names that Autoware and its trainer give."""
    folder = find_folder(source)
    return ModelFiles(find_arguments(folder), find_weights(folder))


def find_folder(source: str | os.PathLike[str]) -> Path:
    return model_folder(source, ["*.json", "*.onnx", "*.pth"])


def find_arguments(folder: Path) -> Path:
    for name in _ARGUMENT_FILES:
        if (folder / name).exists():
            return folder / name
    advice = subfolders_with(folder, *_ARGUMENT_FILES)
    raise CheckpointError(f"{folder} holds neither {' nor '.join(_ARGUMENT_FILES)}.{advice}")


def find_weights(folder: Path) -> tuple[Path, ...]:
    for names in _WEIGHT_FILES:
        if all((folder / name).exists() for name in names):
            return tuple(folder / name for name in names)
    if len(others := tuple(folder.glob("*.pth"))) == 1:
        return others
    missing = [name for name in SPLIT_GRAPHS if not (folder / name).exists()]
    raise CheckpointError(
        f"{folder} lacks {', '.join(missing)}, and holds no diffusion_planner.onnx, best_model.pth or latest.pth."
        + subfolders_with(folder, "*.pth", "*.onnx")
    )


def _check_tensors(tensors: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]], files: ModelFiles) -> None:
    weights = ", ".join(str(path) for path in files.weights)
    advice = f"Check that {files.args} belongs to these weights."
    for name, shape in shapes.items():
        if name in tensors and tensors[name].shape != shape:
            raise CheckpointError(
                f"{weights}: {name} has shape {list(tensors[name].shape)}, not {list(shape)}. {advice}"
            )
    if missing := [name for name in shapes if name not in tensors]:
        raise CheckpointError(f"{weights}: {len(missing)} tensors are missing, first {missing[0]}. {advice}")
    if extra := [name for name in tensors if name not in shapes]:
        raise CheckpointError(f"{weights}: {len(extra)} tensors are not part of the model, first {extra[0]}. {advice}")
    for name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise CheckpointError(f"{weights}: {name} holds values that are not finite.")
