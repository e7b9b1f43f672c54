"""GR00T as one graph, for one set of cameras.

The language model's rows are all image tokens, then the text, then padding. The prompt's true order lives only in the
RoPE angles and the causal mask, which are inputs. So one set of traces serves every instruction, wherever it stands.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from tt_policy_nodes.backends.graph import Call, Graph, HostTensors, Input, Pack, Stage, Values
from tt_policy_nodes.backends.layers import CrossAttention, Stream
from tt_policy_nodes.backends.ops import MASKED, Precision, Tensor
from tt_policy_nodes.groot.checkpoint.config import token_grid
from tt_policy_nodes.groot.network.language import rope_angles
from tt_policy_nodes.groot.network.model import GrootModel
from tt_policy_nodes.groot.network.prefix import Prefix
from tt_policy_nodes.groot.network.towers import ImageBatch

# Layers in one stage. A plan may have to wait for a whole stage, and each border costs a copy and a round trip.
_VISION_LAYERS, _LANGUAGE_LAYERS, _DIT_LAYERS = 7, 4, 16


def _runs(count: int, most: int) -> Iterator[range]:
    return (range(start, min(start + most, count)) for start in range(0, count, most))


class GrootNetwork:
    def __init__(
        self,
        model: GrootModel,
        image_sizes: Sequence[tuple[int, int]],
        most_text_tokens: int,
        keeps_prefix: bool = False,
    ) -> None:
        """`keeps_prefix` computes the prompt's start only when the prompt changes, unless shapes are static."""
        self.model, self._ops, self._config = model, model.ops, model.config
        config = model.config
        self._keeps_prefix = keeps_prefix and not model.ops.static
        self._prefix: Prefix | None = None
        self._grids = [token_grid(config, size) for size in image_sizes]
        self._batches = [
            ImageBatch(self.model.tower, size, [index for index, own in enumerate(image_sizes) if own == size])
            for size in dict.fromkeys(image_sizes)
        ]
        self._image_rows = sum(len(batch.members) * batch.token_rows for batch in self._batches)
        self._rows = self._ops.aligned(self._image_rows + most_text_tokens)
        self._reads = dict.fromkeys(block.reads for block in self.model.head.blocks[::2])
        self._sampler = Pack(dict.fromkeys(("start", "step_sizes"), (model.head.rows, config.head.max_action_dim)))
        self.graphs = [Graph(f"GR00T {config.version}", self._inputs(), list(self._stages()))]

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
        count = self._rows if self._ops.static else int(rows.max()) + 1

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
            **{
                f"{part}_mask": mask(visible[part][slice(*self._span(part, count))], self.model.head.rows)
                for part in self._reads
            },
        }
        if self.model.adapter.blocks:
            inputs["adapter_mask"] = mask(visible["all"], count)
        return inputs

    def call(
        self,
        prompt: Mapping[str, torch.Tensor],
        images: Sequence[np.ndarray],
        state: np.ndarray,
        start: np.ndarray,
        freedom: np.ndarray,
    ) -> Call:
        """`state` is normalised. The sampler begins at `start`, and each row gets its `freedom` of the velocity."""
        pixels = {f"pixels{index}": batch.pixels(images) for index, batch in enumerate(self._batches)}
        sampler = partial(self._sampler_inputs, state, start, freedom)
        return Call(self.graphs[0], self.graphs[0].stages, {**prompt, **pixels}, ["actions"], sampler)

    def _sampler_inputs(self, state: np.ndarray, start: np.ndarray, freedom: np.ndarray) -> HostTensors:
        head, width = self.model.head, self._config.head.max_state_dim
        history = np.zeros((head.rows, head.state_shape[1]), np.float32)
        own_rows = history[head.horizon :][: head.state_shape[0]].reshape(len(state), width)
        own_rows[:, : state.shape[1]] = state[:, :width]  # N1.5 cuts a wider one
        buffer, parts = self._sampler.empty()
        parts["start"][: len(start)] = start
        parts["step_sizes"][: len(start)] = freedom.astype(np.float32)[:, None] / len(head.steps)
        return HostTensors({"state": history, "sampler": buffer, **parts})

    def _span(self, part: str, rows: int) -> tuple[int, int]:
        """The whole tiles that hold the image rows, the text rows or all."""
        tile = self._ops.tile
        return {
            "all": (0, rows),
            "image": (0, self._ops.aligned(self._image_rows)),
            "text": (self._image_rows // tile * tile, rows),
        }[part]

    def _inputs(self) -> dict[str, Input | Pack]:
        text, rows, head = self._config.backbone.text_config, self._rows, self.model.head
        shapes = {
            "text": (rows, text.hidden_size),
            **dict.fromkeys(("cos", "sin"), (rows, text.head_dim)),
            **dict.fromkeys(
                ("causal_mask", "adapter_mask") if self.model.adapter.blocks else ("causal_mask",), (rows, rows)
            ),
            **{f"{part}_mask": (head.rows, len(range(*self._span(part, rows)))) for part in self._reads},
            "state": (head.rows, head.state_shape[1]),
        }
        return {
            **{f"pixels{index}": batch.input for index, batch in enumerate(self._batches)},
            **{name: Input(*shape, Precision.HALF) for name, shape in shapes.items()},
            "sampler": self._sampler,
        }

    def _stages(self) -> Iterator[Stage]:
        for run in _runs(len(self.model.tower.blocks), _VISION_LAYERS):
            yield Stage(f"vision {run.start}-{run[-1]}", partial(self._see, run))
        for run in _runs(len(self.model.layers), _LANGUAGE_LAYERS):
            yield Stage(f"language {run.start}-{run[-1]}", partial(self._read, run))
        yield Stage("context", self._context)
        for step in range(len(self.model.head.steps)):
            for run in _runs(len(self.model.head.blocks), _DIT_LAYERS):
                yield Stage(f"step {step}, blocks {run.start}-{run[-1]}", partial(self._denoise, step, run))

    def _see(self, run: range, values: Values) -> Values:
        ops, tower = self._ops, self.model.tower
        results: dict[str, list[Tensor]] = {}
        for index, batch in enumerate(self._batches):
            stream = Stream(ops, values[f"vision{index}"] if run.start else batch.positions)
            if not run.start:
                stream.add(ops.linear(ops.patches(values[f"pixels{index}"], batch.grid), tower.patch_embed))
            for number in run:
                tower.blocks[number](stream, len(batch.members), batch.mask, batch.rotation)
                if number in tower.deepstack:
                    depth = list(tower.deepstack).index(number)
                    results.setdefault(f"deepstack{depth}", []).append(tower.deepstack[number](stream))
            if run.stop < len(tower.blocks):
                results[f"vision{index}"] = [stream.total()]
            else:
                results.setdefault("image_features", []).append(tower.projector(stream))
        return {name: ops.concat(parts, 0) for name, parts in results.items()}

    def _read(self, run: range, values: Values) -> Values:
        ops, layers, prefix = self._ops, self.model.layers, self._prefix_of(values)
        text = prefix.left_out(values["text"]) if prefix else values["text"]
        rows, mask, rotation = text.shape[0], values["causal_mask"], (values["cos"], values["sin"])
        stream = Stream(ops, values["hidden"] if run.start else text)
        if not run.start:
            stream.add(ops.pad_rows(values["image_features"], rows))
        for number in run:
            if prefix:
                prefix.run(layers[number], stream, mask, rotation)
            else:
                layers[number](stream, mask, rotation)
            if number < len(self.model.tower.deepstack):
                stream.add(ops.pad_rows(values[f"deepstack{number}"], rows))
        if run.stop < len(layers):
            return {"hidden": stream.total()}
        if prefix:
            stream = Stream(ops, prefix.completed(stream.total()))
        return {
            "backbone_features": stream.total() if self.model.last_norm is None else stream.normed(self.model.last_norm)
        }

    def _prefix_of(self, values: Values) -> Prefix | None:
        if self._keeps_prefix and (self._prefix is None or self._prefix.text is not values["text"]):
            self._prefix = Prefix(self._ops, self.model.layers, values, self._image_rows)
        return self._prefix

    def _context(self, values: Values) -> Values:
        """All that the sampler's steps share."""
        features = self.model.adapter(values["backbone_features"], values.get("adapter_mask"))
        parts = {part: self._ops.slice(features, 0, *self._span(part, features.shape[0])) for part in self._reads}
        keys = {
            f"keys{number}": block.attn.lasting_keys(parts[block.reads])
            for number, block in enumerate(self.model.head.blocks)
            if isinstance(block.attn, CrossAttention)
        }
        return {**keys, "fixed_rows": self.model.head.fixed_rows(values["state"])}

    def _denoise(self, step: int, run: range, values: Values) -> Values:
        head, actions = self.model.head, values["actions" if step else "start"]
        stream = Stream(
            self._ops, values["stream"] if run.start else head.embed(actions, values["fixed_rows"], head.steps[step])
        )
        for number in run:
            block, keys = head.blocks[number], values.get(f"keys{number}", ())
            block(stream, block.norm1[step], keys, values[f"{block.reads}_mask"] if keys else head.self_mask)
        if run.stop < len(head.blocks):
            return {"stream": stream.total()}
        return {
            "actions": self._ops.multiply_add(actions, head.velocity(stream, head.steps[step]), values["step_sizes"])
        }
