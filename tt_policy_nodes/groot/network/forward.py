"""GR00T as one graph, for one set of cameras.

The language model's rows are all image tokens, then the text, then padding. The prompt's true order lives only in the
RoPE angles and the causal mask, which are inputs. So one set of traces serves every instruction, wherever it stands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch

from tt_policy_nodes.backends.graph import Call, Graph, HostTensors, Input, Pack, Values
from tt_policy_nodes.backends.layers import CrossAttention, Stream
from tt_policy_nodes.backends.ops import MASKED, Precision, Tensor
from tt_policy_nodes.backends.staging import Run, stages_of
from tt_policy_nodes.groot.checkpoint.config import token_grid
from tt_policy_nodes.groot.network.language import rope_angles
from tt_policy_nodes.groot.network.model import GrootModel
from tt_policy_nodes.groot.network.prefix import Prefix
from tt_policy_nodes.groot.network.towers import ImageBatch

# The most layers in one stage. A plan may wait for a whole stage, and each border costs a copy and a round trip.
_VISION_LAYERS, _LANGUAGE_LAYERS, _DIT_LAYERS = 7, 4, 16
_MANY_ROWS = 512  # with more, the adapter's blocks are a stage of their own


class GrootNetwork:
    def __init__(
        self,
        model: GrootModel,
        image_sizes: Sequence[tuple[int, int]],
        most_text_tokens: int,
        keeps_prefix: bool = True,
    ) -> None:
        """`keeps_prefix` computes the prompt's start only when the prompt changes, on a back end that can."""
        self.model, self._ops, self._config = model, model.ops, model.config
        self._keeps_prefix = keeps_prefix and model.ops.keeps_prefix
        self._prefix: Prefix | None = None
        self._grids = [token_grid(model.config, size) for size in image_sizes]
        self._batches = [
            ImageBatch(self.model.tower, size, [index for index, own in enumerate(image_sizes) if own == size])
            for size in dict.fromkeys(image_sizes)
        ]
        self._image_rows = sum(len(batch.members) * batch.token_rows for batch in self._batches)
        self._rows = self._ops.aligned(self._image_rows + most_text_tokens)
        self._reads = dict.fromkeys(block.reads for block in self.model.head.blocks[::2])
        self._sampler = Pack(dict.fromkeys(("start", "step_sizes"), (model.head.rows, model.head.columns)))
        self.graphs = [Graph(f"GR00T {model.config.version}", self._inputs(), stages_of(self._forward))]

    def _forward(self, run: Run) -> None:
        ops, model, tower, head = self._ops, self.model, self.model.tower, self.model.head

        if vision := run.stages("vision", len(tower.blocks), _VISION_LAYERS):
            tokens = defaultdict(list)  # of each batch
            for index, batch in enumerate(self._batches):
                x = Stream(ops)
                if vision.begins:
                    x.add(batch.positions)
                    x.add(tower.patch_embed(ops.patches(run[f"pixels{index}"], batch.grid)))
                for number in vision.layers(x, f"vision{index}"):
                    tower.blocks[number](x, len(batch.members), batch.mask, batch.rotation)
                    if number in tower.deepstack:
                        tokens[f"deepstack{list(tower.deepstack).index(number)}"].append(tower.deepstack[number](x))
                if vision.ends:
                    tokens["image_features"].append(tower.projector(x))
            for name, parts in tokens.items():
                run[name] = ops.concat(parts, 0)

        if language := run.stages("language", len(model.layers), _LANGUAGE_LAYERS):
            x, prefix = Stream(ops), self._prefix_of(run)
            text = prefix.hidden.remove_from(run["text"]) if prefix else run["text"]
            if language.begins:
                x.add(text)
                x.add(ops.pad_rows(run["image_features"], text.shape[0]))
            for number in language.layers(x, "hidden"):
                cache = prefix.qkv[number] if prefix else None
                model.layers[number](x, run["causal_mask"], (run["cos"], run["sin"]), cache)
                if number < len(tower.deepstack):
                    x.add(ops.pad_rows(run[f"deepstack{number}"], text.shape[0]))
            if language.ends:
                x = Stream(ops, prefix.hidden.insert_into(x.total())) if prefix else x
                run["backbone_features"] = x.total() if model.last_norm is None else x.normed(model.last_norm)

        def adapted() -> Tensor:
            return model.adapter(run["backbone_features"], run.get("adapter_mask"))

        if (is_apart := model.adapter.blocks and self._rows > _MANY_ROWS) and run.stage("adapter"):
            run["adapted"] = adapted()

        if run.stage("context"):  # all that the sampler's steps share
            features = run["adapted"] if is_apart else adapted()
            rows = {part: ops.slice(features, 0, *self._bounds(part, features.shape[0])) for part in self._reads}
            for number, block in enumerate(head.blocks):
                if isinstance(block.attn, CrossAttention):
                    run[f"keys{number}"] = block.attn.lasting_keys(rows[block.reads])
            run["fixed_rows"] = head.fixed_rows(run["state"])

        for index, step in enumerate(head.steps):
            if dit := run.stages(f"step {index}, blocks", len(head.blocks), _DIT_LAYERS):
                x, actions = Stream(ops), run["actions" if index else "start"]
                if dit.begins:
                    x.add(head.embed(actions, run["fixed_rows"], step))
                for number in dit.layers(x, "stream"):
                    block, keys = head.blocks[number], run.get(f"keys{number}", ())
                    block(x, block.norm1[index], keys, run[f"{block.reads}_mask"] if keys else head.self_mask)
                if dit.ends:
                    run["actions"] = ops.multiply_add(actions, head.velocity(x, step), run["step_sizes"])

    def _prefix_of(self, values: Values) -> Prefix | None:
        if self._keeps_prefix and (self._prefix is None or self._prefix.text is not values["text"]):
            self._prefix = Prefix(self._ops, self.model.layers, values, self._image_rows)
        return self._prefix

    def rows_of(self, ids: Sequence[int]) -> torch.Tensor:
        """The row of each token of a prompt."""
        is_image = torch.tensor(ids) == self._config.backbone.image_token_id
        images, start = {}, 0
        for batch in self._batches:
            for member in batch.members:
                images[member] = start + torch.arange(batch.tokens)
                start += batch.token_rows
        rows = torch.empty(len(ids), dtype=torch.long)
        rows[is_image] = torch.cat([images[index] for index in sorted(images)])
        rows[~is_image] = self._image_rows + torch.arange(int((~is_image).sum()))
        return rows

    def prompt_inputs(self, ids: Sequence[int]) -> dict[str, torch.Tensor]:
        """The inputs that change only with the instruction."""
        config, rows, tokens = self._config, self.rows_of(ids), torch.tensor(ids)
        is_image = tokens == config.backbone.image_token_id
        count = self._rows if self._ops.static else self._ops.aligned(int(rows.max()) + 1)

        def placed(values: torch.Tensor, filler: float = 0) -> torch.Tensor:
            return torch.full((count, *values.shape[1:]), filler, dtype=values.dtype).index_put((rows,), values)

        def mask(visible: torch.Tensor, queries: int) -> torch.Tensor:
            return torch.where(visible, 0.0, MASKED).expand(queries, -1)

        grids = self._grids if config.release.qwen3_vl else None
        angles = placed(rope_angles(is_image, grids, config.backbone.text_config))
        place = placed(torch.arange(len(ids)), len(ids))  # padding comes last, so nothing real attends to it
        visible = {"all": place < len(ids), "image": placed(is_image), "text": placed(~is_image)}
        inputs = {
            "text": placed(self.model.embed_tokens[tokens].float() * ~is_image[:, None]),
            "cos": angles.cos(),
            "sin": angles.sin(),
            "causal_mask": mask(place[None] <= place[:, None], count),
        }
        for part in self._reads:
            inputs[f"{part}_mask"] = mask(visible[part][slice(*self._bounds(part, count))], self.model.head.rows)
        if self.model.adapter.blocks:
            inputs["adapter_mask"] = mask(visible["all"], count)
        return inputs

    def call(
        self,
        prompt: Mapping[str, torch.Tensor],
        images: Sequence[np.ndarray],
        state: np.ndarray,
        start: np.ndarray,
        velocity_weights: np.ndarray,
    ) -> Call:
        """`state` is normalised. The sampler begins at `start`, and weights each row's velocity."""
        pixels = {f"pixels{index}": batch.pixels(images) for index, batch in enumerate(self._batches)}
        sampler = partial(self._sampler_inputs, state, start, velocity_weights)
        return Call(self.graphs[0], self.graphs[0].stages, {**prompt, **pixels}, ["actions"], sampler)

    def _sampler_inputs(self, state: np.ndarray, start: np.ndarray, velocity_weights: np.ndarray) -> HostTensors:
        head, width = self.model.head, self._config.head.max_state_dim
        history = np.zeros((head.rows, head.state_shape[1]), np.float32)
        own_rows = history[head.horizon :][: head.state_shape[0]].reshape(len(state), width)
        own_rows[:, : state.shape[1]] = state[:, :width]  # N1.5 cuts a wider one
        buffer, parts = self._sampler.empty()
        parts["start"][: len(start)] = start
        parts["step_sizes"][: len(start)] = velocity_weights.astype(np.float32)[:, None] / len(head.steps)
        return HostTensors({"state": history, "sampler": buffer, **parts})

    def _bounds(self, part: str, rows: int) -> tuple[int, int]:
        """The whole tiles that hold the "image" rows, the "text" rows or "all"."""
        start = self._image_rows // self._ops.tile * self._ops.tile if part == "text" else 0
        return start, self._ops.aligned(self._image_rows) if part == "image" else rows

    def _inputs(self) -> dict[str, Input | Pack]:
        text, rows, head = self._config.backbone.text_config, self._rows, self.model.head
        shapes = {
            "text": (rows, text.hidden_size),
            **dict.fromkeys(("cos", "sin"), (rows, text.head_dim)),
            "causal_mask": (rows, rows),
            **({"adapter_mask": (rows, rows)} if self.model.adapter.blocks else {}),
            **{f"{part}_mask": (head.rows, len(range(*self._bounds(part, rows)))) for part in self._reads},
            "state": (head.rows, head.state_shape[1]),
        }
        return {
            **{f"pixels{index}": batch.input for index, batch in enumerate(self._batches)},
            **{name: Input(*shape, Precision.HALF) for name, shape in shapes.items()},
            "sampler": self._sampler,
        }
