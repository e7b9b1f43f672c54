"""Other programs that run the same models, where they are installed."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tt_policy_nodes.bench.onnx_planner import OnnxPlanner
from tt_policy_nodes.errors import ConfigError, gist
from tt_policy_nodes.groot.checkpoint.config import checkpoint_folder
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.planner.checkpoint.files import SPLIT_GRAPHS

_PROVIDERS = {"TensorrtExecutionProvider": "TensorRT", "CUDAExecutionProvider": "CUDA", "CPUExecutionProvider": "CPU"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Peer:
    name: str
    call: Callable[..., Any]  # takes the arguments of our own call
    onnx_version: str | None = None  # if it is ONNX Runtime, whose call gives the ego's points


def has_onnx_peer(folder: Path) -> bool:
    return find_spec("onnxruntime") is not None and all((folder / name).exists() for name in SPLIT_GRAPHS)


def onnx_peers(folder: Path, gpu: int | None) -> Iterator[Peer]:
    """ONNX Runtime on each of its providers that starts. Without `gpu`, on the CPU alone."""
    if find_spec("onnxruntime") is None:
        raise ConfigError("--onnx needs the onnxruntime package. Install it with pip.")
    import onnxruntime

    for provider, name in _PROVIDERS.items():
        if provider in onnxruntime.get_available_providers() and (name == "CPU" or gpu is not None):
            planner = OnnxPlanner(folder, torch.get_num_threads(), provider, None if name == "CPU" else gpu)
            if planner.provider == provider:  # one that cannot start gives way to the CPU's
                yield Peer(f"ONNX Runtime {planner.version} on {name}", planner.plan, planner.version)


def nvidia_peers(checkpoint: str, tag: str, data_config: str | None, gpu: int | None) -> Iterator[Peer]:
    """NVIDIA's own policy as it comes: eager, in bfloat16. Each of its releases loads one release of the model."""
    if find_spec("gr00t") is None:
        return
    folder, device = checkpoint_folder(checkpoint, weights=True), "cpu" if gpu is None else f"cuda:{gpu}"
    try:
        with redirect_stdout(sys.stderr):  # it prints a page, which does not belong in our report
            if Description(folder).config.version == "N1.5":
                call = _nvidia_n15(folder, tag, data_config, device)
            else:
                call = _nvidia_n16(folder, tag, device)
    except Exception as error:  # such as a missing flash-attn; our own figures are still of use
        log.warning("NVIDIA's gr00t package is installed, but did not load %s: %s", checkpoint, gist(error))
        return
    yield Peer(f"NVIDIA's Gr00tPolicy on {device}", call)


def _nvidia_n16(folder: Path, tag: str, device: str) -> Callable[..., Any]:
    """N1.7 has the same interface."""
    from gr00t.data.embodiment_tags import EmbodimentTag
    from gr00t.policy.gr00t_policy import Gr00tPolicy

    policy = Gr00tPolicy(embodiment_tag=EmbodimentTag(tag), model_path=str(folder), device=device)

    def act(video: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], instruction: str) -> Any:
        observation = {
            "video": {name: clip[None] for name, clip in video.items()},
            "state": {name: rows[None].astype(np.float32) for name, rows in state.items()},
            "language": {policy.language_key: [[instruction]]},
        }
        return policy.get_action(observation)

    return act


def _nvidia_n15(folder: Path, tag: str, data_config: str | None, device: str) -> Callable[..., Any]:
    from gr00t.experiment.data_config import DATA_CONFIG_MAP
    from gr00t.model.policy import Gr00tPolicy

    if data_config not in DATA_CONFIG_MAP:
        raise ConfigError("It needs --data-config with the name of one of its own.")
    config = DATA_CONFIG_MAP[data_config]
    policy = Gr00tPolicy(str(folder), tag, config.modality_config(), config.transform(), device=device)

    def act(video: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], instruction: str) -> Any:
        observation = {
            **{f"video.{name}": clip for name, clip in video.items()},
            **{f"state.{name}": rows for name, rows in state.items()},
            config.language_keys[0]: [instruction],
        }
        return policy.get_action(observation)

    return act
