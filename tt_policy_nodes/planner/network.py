"""The planner as graphs: one for each bucket on the card, one for the scene's exact size on torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
import torch

from tt_policy_nodes.backends.graph import Call, Graph, Input, Stage, Values
from tt_policy_nodes.backends.layers import Weights, padded
from tt_policy_nodes.backends.ops import MASKED, Ops, Precision, Tensor
from tt_policy_nodes.planner.buckets import Bucket, smallest_for
from tt_policy_nodes.planner.config import PlannerConfig
from tt_policy_nodes.planner.denoiser import Context, Denoiser, TurnHead, from_planes, to_planes
from tt_policy_nodes.planner.encoder import Encoder
from tt_policy_nodes.planner.guidance import Guide
from tt_policy_nodes.planner.inputs import CLASSES, Scene, capacities, position_features
from tt_policy_nodes.planner.solver import Solver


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
        return self._layouts[smallest_for(counts, list(self._layouts))] if self.ops.static else Layout(self, counts)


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
        self.encode, self.solve = Stage("encoder", self._encode), Stage("solver", self._solve)
        self.solve_guided = Stage("guided solver", self._solve_guided)  # a trace of its own keeps the plain one short

    @cached_property
    def guide(self) -> Guide:
        network = self._network
        return Guide(self._ops, network.config, network.batch_size, self._agents, self._bucket.route_lanes)

    @cached_property
    def graph(self) -> Graph:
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
        inputs = {name: Input(*shape, Precision.SINGLE) for name, shape in shapes.items()}
        name = f"planner for {self._bucket.neighbors} neighbours, {self._bucket.lanes} lanes"
        if network.guided:
            return Graph(name, inputs | self.guide.inputs, [self.encode, self.solve, self.solve_guided])
        return Graph(name, inputs, [self.encode, self.solve])

    def call(self, scene: Scene, guidance_inputs: Mapping[str, torch.Tensor] | None = None) -> Call:
        inputs, outputs = self._pack(scene), ["final", "ego_iterates", "turn_logits"]
        if guidance_inputs is None:
            return Call(self.graph, [self.encode, self.solve], inputs, outputs)
        return Call(
            self.graph,
            [self.encode, self.solve_guided],
            {**inputs, **guidance_inputs},
            [*outputs, "start_triggered", "stop_triggered"],
        )

    def trajectories(self, rows: torch.Tensor, groups: int) -> np.ndarray:
        """Rows of the solver as normalised `[groups, rows, 81, 4]`."""
        return from_planes(rows.unflatten(0, (groups, -1)), self._network.denoiser.steps).numpy()

    def _pack(self, scene: Scene) -> dict[str, torch.Tensor]:
        config, inputs, positions = self._network.config, {}, []
        for kind, count in self._capacities.items():
            entities, points = scene.entities[kind], self._network.encoder.kinds[kind].points
            features = torch.from_numpy(entities.features)
            inputs[kind] = padded(
                padded(features, points).flatten(0, 1) if features.ndim == 3 else features, count * points
            )
            if entities.attributes is not None:
                inputs[f"{kind}_attributes"] = padded(torch.from_numpy(entities.attributes), count)
            positions.append(padded(torch.from_numpy(position_features(kind, entities, config)), count))
        inputs["positions"] = padded(torch.cat(positions), self._tokens)
        valid = inputs["positions"][:, 4 : 4 + CLASSES].sum(1, keepdim=True)

        # In the released model absent tokens take part in cross-attention and in the turn head's mean.
        multiplicity = valid.T.clone()
        multiplicity[0, -1] = 0 if config.later_revision else config.token_num - valid.sum()
        start = to_planes(torch.from_numpy(scene.start), self._network.denoiser.plane)
        return inputs | {
            "valid": valid,
            "fusion_mask": (1 - valid.T) * MASKED,
            "token_mask": multiplicity.log().nan_to_num(neginf=MASKED),
            "token_shares": multiplicity / config.token_num,
            "agent_mask": padded(torch.zeros(1, len(scene.agents)), 1, self._agents, MASKED),
            "start": padded(start, self._agents).flatten(0, 1),
        }

    def tokens(self, values: Values) -> Tensor:
        encoder = self._network.encoder
        embeddings = [encoder.kinds[kind](values[kind], values.get(f"{kind}_attributes")) for kind in self._capacities]
        return encoder.tokens(embeddings, values["positions"], values["valid"])

    def context(self, values: Values) -> Context:
        keys = self._network.denoiser.keys(values["encoding"])
        return Context(self._network.batch_size, self._embedding, values["agent_mask"], keys, values["token_mask"])

    def _encode(self, values: Values) -> Values:
        return {"encoding": self._network.encoder.fuse(self.tokens(values), values["fusion_mask"])}

    def _solve(self, values: Values) -> Values:
        return self._results(values, self._network.solver(values["start"], self.context(values), None))

    def _solve_guided(self, values: Values) -> Values:
        starts, stops = [], []

        def guide(estimate: Tensor) -> Tensor:
            guided, start, stop = self.guide(estimate, values)
            starts.append(start)
            stops.append(stop)
            return guided

        results = self._results(values, self._network.solver(values["start"], self.context(values), guide))
        return results | {
            "start_triggered": reduce(self._ops.add, starts),
            "stop_triggered": reduce(self._ops.add, stops),
        }

    def _results(self, values: Values, iterates: Sequence[Tensor]) -> dict[str, Tensor]:
        ops, network = self._ops, self._network
        mean_encoding = ops.matmul(values["token_shares"], values["encoding"])
        return {
            "final": iterates[-1],
            "ego_iterates": ops.first_rows(ops.concat(iterates, 0), len(iterates) * network.batch_size),
            "turn_logits": network.turn_head(iterates[-1], mean_encoding),
        }
