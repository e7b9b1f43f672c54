"""Autoware's three ONNX graphs on ONNX Runtime with the solver between them, as the planner's peer."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.planner.checkpoint.config import read_config
from tt_policy_nodes.planner.checkpoint.files import SPLIT_GRAPHS, find_arguments
from tt_policy_nodes.planner.network.solver import schedule

_STEPS = 10


class OnnxPlanner:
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
        times, updates = schedule(_STEPS)
        x = previous = pinned(values["sampled_trajectories"].copy())
        for time, (keep, new, old) in zip(times, updates.tolist(), strict=False):
            latest = estimate(x, time)
            x, previous = pinned(keep * x + new * latest + old * previous), latest
        final = pinned(estimate(x, times[-1]))
        run(2, final_x0=final)
        return (final[0, 0, 1:] * config.state_std[0] + config.state_mean[0])[:, :2]
