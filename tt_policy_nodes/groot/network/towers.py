"""The vision towers: SigLIP for N1.5 and N1.6, Qwen3-VL's for N1.7.

Patches are fed block by block, so that joining each 2x2 block into one token is a reshape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tt_policy_nodes.backends.graph import Pixels
from tt_policy_nodes.backends.layers import Affine, Mlp, Stream, Weights, padded, padding_mask
from tt_policy_nodes.backends.ops import GREY, Norm, Ops, PatchGrid, Precision, Tensor
from tt_policy_nodes.groot.checkpoint.config import GrootConfig, VisionConfig
from tt_policy_nodes.groot.network.blocks import QWEN_VISION, SIGLIP, Block, BlockNames

HALF = Precision.HALF


@dataclass(frozen=True)
class Projector:
    """From patches to the language model's tokens."""

    ops: Ops
    patch_norm: Norm | None
    patches: int  # in one token
    token_norm: Norm | None
    layers: Callable[[Tensor], Tensor]

    def __call__(self, stream: Stream) -> Tensor:
        x = stream.total() if self.patch_norm is None else stream.normed(self.patch_norm)
        if self.patches > 1:
            x = self.ops.join_rows(x, self.patches)
        return self.layers(x if self.token_norm is None else self.token_norm(x))


class Tower:
    """Subclasses read the patch embedding, the position table and the projectors under their own names."""

    merge: int  # patches along each side of a token
    projector: Projector

    def __init__(
        self, ops: Ops, vision: VisionConfig, blocks: Weights, names: BlockNames, embedding: Affine, table: torch.Tensor
    ) -> None:
        """`embedding` takes patches flattened as (y, x, channel) and scaled to [-1, 1]."""
        self.ops, self.vision = ops, vision
        offset = embedding.weight.sum(1) * (2 * GREY / 255 - 1)
        self.patch_embed = ops.linear_layer(embedding.weight * (2 / 255), embedding.bias + offset, HALF)
        self._table = table.T.unflatten(1, (math.isqrt(len(table)), -1))[None]
        sizes = vision.hidden_size, vision.num_heads, vision.intermediate_size
        self.blocks = [Block(ops, blocks / index, names, *sizes) for index in range(vision.depth)]
        self.deepstack: dict[int, Projector] = {}  # by the block whose output they read

    def positions(self, grid: tuple[int, int]) -> torch.Tensor:
        """`[width, rows, columns]`"""
        return functional.interpolate(self._table, grid, mode="bilinear", antialias=True)[0]

    def angles(self, grid: tuple[int, int]) -> torch.Tensor | None:
        """RoPE's, as `[head size, rows, columns]`."""
        return None


class SiglipTower(Tower):
    def __init__(self, ops: Ops, weights: Weights, config: GrootConfig) -> None:
        vision, tokens = config.backbone.vision_config, config.backbone.text_config.hidden_size
        width, patch, own = vision.hidden_size, vision.patch_size, weights / "vision_model.vision_model"
        self.merge = config.release.merge
        if self.merge == 1:  # N1.5's SigLIP, whose patch embedding is a convolution
            kernel = own.tensor("embeddings.patch_embedding.weight", width, 3, patch, patch)
            bias = own.tensor("embeddings.patch_embedding.bias", width)
            embedding = Affine(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        else:
            embedding = own.linear("embeddings.patch_embedding", width, 3 * patch**2)
        table = own.tensor("embeddings.position_embedding.weight", vision.num_position_embeddings, width)
        super().__init__(ops, vision, own / "encoder.layers", SIGLIP, embedding, table)
        last_norm = ops.norm_layer(*own.norm("post_layernorm", width), SIGLIP.epsilon, HALF)
        if self.merge == 1:
            layer = ops.linear_layer(*weights.linear("mlp1.0", tokens, width), HALF)
            self.projector = Projector(ops, last_norm, 1, None, layer)
            return

        order = torch.arange(4 * width).reshape(width, 4).T.flatten()  # upstream interleaves a block's patches
        norm, fc1 = weights.norm("mlp1.0", 4 * width), weights.linear("mlp1.1", tokens, 4 * width)
        token_norm = ops.norm_layer(norm.weight[order], norm.bias[order], 1e-5, HALF)
        mlp = Mlp(ops, Affine(fc1.weight[:, order], fc1.bias), "gelu", weights.linear("mlp1.3", tokens, tokens), HALF)
        self.projector = Projector(ops, last_norm, 4, token_norm, mlp)


class QwenTower(Tower):
    merge = 2

    def __init__(self, ops: Ops, weights: Weights, config: GrootConfig) -> None:
        vision, tokens = config.backbone.vision_config, config.backbone.text_config.hidden_size
        width, patch, own = vision.hidden_size, vision.patch_size, weights / "model.visual"
        kernel = own.tensor("patch_embed.proj.weight", width, 3, 2, patch, patch).sum(2)  # each frame is given twice
        embedding = Affine(kernel.permute(0, 2, 3, 1).flatten(1), own.tensor("patch_embed.proj.bias", width))
        table = own.tensor("pos_embed.weight", vision.num_position_embeddings, width)
        super().__init__(ops, vision, own / "blocks", QWEN_VISION, embedding, table)

        def parts(merger: Weights, norm_width: int) -> tuple[Norm, Mlp]:
            fc1, fc2 = merger.linear("linear_fc1", 4 * width, 4 * width), merger.linear("linear_fc2", tokens, 4 * width)
            norm = ops.norm_layer(*merger.norm("norm", norm_width), QWEN_VISION.epsilon, HALF)
            return norm, Mlp(ops, fc1, "gelu", fc2, HALF)

        norm, mlp = parts(own / "merger", width)
        self.projector = Projector(ops, norm, 4, None, mlp)
        for index, block in enumerate(vision.deepstack_visual_indexes):
            self.deepstack[block] = Projector(ops, None, 4, *parts(own / "deepstack_merger_list" / index, 4 * width))

    def positions(self, grid: tuple[int, int]) -> torch.Tensor:
        return functional.interpolate(self._table, grid, mode="bilinear", align_corners=True)[0]

    def angles(self, grid: tuple[int, int]) -> torch.Tensor:
        count = self.vision.hidden_size // self.vision.num_heads // 4
        frequencies = 10000.0 ** (-torch.arange(count) / count)
        rows, columns = torch.meshgrid(torch.arange(grid[0]), torch.arange(grid[1]), indexing="ij")
        return torch.cat([frequencies[:, None, None] * rows, frequencies[:, None, None] * columns] * 2)


class ImageBatch:
    """The images of one size, which pass through the tower together. Each is padded to whole tiles."""

    def __init__(self, tower: Tower, size: tuple[int, int], members: Sequence[int]) -> None:
        ops, patch, merge = tower.ops, tower.vision.patch_size, tower.merge
        self.members = members  # their places among all images
        grid = size[0] // patch, size[1] // patch
        count = math.prod(grid)
        self.rows = ops.aligned(count)  # for each image
        self.tokens, self.token_rows = count // merge**2, self.rows // merge**2
        self.grid = PatchGrid(len(members), *grid, patch, merge, self.rows)
        self.input = Pixels(len(members) * size[0], 3 * size[1])

        def per_patch(planes: torch.Tensor) -> torch.Tensor:
            """`[channels, y, x]` to one row for each patch, block by block."""
            blocks = planes.unflatten(2, (-1, merge)).unflatten(1, (-1, merge))
            return padded(blocks.permute(1, 3, 2, 4, 0).flatten(0, 3), self.rows)

        self.positions = ops.constant(per_patch(tower.positions(grid)).repeat(len(members), 1), HALF)
        self.mask, self.rotation = padding_mask(ops, count), None
        if (angles := tower.angles(grid)) is not None:
            self.rotation = ops.constant(per_patch(angles.cos()), HALF), ops.constant(per_patch(angles.sin()), HALF)

    def pixels(self, images: Sequence[np.ndarray]) -> torch.Tensor:
        """This batch's input, out of all images."""
        return torch.from_numpy(np.concatenate([images[member] for member in self.members])).flatten(1)
