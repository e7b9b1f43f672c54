"""All layers of a GR00T checkpoint that one embodiment uses, ready on a back end. They know no shapes yet."""

from __future__ import annotations

from tqdm import tqdm

from tt_policy_nodes.backends.layers import Weights
from tt_policy_nodes.backends.ops import Ops
from tt_policy_nodes.groot.checkpoint.config import GrootConfig
from tt_policy_nodes.groot.network.action_head import PREFIX, ActionHead
from tt_policy_nodes.groot.network.language import Adapter, LanguageLayer, rms_norm
from tt_policy_nodes.groot.network.towers import QwenTower, SiglipTower
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.tensors import TensorSource


class GrootModel:
    def __init__(self, ops: Ops, tensors: TensorSource, config: GrootConfig, embodiment: Embodiment) -> None:
        self.ops, self.config, text = ops, config, config.backbone.text_config
        weights, qwen3_vl = Weights(tensors.read), config.release.qwen3_vl
        backbone = weights / config.release.backbone_prefix
        language = backbone / ("model.language_model" if qwen3_vl else "language_model.model")
        output_head = backbone / ("lm_head" if qwen3_vl else "language_model.lm_head")
        vision_layers = config.backbone.vision_config.depth
        total = vision_layers + config.select_layer + config.head.diffusion_model_cfg.num_layers
        title = f"Loading GR00T {config.version}"
        with tqdm(total=total, desc=title, unit="layer", delay=2, mininterval=2) as progress:
            self.tower = (QwenTower if qwen3_vl else SiglipTower)(ops, backbone, config)
            progress.update(vision_layers)
            table = f"{language.prefix}embed_tokens.weight"
            if table not in tensors and (tied := f"{output_head.prefix}weight") in tensors:
                table = tied  # either may be left out
            self.embed_tokens = tensors.read(table, (text.vocab_size, text.hidden_size), widen=False)  # on the host
            self.layers = []
            for index in range(config.select_layer):
                self.layers.append(LanguageLayer(ops, language / "layers" / index, text))
                progress.update()
            self.last_norm = None if qwen3_vl else rms_norm(ops, language.tensor("norm.weight", text.hidden_size), text)
            self.adapter = Adapter(ops, weights / PREFIX, config.head)
            self.head = ActionHead(ops, tensors, config, embodiment, progress.update)
