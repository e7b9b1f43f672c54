"""`DiffusionPlanner`: a scene's tensors in, trajectories out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tt_policy_nodes.device.threads import without_workers
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.planner.checkpoint.files import ModelFiles, read_checkpoint
from tt_policy_nodes.planner.entities import RoadCache, read_scene
from tt_policy_nodes.planner.settings import LARGEST_BATCH, MOST_STEPS, Guidance, fitted

if TYPE_CHECKING:
    import torch

    from tt_policy_nodes.device import DeviceManager
    from tt_policy_nodes.planner.network.forward import PlannerNetwork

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

    def __init__(self, device: DeviceManager, network: PlannerNetwork) -> None:
        self._device, self._network = device, network
        self.config = network.config
        self._road: RoadCache = {}

    @classmethod
    @without_workers()
    def load(
        cls,
        folder: str | os.PathLike[str] | ModelFiles,
        device: DeviceManager,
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
        config, tensors = read_checkpoint(folder, later_revision)
        sizes = fitted(buckets, config)

        from tt_policy_nodes.planner.network.forward import PlannerNetwork  # imports torch

        old = None if replaces is None else replaces._network
        return cls(
            device,
            device.load(
                NAME, lambda ops: PlannerNetwork(ops, config, tensors, sizes, batch_size, steps, guidance), old
            ),
        )

    def plan(self, scene: Mapping[str, ArrayLike], guidance: Guidance | None = None) -> Plan:
        """The plan for Autoware's raw input tensors, given with or without a batch axis of 1."""
        return self.plan_batch(scene, guidance)[0]

    def plan_batch(self, scene: Mapping[str, ArrayLike], guidance: Guidance | None = None) -> list[Plan]:
        """One plan for each of the `batch_size` entries of `sampled_trajectories`. They share the other tensors."""
        config, batch = self.config, self._network.batch_size
        is_guided = guidance is not None and guidance.is_on
        if is_guided and not self._network.guided:
            raise ConfigError("This planner was loaded with guidance=False.")
        present = read_scene(scene, config, batch, self._road)
        layout, on_route = self._network.layout_for(present.counts), False

        def guidance_inputs() -> Mapping[str, torch.Tensor]:
            nonlocal on_route
            assert guidance is not None
            inputs, on_route = layout.guide.pack(guidance, present.route)
            return inputs

        call = layout.call(present, guidance_inputs if is_guided else None)
        outputs = self._device.run(NAME, self._network, call, urgent=True)

        agents, mean, std = present.agents, config.state_mean, config.state_std
        final = layout.trajectories(outputs["final"], batch)[:, : len(agents), 1:]
        final = _denormalised(final, mean[agents], std[agents])
        iterates = layout.trajectories(outputs["ego_iterates"], outputs["ego_iterates"].shape[0] // batch)
        iterates[:, :, 0] = present.start[:, 0, 0]
        iterates = np.ascontiguousarray(_denormalised(iterates, mean[0], std[0]))

        def of_ego(name: str) -> np.ndarray:
            rows = outputs[name].numpy()
            return rows[:: len(rows) // batch].copy()

        logits = of_ego("turn_logits")
        if not (np.isfinite(final).all() and np.isfinite(logits).all()):
            raise InputError(
                "The planner gave values that are not finite. Check the weights and the scale of the inputs."
            )
        predictions = np.zeros((batch, config.agent_num + 1, config.future_len, 4), np.float32)
        predictions[:, agents] = final

        def guided_by(entry: int) -> frozenset[str]:
            terms = [term for term in ("start", "stop") if is_guided and of_ego(f"{term}_triggered")[entry, 0]]
            return frozenset([*terms, "centerline"] if on_route else terms)

        return [Plan(predictions[b], logits[b], iterates[:, b], guided_by(b)) for b in range(batch)]


def _denormalised(points: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The solver's memory runs along the steps. numpy is far quicker along those than along the four columns."""
    return (points.swapaxes(-1, -2) * std.swapaxes(-1, -2) + mean.swapaxes(-1, -2)).swapaxes(-1, -2)
