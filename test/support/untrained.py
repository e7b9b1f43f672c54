"""Small untrained checkpoints in the real formats. They exercise the nodes, and their output means nothing."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from tt_policy_nodes.backends.torch_backend import TorchOps
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.inputs.tokenizer import tokenizer_json
from tt_policy_nodes.groot.network.model import GrootModel
from tt_policy_nodes.planner.checkpoint.config import parse_config
from tt_policy_nodes.planner.checkpoint.state_dict import tensor_shapes

ROWS = 16
_SPECIAL_TOKENS = ("im_start", "im_end", "vision_start", "vision_end", "image")


def write_groot(folder: Path) -> None:
    """N1.7 for `new_embodiment`: cameras `front` and `wrist`, five joints in degrees, a gripper from 0 to 100."""

    def transformer(layers: int, head_size: int) -> dict[str, int]:
        return {"num_layers": layers, "num_attention_heads": 2, "attention_head_dim": head_size}

    def modality(keys: list[str], deltas: range = range(1), **more: object) -> dict[str, object]:
        return {"modality_keys": keys, "delta_indices": list(deltas), **more}

    joints = ["single_arm", "gripper"]
    ranges = {"single_arm": _statistics(np.full(5, -100.0), 100.0), "gripper": _statistics(np.zeros(1), 100.0)}
    reach = np.linspace(2.0, 20.0, ROWS)[:, None].repeat(5, axis=1)
    files = {
        "config.json": {
            "model_type": "Gr00tN1d7",
            "select_layer": 2,
            "action_horizon": ROWS,
            "max_seq_len": 64,
            "max_state_dim": 32,
            "max_action_dim": 32,
            "max_num_embodiments": 1,
            "backbone_embedding_dim": 64,
            "hidden_size": 64,
            "input_embedding_dim": 96,
            "diffusion_model_cfg": {**transformer(4, 48), "interleave_self_attention": True},
            "vl_self_attention_cfg": transformer(1, 32),
        },
        "backbone_config.json": {
            "vision_config": {"depth": 2, "hidden_size": 64, "num_heads": 1, "intermediate_size": 128}
            | {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]},
            "text_config": {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
            | {"intermediate_size": 128, "vocab_size": 256 + len(_SPECIAL_TOKENS)},
            **{f"{name}_token_id": number for number, name in enumerate(_SPECIAL_TOKENS, 256)},
        },
        "processor_config.json": {
            "processor_kwargs": {
                "use_albumentations": True,
                "use_relative_action": True,
                "modality_configs": {
                    "new_embodiment": {
                        "video": modality(["front", "wrist"]),
                        "state": modality(joints),
                        "action": modality(
                            joints, range(ROWS), action_configs=[{"rep": "RELATIVE"}, {"rep": "ABSOLUTE"}]
                        ),
                    }
                },
            }
        },
        "statistics.json": {
            "new_embodiment": {
                "state": ranges,
                "action": ranges,
                "relative_action": {"single_arm": _statistics(-reach, reach)},
            }
        },
        "embodiment_id.json": {"new_embodiment": 0},
    }
    _write_json(folder, files)
    write_byte_tokenizer(folder)
    description, tensors = Description(folder), _InventedTensors()
    GrootModel(TorchOps(), tensors, description.config, description.embodiment(None))
    save_file(tensors.made, folder / "model.safetensors")


def write_planner(folder: Path) -> None:
    """The tensors of v5.0, with one narrow layer where it has several wide ones."""

    def normaliser(columns: int, metres: list[int]) -> dict[str, list[float]]:
        mean = [10.0 * (column == 0 and columns > 1) for column in range(columns)]
        return {"mean": mean, "std": [20.0 if column in metres else 1.0 for column in range(columns)]}

    pose, moving, lane = [0, 1], [0, 1, 4, 5, 6, 7], list(range(8))
    arguments = {
        "major_version": 5,
        "hidden_dim": 64,
        "num_heads": 2,
        "encoder_mixer_depth": 1,
        "encoder_fusion_depth": 1,
        "decoder_depth": 1,
        "state_normalizer": normaliser(4, pose),
        "observation_normalizer": {
            **dict.fromkeys(("ego_agent_past", "goal_pose", "line_strings"), normaliser(4, pose)),
            **dict.fromkeys(("lanes", "route_lanes"), normaliser(33, lane)),
            **dict.fromkeys(("lanes_speed_limit", "route_lanes_speed_limit"), normaliser(1, [0])),
            "ego_current_state": normaliser(10, moving),
            "neighbor_agents_past": normaliser(11, moving),
            "static_objects": normaliser(10, [0, 1, 4, 5]),
            "polygons": normaliser(3, pose),
        },
    }
    _write_json(folder, {"args.json": arguments})
    tensors = {name: _invented(name, shape) for name, shape in tensor_shapes(parse_config(arguments)).items()}
    torch.save({"model": tensors}, folder / "best_model.pth")


def write_byte_tokenizer(folder: Path) -> None:
    """One token for each byte, in the alphabet of byte-level BPE."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    vocabulary = {chr(byte if byte in printable else next(others)): byte for byte in range(256)}
    (folder / "tokenizer.json").write_text(tokenizer_json(vocabulary, []))


class _InventedTensors:
    """Makes up each tensor that a network asks for, so that no list of names has to be kept in step with it."""

    def __init__(self) -> None:
        self.made: dict[str, torch.Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return False  # none of the optional ones

    def read(
        self, name: str, shape: tuple[int, ...], part: int | slice = slice(None), widen: bool = True
    ) -> torch.Tensor:
        return self.made.setdefault(name, _invented(name, shape))[part]


def _invented(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    values = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if len(shape) == 1 or name.endswith(".b"):
        return 0.05 * values + name.endswith("weight")  # a norm's gain, or a bias
    return values / math.sqrt(shape[1] if name.endswith(".W") else math.prod(shape[1:]))


def _statistics(low: np.ndarray, high: np.ndarray | float) -> dict[str, Any]:
    top = np.broadcast_to(high, low.shape)
    values = {"min": low, "q01": low, "max": top, "q99": top, "mean": (low + top) / 2, "std": (top - low) / 4}
    return {name: array.tolist() for name, array in values.items()}


def _write_json(folder: Path, files: Mapping[str, object]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
