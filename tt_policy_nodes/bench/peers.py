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

from tt_policy_nodes.errors import CheckpointError, ConfigError, gist
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.checkpoint.files import SPLIT_GRAPHS, find_arguments
from tt_policy_nodes.planner.network.solver import schedule
from tt_policy_nodes.policy.interface import Checkpoint

_PROVIDERS = {"TensorrtExecutionProvider": "TensorRT", "CUDAExecutionProvider": "CUDA", "CPUExecutionProvider": "CPU"}
_SOLVER_STEPS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeerProgram:
    name: str
    call: Callable[..., Any]  # takes the arguments of our own call
    onnx_version: str | None = None  # if it is ONNX Runtime, whose call gives the ego's points


class OnnxPlanner:
    """Autoware's three ONNX graphs on ONNX Runtime, with the solver between them."""

    def __init__(
        self, folder: Path, threads: int, provider: str = "CPUExecutionProvider", gpu: int | None = None
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow the other down
        paths = [folder / name for name in SPLIT_GRAPHS]
        if missing := [path for path in paths if not path.exists()]:
            raise CheckpointError(f"{missing[0]} is missing. --onnx takes the folder of the three split graphs.")
        self._config = read_config(find_arguments(folder))
        providers = [(provider, {} if gpu is None else {"device_id": gpu})]
        self._sessions = [onnxruntime.InferenceSession(path, options, providers) for path in paths]
        self.version, self.provider = onnxruntime.__version__, self._sessions[0].get_providers()[0]

    def plan(self, scene: Mapping[str, np.ndarray]) -> np.ndarray:
        """The ego's x and y in metres."""
        config = self._config
        values = {name: np.reshape(scene[name], (1, *shape)) for name, shape in config.input_shapes().items()}
        for name, (mean, std) in config.observation_normalizer.items():
            values[name] = np.where(values[name].any(-1, keepdims=True), (values[name] - mean) / std, np.float32(0))

        def run(graph: int, **more: np.ndarray) -> np.ndarray:
            session, known = self._sessions[graph], values | more
            return session.run(None, {entry.name: known[entry.name] for entry in session.get_inputs()})[0]

        def pinned(x: np.ndarray) -> np.ndarray:
            x[0, 0, 0], x[0, 1:, 0] = values["ego_current_state"][0, :4], values["neighbor_agents_past"][0, :, -1, :4]
            return x

        def estimate(x: np.ndarray, time: float) -> np.ndarray:
            return run(1, sampled_trajectories=x, diffusion_time=np.full((*x.shape[:3], 1), time, np.float32))

        values["encoding"] = run(0)
        times, updates = schedule(_SOLVER_STEPS)
        x = previous = pinned(values["sampled_trajectories"].copy())
        for time, (keep, new, old) in zip(times, updates.tolist(), strict=False):
            latest = estimate(x, time)
            x, previous = pinned(keep * x + new * latest + old * previous), latest
        final = pinned(estimate(x, times[-1]))
        run(2, final_x0=final)
        return (final[0, 0, 1:] * config.state_std[0] + config.state_mean[0])[:, :2]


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
