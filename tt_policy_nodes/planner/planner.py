"""`DiffusionPlanner`: a scene's tensors in, trajectories out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig, read_config
from tt_policy_nodes.planner.checkpoint.files import ModelFiles, find_model
from tt_policy_nodes.planner.entities import RoadCache, read_scene
from tt_policy_nodes.planner.settings import LARGEST_BATCH, MOST_STEPS, Guidance, fitted

NAME = "planner"


@dataclass(frozen=True, eq=False)
class Plan:
    """Points are x and y in metres and the heading's cosine and sine, in the ego frame, 0.1 s apart."""

    prediction: np.ndarray  # [321, 80, 4]: the ego, then each neighbour slot; zero for an absent neighbour
    turn_indicator_logit: np.ndarray  # [5]: no command, off, left, right, keep
    denoising_steps: np.ndarray  # [steps + 1, 81, 4]: the ego from the present on, after each solver step
    guided_by: frozenset[str] = frozenset()  # those of "start", "stop" and "centerline" that acted


class DiffusionPlanner:
    """Make one with `load`."""

    def __init__(self, device: Device, network: Any, config: PlannerConfig | None = None) -> None:
        self._device, self._network, self._facts = device, network, device.facts(NAME, network)
        self.config = config or network.config
        self._road: RoadCache = {}

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str] | ModelFiles,
        device: Device,
        buckets: Iterable[Sequence[int] | int] | None = None,
        *,
        batch_size: int = 1,
        steps: int = 10,
        guidance: bool = True,
        later_revision: bool | None = None,
        replaces: DiffusionPlanner | None = None,
    ) -> DiffusionPlanner:
        """Load a folder or hub name with ONNX graphs or a `.pth` file.

        `buckets` are the scene sizes to capture on a card or a GPU; the CPU computes each scene at its own size.
        Without `guidance` the device starts sooner, with no traces for it, and a guided plan is refused.
        `replaces` is the planner that the device holds now, which stays if this one fails to load.
        """
        if not 1 <= batch_size <= LARGEST_BATCH:
            raise ConfigError(f"batch_size must be from 1 to {LARGEST_BATCH}, not {batch_size}.")
        if not 2 <= steps <= MOST_STEPS:
            raise ConfigError(f"The solver takes from 2 to {MOST_STEPS} steps, not {steps}.")
        files = folder if isinstance(folder, ModelFiles) else find_model(folder)
        arguments, *weights = (Path(path).expanduser().absolute() for path in (files.args, *files.weights))
        config = read_config(arguments)
        settings = {
            "source": str(arguments),
            "weights": list(map(str, weights)),
            "later_revision": later_revision,
            "buckets": fitted(buckets, config),
            "batch_size": batch_size,
            "steps": steps,
            "guidance": guidance,
        }
        network = device.attach(NAME, settings, [arguments, *weights], replaces and replaces._network)
        return cls(device, network, replace(config, later_revision=device.facts(NAME, network)["later_revision"]))

    def plan(self, scene: Mapping[str, ArrayLike], guidance: Guidance | None = None) -> Plan:
        """The plan for Autoware's raw input tensors, given with or without a batch axis of 1."""
        return self.plan_batch(scene, guidance)[0]

    def plan_batch(self, scene: Mapping[str, ArrayLike], guidance: Guidance | None = None) -> list[Plan]:
        """One plan for each of the `batch_size` entries of `sampled_trajectories`. They share the other tensors."""
        config, batch = self.config, self._facts["batch_size"]
        terms = vars(guidance) if guidance is not None and guidance.is_on else None
        if terms and not self._facts["guided"]:
            raise ConfigError("This planner was loaded with guidance=False.")
        present = read_scene(scene, config, batch, self._road)
        request = {**vars(present), "route_lanes": present.route_lanes if terms else None, "guidance": terms}
        outputs = self._device.infer(NAME, self._network, request)

        agents, mean, std = present.agents, config.state_mean, config.state_std
        final = _denormalised(outputs["final"], mean[agents], std[agents])
        iterates, logits = outputs["ego_iterates"], outputs["turn_logits"]
        iterates[:, :, 0] = present.start[:, 0, 0]
        iterates = np.ascontiguousarray(_denormalised(iterates, mean[0], std[0]))
        if not (np.isfinite(final).all() and np.isfinite(logits).all()):
            raise InputError(
                "The planner gave values that are not finite. Check the weights and the scale of the inputs."
            )
        predictions = np.zeros((batch, config.agent_num + 1, config.future_len, 4), np.float32)
        predictions[:, agents] = final
        guided_by = [frozenset(term for term, acted in outputs["acted"].items() if acted[b]) for b in range(batch)]
        return [Plan(predictions[b], logits[b], iterates[:, b], guided_by[b]) for b in range(batch)]


def _denormalised(points: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The solver's memory runs along the steps. numpy is far quicker along those than along the four columns."""
    return (points.swapaxes(-1, -2) * std.swapaxes(-1, -2) + mean.swapaxes(-1, -2)).swapaxes(-1, -2)
