"""Other programs that run the same models, where they are installed."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from tt_policy_nodes.bench.onnx_planner import OnnxPlanner
from tt_policy_nodes.errors import ConfigError, gist
from tt_policy_nodes.planner.checkpoint.files import SPLIT_GRAPHS
from tt_policy_nodes.policy.interface import Checkpoint

_PROVIDERS = {"TensorrtExecutionProvider": "TensorRT", "CUDAExecutionProvider": "CUDA", "CPUExecutionProvider": "CPU"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeerProgram:
    name: str
    call: Callable[..., Any]  # takes the arguments of our own call
    onnx_version: str | None = None  # if it is ONNX Runtime, whose call gives the ego's points


def has_onnx_peer(folder: Path) -> bool:
    return find_spec("onnxruntime") is not None and all((folder / name).exists() for name in SPLIT_GRAPHS)


def onnx_peers(folder: Path, gpu: int | None) -> Iterator[PeerProgram]:
    """ONNX Runtime on each of its providers that starts. Without `gpu`, on the CPU alone."""
    if find_spec("onnxruntime") is None:
        raise ConfigError("--onnx needs the onnxruntime package. Install it with pip.")
    import onnxruntime

    for provider, name in _PROVIDERS.items():
        if provider in onnxruntime.get_available_providers() and (name == "CPU" or gpu is not None):
            planner = OnnxPlanner(folder, torch.get_num_threads(), provider, None if name == "CPU" else gpu)
            if planner.provider == provider:  # one that cannot start gives way to the CPU's
                yield PeerProgram(f"ONNX Runtime {planner.version} on {name}", planner.plan, planner.version)


def policy_peers(checkpoint: Checkpoint, tag: str, data_config: str | None, gpu: int | None) -> Iterator[PeerProgram]:
    """The publisher's own program, if it is installed."""
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    try:
        with redirect_stdout(sys.stderr):  # what it prints does not belong in our report
            found = checkpoint.peer(tag, data_config, device)
    except Exception as error:  # such as a missing flash-attn; our own figures are still of use
        log.warning("The publisher's package is installed, but did not load %s: %s", checkpoint.folder, gist(error))
        return
    if found:
        yield PeerProgram(f"{found[0]} on {device}", found[1])
