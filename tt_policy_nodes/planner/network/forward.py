"""The planner as graphs: one for each bucket on a card or a GPU, one for the scene's exact size on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
import torch

from tt_policy_nodes.backends.graph import Call, Graph, HostTensors, Pack, Values
from tt_policy_nodes.backends.layers import Weights
from tt_policy_nodes.backends.ops import MASKED, Ops, Precision, Tensor
from tt_policy_nodes.backends.staging import Run, stages_of
from tt_policy_nodes.device.threads import without_workers
from tt_policy_nodes.planner.checkpoint.config import PlannerConfig
from tt_policy_nodes.planner.entities import CLASSES, Scene, capacities, position_features
from tt_policy_nodes.planner.network.denoiser import Context, Denoiser, TurnHead
from tt_policy_nodes.planner.network.encoder import Encoder
from tt_policy_nodes.planner.network.guidance import Guide
from tt_policy_nodes.planner.network.solver import Solver
from tt_policy_nodes.planner.settings import Bucket, smallest_for


class PlannerNetwork:
    def __init__(
        self,
        ops: Ops,
        config: PlannerConfig,
        tensors: Mapping[str, np.ndarray | torch.Tensor],
        buckets: Sequence[Bucket],
        batch_size: int,
        steps: int,
        guided: bool,
    ) -> None:
        self.ops, self.config, self.batch_size, self.guided = ops, config, batch_size, guided
        weights = Weights(lambda name, shape: torch.as_tensor(tensors[name]).reshape(shape))
        self.encoder = Encoder(ops, weights / "encoder", config)
        self.denoiser = Denoiser(ops, weights / "decoder.dit", config)
        self.solver = Solver(ops, self.denoiser, steps)
        self.turn_head = TurnHead(ops, weights / "decoder", config, self.denoiser.plane)
        self._layouts = {bucket: Layout(self, bucket) for bucket in buckets if ops.static}

    @property
    def graphs(self) -> list[Graph]:
        return [layout.graph for layout in self._layouts.values()]

    def layout_for(self, counts: Bucket) -> Layout:
        if self.ops.static:
            return self._layouts[smallest_for(counts, list(self._layouts))]
        with without_workers():  # this is the only torch work of a plan on the caller's thread
            return Layout(self, counts)


class Layout:
    """Where a scene's entities lie in the inputs of one bucket, and the stages that read them.

    Each kind has a run of token rows. The last row always stays empty, and stands for every absent token.
    """

    def __init__(self, network: PlannerNetwork, bucket: Bucket) -> None:
        self._network, self._ops, self._bucket = network, network.ops, bucket
        self._capacities = capacities(bucket)
        self._tokens = self._ops.aligned(sum(self._capacities.values()) + 1)
        self._agents = self._ops.aligned(bucket.neighbors + 1)
        is_neighbor = (torch.arange(self._agents) > 0).long().repeat(network.batch_size)
        self._embedding = self._ops.constant(network.denoiser.agent_embedding[is_neighbor], Precision.SINGLE)
        self.encode, self.solve, self.solve_guided = stages_of(self._forward)

    def _forward(self, run: Run) -> None:
        ops, network = self._ops, self._network

        if run.stage("encoder"):
            run["encoding"] = network.encoder.fuse(self.tokens(run), run["fusion_mask"])

        plain, guided = run.stage("solver"), run.stage("guided solver")  # two traces, so that the plain one is short
        if plain or guided:
            starts, stops = [], []

            def guide(estimate: Tensor) -> Tensor:
                estimate, start, stop = self.guide(estimate, run)
                starts.append(start)
                stops.append(stop)
                return estimate

            iterates = network.solver(run["start"], self.context(run), guide if guided else None)
            mean_encoding = ops.matmul(run["token_shares"], run["encoding"])
            run["final"] = iterates[-1]
            run["ego_iterates"] = ops.first_rows(ops.concat(iterates, 0), len(iterates) * network.batch_size)
            run["turn_logits"] = network.turn_head(iterates[-1], mean_encoding)
            if guided:
                run["start_triggered"], run["stop_triggered"] = reduce(ops.add, starts), reduce(ops.add, stops)

    def tokens(self, values: Values) -> Tensor:
        encoder = self._network.encoder
        embeddings = [encoder.kinds[kind](values[kind], values.get(f"{kind}_attributes")) for kind in self._capacities]
        return encoder.tokens(embeddings, values["positions"], values["valid"])

    def context(self, values: Values) -> Context:
        keys = self._network.denoiser.keys(values["encoding"])
        return Context(self._network.batch_size, self._embedding, values["agent_mask"], keys, values["token_mask"])

    @cached_property
    def guide(self) -> Guide:
        network = self._network
        return Guide(self._ops, network.config, network.batch_size, self._agents, self._bucket.route_lanes)

    @cached_property
    def pack(self) -> Pack:
        network = self._network
        shapes = {
            "positions": (self._tokens, 4 + CLASSES + network.config.route_num),
            "valid": (self._tokens, 1),
            **dict.fromkeys(("fusion_mask", "token_mask", "token_shares"), (1, self._tokens)),
            "agent_mask": (1, self._agents),
            "start": (network.batch_size * self._agents, 4 * network.denoiser.plane),
        }
        for kind, count in self._capacities.items():
            encoder = network.encoder.kinds[kind]
            shapes[kind] = (count * encoder.points, encoder.columns)
            if encoder.attribute_columns:
                shapes[f"{kind}_attributes"] = (count, encoder.attribute_columns)
        return Pack(shapes)

    @cached_property
    def graph(self) -> Graph:
        name = f"planner for {self._bucket.neighbors} neighbours, {self._bucket.lanes} lanes"
        if self._network.guided and self._ops.static:  # else a plan without guidance would pay for building it
            return Graph(name, {"scene": self.pack, **self.guide.inputs}, [self.encode, self.solve, self.solve_guided])
        return Graph(name, {"scene": self.pack}, [self.encode, self.solve])

    def call(self, scene: Scene, guidance_inputs: Callable[[], Mapping[str, torch.Tensor]] | None = None) -> Call:
        """`guidance_inputs` is called while the encoder runs."""
        inputs, outputs = self._packed(scene), ["final", "ego_iterates", "turn_logits"]
        if guidance_inputs is None:
            return Call(self.graph, [self.encode, self.solve], inputs, outputs)
        outputs += ["start_triggered", "stop_triggered"]
        return Call(self.graph, [self.encode, self.solve_guided], inputs, outputs, guidance_inputs)

    def trajectories(self, rows: torch.Tensor, groups: int) -> np.ndarray:
        """Rows of the solver as normalised `[groups, rows, 81, 4]`."""
        return self._as_points(rows.numpy(), groups)

    def _as_points(self, rows: np.ndarray, groups: int) -> np.ndarray:
        denoiser = self._network.denoiser
        return rows.reshape(groups, -1, 4, denoiser.plane).swapaxes(2, 3)[:, :, : denoiser.steps]

    def _packed(self, scene: Scene) -> Mapping[str, torch.Tensor]:
        config, (buffer, parts), first = self._network.config, self.pack.empty(), 0
        for kind, capacity in self._capacities.items():
            entities = scene.entities[kind]
            count, features, rows = len(entities.slots), entities.features, slice(first, first + len(entities.slots))
            first += capacity
            if not count:
                continue
            if features.ndim == 3:
                parts[kind].reshape(capacity, -1, features.shape[2])[:count, : features.shape[1]] = features
            else:
                parts[kind][:count] = features
            if entities.attributes is not None:
                parts[f"{kind}_attributes"][:count] = entities.attributes
            position_features(kind, entities, config, parts["positions"][rows])
            parts["valid"][rows] = 1

        valid = parts["valid"].T
        parts["fusion_mask"][:] = parts["token_mask"][:] = (1 - valid) * MASKED
        parts["token_shares"][:] = valid / config.token_num
        # In the released model absent tokens take part in cross-attention and in the turn head's mean.
        if not config.later_revision and (absent := config.token_num - np.count_nonzero(valid)):
            parts["token_mask"][0, -1], parts["token_shares"][0, -1] = math.log(absent), absent / config.token_num
        parts["agent_mask"][0, len(scene.agents) :] = MASKED
        self._as_points(parts["start"], len(scene.start))[:, : len(scene.agents)] = scene.start
        return HostTensors({"scene": buffer, **parts})
