"""The device's half of `DiffusionPlanner`: a scene's present entities in, normalised trajectories out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch

from tt_policy_nodes.backends.ops import Ops
from tt_policy_nodes.device.kinds import Plain, Run
from tt_policy_nodes.device.threads import without_workers
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.checkpoint.files import ModelFiles, read_checkpoint
from tt_policy_nodes.planner.entities import KINDS, Entities, Scene
from tt_policy_nodes.planner.network.forward import PlannerNetwork
from tt_policy_nodes.planner.settings import Bucket, Guidance, fitted

IS_URGENT = True


@without_workers()
def read(settings: Plain) -> Callable[[Ops], PlannerNetwork]:
    arguments, weights = Path(settings["source"]), map(Path, settings["weights"])
    config, tensors = read_checkpoint(ModelFiles(arguments, tuple(weights)), settings["later_revision"])
    sizes = fitted(settings["buckets"], config), settings["batch_size"], settings["steps"]
    return lambda ops: PlannerNetwork(ops, config, tensors, *sizes, settings["guidance"])


def facts(network: PlannerNetwork) -> Plain:
    return {"batch_size": network.batch_size, "guided": network.guided, "later_revision": network.config.later_revision}


def check(settings: Plain, network: PlannerNetwork, request: Plain) -> None:
    counts = Bucket(**{field: len(request["entities"][kind][0]) for kind, field in KINDS.items() if field})
    if fitted([counts], network.config) != (counts,) or (request["guidance"] and not network.guided):
        raise InputError(f"The model was not loaded for {counts}, or not for guidance.")


def infer(network: PlannerNetwork, request: Plain, run: Run) -> Plain:
    entities = {kind: Entities(*arrays) for kind, arrays in request["entities"].items()}
    scene = Scene(entities, request["agents"], request["start"], request["route_lanes"])
    layout, batch, on_route = network.layout_for(scene.counts), network.batch_size, False

    def guidance_inputs() -> Mapping[str, torch.Tensor]:
        nonlocal on_route
        inputs, on_route = layout.guide.pack(Guidance(**request["guidance"]), scene.route)
        return inputs

    def of_ego(name: str) -> np.ndarray:
        rows = outputs[name].numpy()
        return rows[:: len(rows) // batch].copy()

    outputs = run(layout.call(scene, guidance_inputs if request["guidance"] else None))
    acted = {term: of_ego(f"{term}_triggered")[:, 0] for term in ("start", "stop") if request["guidance"]}
    return {
        "final": layout.trajectories(outputs["final"], batch)[:, : len(scene.agents), 1:],
        "ego_iterates": layout.trajectories(outputs["ego_iterates"], outputs["ego_iterates"].shape[0] // batch),
        "turn_logits": of_ego("turn_logits"),
        "acted": {**acted, "centerline": [on_route] * batch},
    }
