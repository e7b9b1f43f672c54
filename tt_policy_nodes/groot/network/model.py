"""All layers of a GR00T checkpoint that one embodiment uses, ready on a back end. They know no shapes yet."""

from __future__ import annotations

from collections.abc import Callable

from tqdm import tqdm

from tt_policy_nodes.backends.layers import Weights
from tt_policy_nodes.backends.ops import Ops
from tt_policy_nodes.groot.checkpoint.config import GrootConfig
from tt_policy_nodes.groot.network.action_head import PREFIX, ActionHead
from tt_policy_nodes.groot.network.language import Adapter, LanguageLayer, rms_norm
from tt_policy_nodes.groot.network.towers import QwenTower, SiglipTower
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.tensors import TensorSource

# For each release: the backbone's prefix, its tower, and the language model and output head below that prefix.
_BACKBONES: dict[str, tuple[str, Callable[[Ops, Weights, GrootConfig], SiglipTower | QwenTower], str, str]] = {
    "N1.5": ("backbone.eagle_model", SiglipTower, "language_model.model", "language_model.lm_head"),
    "N1.6": ("backbone.model", SiglipTower, "language_model.model", "language_model.lm_head"),
    "N1.7": ("backbone.model", QwenTower, "model.language_model", "lm_head"),
}


class GrootModel:
    def __init__(self, ops: Ops, tensors: TensorSource, config: GrootConfig, embodiment: Embodiment) -> None:
        self.ops, self.config, text = ops, config, config.backbone.text_config
        prefix, tower, language_name, output_head = _BACKBONES[config.version]
        weights = Weights(tensors.read)
        language = weights / prefix / language_name
        vision_layers = config.backbone.vision_config.depth
        total = vision_layers + config.select_layer + config.head.diffusion_model_cfg.num_layers
        with tqdm(
            total=total, desc=f"Loading GR00T {config.version}", unit="layer", delay=2, mininterval=2
        ) as progress:
            self.tower = tower(ops, weights / prefix, config)
            progress.update(vision_layers)
            table = f"{language.prefix}embed_tokens.weight"
            if table not in tensors and (tied := f"{prefix}.{output_head}.weight") in tensors:
                table = tied  # either may be left out
            self.embed_tokens = tensors.read(table, (text.vocab_size, text.hidden_size), widen=False)  # on the host
            self.layers = []
            for index in range(config.select_layer):
                self.layers.append(LanguageLayer(ops, language / "layers" / index, text))
                progress.update()
            self.last_norm = (
                None
                if config.version == "N1.7"
                else rms_norm(ops, language.tensor("norm.weight", text.hidden_size), text)
            )
            self.adapter = Adapter(ops, weights / PREFIX, config.head)
            self.head = ActionHead(ops, tensors, config, embodiment, progress.update)
