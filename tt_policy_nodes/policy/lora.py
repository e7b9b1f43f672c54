"""A LoRA adapter as PEFT saves it, merged into each of the base model's tensors as that is read."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, Field

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import read_json, validated
from tt_policy_nodes.policy.folders import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from tt_policy_nodes.policy.tensors import TensorFiles

_PART = re.compile(
    r"(?P<layer>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(\.default)?(\.(?P<of>weight|bias))?"
)


class _Config(BaseModel):
    """Fields carry the names of `adapter_config.json`. Those with one value are variants that no sum reproduces."""

    peft_type: Literal["LORA"] = "LORA"
    lora_alpha: Annotated[float, Field(allow_inf_nan=False)]
    alpha_pattern: dict[str, Annotated[float, Field(allow_inf_nan=False)]] | None = None
    use_rslora: bool = False
    init_lora_weights: bool | Literal["gaussian", "eva", "orthogonal"] = True  # the others change the base model too
    layer_replication: None = None
    alora_invocation_tokens: None = None
    arrow_config: None = None
    kasa_config: None = None
    use_bdlora: None = None
    use_qalora: Literal[False] = False


class MergedTensors:
    def __init__(self, base: TensorFiles, folder: Path) -> None:
        self._base, self._folder = base, folder
        self._config = validated(_Config, read_json(folder / ADAPTER_CONFIG), folder / ADAPTER_CONFIG)
        self._adapter = TensorFiles(folder, ADAPTER_WEIGHTS)
        # For each tensor of the base model, the adapter's by their parts. One that replaces it is "whole".
        self._changes: dict[str, dict[str, str]] = {}
        for stored in self._adapter.names:
            name, part = stored.removeprefix("base_model.model.").replace(".base_layer.", "."), "whole"
            if found := _PART.fullmatch(name):
                name, part = f"{found['layer']}.{found['of'] or 'weight'}", found["part"]
            if ".lm_head." in name:  # no policy runs it, and it may stand in for the embedding
                continue
            if name not in base:
                raise CheckpointError(
                    f"{folder / ADAPTER_WEIGHTS} holds {stored}, and its base model has no {name}. "
                    f"Check base_model_name_or_path in {ADAPTER_CONFIG}."
                )
            self._changes.setdefault(name, {})[part] = stored
        if not self._changes:
            raise CheckpointError(f"{folder / ADAPTER_WEIGHTS} changes no tensor. It was saved without its weights.")

    def __contains__(self, name: str) -> bool:
        return name in self._base

    def read(
        self, name: str, shape: tuple[int, ...], part: int | slice = slice(None), widen: bool = True
    ) -> torch.Tensor:
        if (parts := self._changes.get(name)) is None:
            return self._base.read(name, shape, part, widen)
        values = self._adapter.read(parts["whole"], shape) if "whole" in parts else self._base.read(name, shape)
        layer, _, kind = name.rpartition(".")
        if kind == "bias" and "B" in parts:
            values += self._scaling(layer) * self._adapter.read(parts["B"], shape)
        elif parts.keys() & {"embedding_A", "embedding_B"}:
            values += self._scaling(layer) * self._product(layer, "embedding_", shape[::-1]).T
        elif parts.keys() & {"A", "B"}:
            values += self._scaling(layer) * self._product(layer, "", shape)
        if "magnitude_vector" in parts:  # DoRA trains the length of each output's weights apart
            if "A" not in parts or len(shape) != 2:
                raise CheckpointError(f"{self._folder}: DoRA is supported for linear layers only, not for {layer}.")
            values *= (self._adapter.read(parts["magnitude_vector"], shape[:1]) / values.norm(dim=1))[:, None]
        return values[part].clone() if isinstance(part, int) else values[part]

    def _factor(self, layer: str, *names: str) -> str:
        parts = self._changes.get(f"{layer}.weight", {})
        if (stored := next((parts[name] for name in names if name in parts), None)) is None:
            raise CheckpointError(f"{self._folder / ADAPTER_WEIGHTS} lacks lora_{names[0]} of {layer}.")
        return stored

    def _rank(self, layer: str) -> int:
        shape = self._adapter.shape(self._factor(layer, "A", "embedding_A"))
        return max(shape[0], 1) if shape else 1  # reading it then names what is wrong with its shape

    def _product(self, layer: str, prefix: str, shape: tuple[int, ...]) -> torch.Tensor:
        rank, kernel = self._rank(layer), shape[2:]  # a convolution's is in A
        a = self._adapter.read(self._factor(layer, f"{prefix}A"), (rank, *shape[1:]))
        b = self._adapter.read(self._factor(layer, f"{prefix}B"), (shape[0], rank, *[1] * len(kernel)))
        return (b.flatten(1) @ a.flatten(1)).reshape(shape)

    def _scaling(self, layer: str) -> float:
        config, rank = self._config, self._rank(layer)
        try:
            alphas = [it for key, it in (config.alpha_pattern or {}).items() if re.fullmatch(rf"(.*\.)?({key})", layer)]
        except re.error as error:
            raise CheckpointError(f"{self._folder / ADAPTER_CONFIG}: alpha_pattern is not valid: {error}.") from None
        return [*alphas, config.lora_alpha][0] / (math.sqrt(rank) if config.use_rslora else rank)
