"""Finds a Diffusion Planner model's files and reads them into a state dict of NumPy arrays."""

from __future__ import annotations

import logging
import os
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import model_folder
from tt_policy_nodes.planner.config import PlannerConfig, read_config

log = logging.getLogger(__name__)

MIXER_CHANNELS = 128  # upstream's code fixes these three widths
MIXER_TOKENS = 64
PROJECTION_WIDTH = 512

_ARGUMENT_FILES = ("diffusion_planner.param.json", "args.json")
_SPLIT_GRAPHS = tuple(f"diffusion_planner_{part}.onnx" for part in ("encoder", "decoder", "turn_indicator"))
_WEIGHT_FILES = (_SPLIT_GRAPHS, ("diffusion_planner.onnx",), ("best_model.pth",), ("latest.pth",))  # best first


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
    log.info("Reading the planner from %s", files)

    shapes = tensor_shapes(config)
    if len(paths) == 1 and paths[0].suffix.lower() in (".pth", ".pt"):
        tensors = _read_pth(paths[0])
    else:
        from tt_policy_nodes.planner.onnx_weights import read_graphs  # onnx is slow to import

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
    versions = sorted(path.parent.name for path in folder.glob(f"*/{_ARGUMENT_FILES[0]}"))
    advice = f" Name one of its subfolders: {', '.join(versions)}." if versions else ""
    raise CheckpointError(f"{folder} holds neither {' nor '.join(_ARGUMENT_FILES)}.{advice}")


def find_weights(folder: Path) -> tuple[Path, ...]:
    for names in _WEIGHT_FILES:
        if all((folder / name).exists() for name in names):
            return tuple(folder / name for name in names)
    if len(others := tuple(folder.glob("*.pth"))) == 1:
        return others
    missing = [name for name in _SPLIT_GRAPHS if not (folder / name).exists()]
    raise CheckpointError(
        f"{folder} lacks {', '.join(missing)}, and holds no diffusion_planner.onnx, best_model.pth or latest.pth."
    )


def tensor_shapes(config: PlannerConfig) -> dict[str, tuple[int, ...]]:
    """The names and shapes of upstream's state dict."""
    shapes = _Shapes(config.hidden_dim)
    shapes.add_encoder(config)
    shapes.add_decoder(config)
    return dict(shapes)


class _Shapes(dict[str, tuple[int, ...]]):
    def __init__(self, width: int) -> None:
        self.width = width

    def linear(self, name: str, inputs: int, outputs: int) -> None:
        self.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    def norm(self, name: str, width: int) -> None:
        self.update({f"{name}.weight": (width,), f"{name}.bias": (width,)})

    def mlp(self, name: str, inputs: int, hidden: int, outputs: int) -> None:
        self.linear(f"{name}.fc1", inputs, hidden)
        self.linear(f"{name}.fc2", hidden, outputs)

    def attention(self, name: str) -> None:
        self.update({f"{name}.in_proj_weight": (3 * self.width, self.width), f"{name}.in_proj_bias": (3 * self.width,)})
        self.linear(f"{name}.out_proj", self.width, self.width)

    def entity(self, name: str, columns: int, rows: int = 0, depth: int = 0) -> None:
        """The encoder of one kind of entity. Without rows it has no mixer."""
        channels, tokens, name = MIXER_CHANNELS, MIXER_TOKENS, f"encoder.{name}_encoder"
        self.mlp(f"{name}.channel_pre_project", columns, channels, channels)
        if rows:
            self.mlp(f"{name}.token_pre_project", rows, tokens, tokens)
        for index in range(depth):
            self.norm(f"{name}.blocks.{index}.norm1", channels)
            self.mlp(f"{name}.blocks.{index}.channels_mlp", channels, channels, channels)
            self.norm(f"{name}.blocks.{index}.norm2", channels)
            self.mlp(f"{name}.blocks.{index}.tokens_mlp", tokens, tokens, tokens)
        self.norm(f"{name}.norm", channels)
        self.mlp(f"{name}.emb_project", channels, self.width, self.width)

    def add_encoder(self, config: PlannerConfig) -> None:
        width, depth = self.width, config.encoder_mixer_depth
        self["encoder.route_position_embedding"] = (1, config.route_num, width)
        self.entity("ego", 4, config.time_len, depth)
        self.linear("encoder.neighbor_encoder.type_emb", 3, MIXER_CHANNELS)
        self.entity("neighbor", 9, config.time_len, depth)
        self.mlp("encoder.static_encoder.projection", 10, width, width)
        for name, points in (("lane", config.lane_len), ("route", config.route_len)):
            self.linear(f"encoder.{name}_encoder.speed_limit_emb", 1, MIXER_CHANNELS)
            self[f"encoder.{name}_encoder.unknown_speed_emb.weight"] = (1, MIXER_CHANNELS)
            self.linear(f"encoder.{name}_encoder.attribute_emb", 25, MIXER_CHANNELS)
            self.entity(name, 8, points, depth)
        self.entity("polygon", 5, config.polygon_len, depth)
        self.entity("line_string", 6, config.line_string_len, depth)
        self.entity("goal_pose", 4)
        self.entity("ego_shape", 3)
        self.entity("turn_indicator", config.time_len - 1)
        for index in range(config.encoder_fusion_depth):
            block = f"encoder.fusion.blocks.{index}"
            self.norm(f"{block}.norm1", width)
            self.attention(f"{block}.attn")
            self.norm(f"{block}.norm2", width)
            self.mlp(f"{block}.mlp", width, 4 * width, width)
        self.norm("encoder.fusion.norm", width)
        self.linear("encoder.pos_emb", 14, width)

    def add_decoder(self, config: PlannerConfig) -> None:
        width, steps = self.width, config.future_len + 1
        self["decoder.dit.agent_embedding.weight"] = (2, width)
        self.mlp("decoder.dit.preproj", 4 * steps, PROJECTION_WIDTH, width)
        self.mlp("decoder.dit.t_embedder", steps, PROJECTION_WIDTH, width)
        for index in range(config.decoder_depth):
            block = f"decoder.dit.blocks.{index}"
            for number in (1, 2, 3, 4):
                self.norm(f"{block}.norm{number}", width)
            self.attention(f"{block}.attn")
            self.attention(f"{block}.cross_attn")
            self.mlp(f"{block}.mlp1", width, 4 * width, width)
            self.mlp(f"{block}.mlp2", width, 4 * width, width)
            self.linear(f"{block}.adaLN_modulation.1", width, 6 * width)
        final = "decoder.dit.final_layer"
        self.norm(f"{final}.norm_final", width)
        self.norm(f"{final}.proj.0", width)
        self.linear(f"{final}.proj.1", width, 4 * width)
        self.norm(f"{final}.proj.3", 4 * width)
        self.linear(f"{final}.proj.4", 4 * width, 4 * steps)
        self.linear(f"{final}.adaLN_modulation.1", width, 2 * width)
        self.linear("decoder.turn_indicator_predictor", 2 * (config.future_len // 10) + width, 5)


class _Unread:
    """Stands in for the NumPy scalars, such as the loss, that upstream's trainer saves beside the weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _read_pth(path: Path) -> dict[str, np.ndarray]:
    import torch

    scalars = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
    try:
        with torch.serialization.safe_globals([(_Unread, name) for name in scalars]):
            content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail anywhere in torch's reader
        code = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if code:
            raise CheckpointError(
                f"{path} holds a pickled {code[1]}, which is not loaded because it could run code. "
                "Save the model's state dict alone."
            ) from None
        raise CheckpointError(f"{path} is damaged or is not a PyTorch checkpoint. Copy it again.") from error

    if isinstance(content, Mapping):
        content = content.get("model", content.get("ema_state_dict", content))  # upstream's exporter takes `model`
    if not isinstance(content, Mapping):
        raise CheckpointError(f"{path} holds no state dict.")
    return {
        str(name).removeprefix("module."): tensor.detach().float().contiguous().numpy()
        for name, tensor in content.items()
        if isinstance(tensor, torch.Tensor)
    }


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
