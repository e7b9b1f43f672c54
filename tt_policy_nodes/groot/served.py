"""The device's half of `GrootPolicy`: token ids, resized images and the normalised state in, normalised actions out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tt_policy_nodes.backends.ops import Ops
from tt_policy_nodes.device.kinds import Plain, Run
from tt_policy_nodes.device.threads import without_workers
from tt_policy_nodes.errors import CheckpointError, InputError
from tt_policy_nodes.groot.checkpoint.config import BASE_CONFIG, GrootConfig, read_config
from tt_policy_nodes.groot.network.forward import GrootNetwork
from tt_policy_nodes.groot.network.model import GrootModel
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.lora import MergedTensors
from tt_policy_nodes.policy.tensors import TensorFiles

IS_URGENT = False

# Each network's last prompt and its inputs. A back end does not upload the same objects again.
_prompts: WeakKeyDictionary[GrootNetwork, tuple[Sequence[int], dict[str, torch.Tensor]]] = WeakKeyDictionary()


def read(settings: Plain) -> Callable[[Ops], GrootNetwork]:
    folder, base = Path(settings["source"]), Path(settings["base"]) if "base" in settings else None
    config = read_config(folder, base)
    tensors = MergedTensors(TensorFiles(base), folder) if base else _own_tensors(folder, config)
    robot = Embodiment(cameras=(), video_history=(), state={}, actions={}, **settings["embodiment"])
    sizes = [(height, width) for height, width in settings["image_sizes"]]
    return lambda ops: GrootNetwork(GrootModel(ops, tensors, config, robot), sizes, settings["most_text_tokens"])


def _own_tensors(folder: Path, config: GrootConfig) -> TensorFiles:
    if not config.is_lerobots:
        return TensorFiles(folder)
    advice = (
        f"If its base model was not NVIDIA's {config.version}, lay that model's config.json beside it as {BASE_CONFIG}."
    )
    tensors, head = TensorFiles(folder, prefix="_groot_model.", advice=advice), config.head
    # The sizes are assumed. Reading checks every shape, but would not miss a further layer.
    depths = {
        "visual.blocks" if config.release.qwen3_vl else "encoder.layers": config.backbone.vision_config.depth,
        "language_model.layers" if config.release.qwen3_vl else "language_model.model.layers": config.select_layer,
        "vl_self_attention.transformer_blocks": head.vl_self_attention_cfg.num_layers
        if head.vl_self_attention_cfg
        else 0,
        "model.transformer_blocks": head.diffusion_model_cfg.num_layers,
    }
    for layers, depth in depths.items():
        if any(f".{layers}.{depth}." in name for name in tensors.names):
            raise CheckpointError(f"The weights in {folder} have more than {depth} of {layers}. {advice}")
    return tensors


def facts(network: GrootNetwork) -> Plain:
    head = network.model.head
    return {"vocabulary": len(network.model.embed_tokens), "noise_shape": (head.horizon, head.columns)}


def check(settings: Plain, network: GrootNetwork, request: Plain) -> None:
    found = [(image.dtype.name, image.shape) for image in request["images"]]
    if found != (wanted := [("uint8", (*size, 3)) for size in settings["image_sizes"]]):
        raise InputError(f"The images are {found}, and the model was loaded for {wanted}.")
    ids = np.array(request["ids"])
    if (
        ids.min() < 0
        or np.count_nonzero(ids != network.model.config.backbone.image_token_id) > settings["most_text_tokens"]
    ):
        raise InputError("The prompt has a negative id, or more text than the model was loaded for.")


@without_workers()
def infer(network: GrootNetwork, request: Plain, run: Run) -> Plain:
    if (prompt := _prompts.get(network)) is None or prompt[0] != request["ids"]:
        prompt = _prompts[network] = request["ids"], network.prompt_inputs(request["ids"])
    start = request["start"]
    call = network.call(prompt[1], request["images"], request["state"], start, request["velocity_weights"])
    return {"actions": run(call)["actions"][: len(start)].numpy()}
