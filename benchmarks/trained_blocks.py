"""What the card's number formats cost on trained weights, as the relative error of each token against float32.

SigLIP 2 base is a smaller sibling of N1.5's and N1.6's vision tower, and SmolLM2 has Qwen3's layer without the head
norms. Both come from the hub and run through this package's own blocks. By default torch rounds as the card stores
and multiplies exactly, which gives a lower bound. With --card the card or its simulator computes.
"""

import argparse
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import safe_open
from tokenizers import Tokenizer

from tt_policy_nodes.backends.choice import open_backend
from tt_policy_nodes.backends.layers import Stream, Weights, padded, padding_mask
from tt_policy_nodes.backends.ops import MASKED, Precision
from tt_policy_nodes.backends.torch_ops import TorchOps
from tt_policy_nodes.groot.network.blocks import SIGLIP, Block
from tt_policy_nodes.groot.network.language import LanguageLayer

VISION, TEXT = "google/siglip2-base-patch16-224", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "<|im_start|>user\npick up the red cube from the table and put it into the bowl on the left<|im_end|>\n"
SMOL = SimpleNamespace(
    hidden_size=576,
    head_dim=64,
    intermediate_size=1536,
    num_attention_heads=9,
    num_key_value_heads=3,
    rms_norm_eps=1e-5,
)
HALF = Precision.HALF


def half(x):
    return x.bfloat16().float()


def block_float(weight):
    """bfloat8_b: each run of 16 outputs shares an exponent."""
    runs = weight.T.unflatten(1, (-1, 16))
    step = 2 ** (runs.abs().amax(2, keepdim=True).clamp_min(1e-30).log2().floor() - 6)
    return ((runs / step).round().clamp(-127, 127) * step).flatten(1).T


class Rounded(TorchOps):
    def __init__(self, weights, stream):
        super().__init__()
        self._round_weights, self._round_stream = weights, stream

    def make_linear(self, weight, bias, precision, activation=None):
        return super().make_linear(self._round_weights(weight), bias, precision, activation)

    def linear(self, x, layer):
        return half(super().linear(half(x), layer))

    def total(self, terms, gate=None):
        return self._round_stream(super().total(terms, gate))


def weights_of(name):
    file = safe_open(hf_hub_download(name, "model.safetensors"), "pt")

    def read(key, shape):
        if key.endswith(("q_norm.weight", "k_norm.weight")):
            return torch.ones(shape)
        scale = SMOL.head_dim**-0.5 if name == TEXT and "q_proj" in key else 1  # which Qwen3 has in its head norm
        return scale * half(file.get_tensor(key))  # GR00T's checkpoints are stored in bfloat16

    return Weights(read)


def stream_of(ops, x):
    return Stream(ops, ops.constant(padded(half(x), ops.aligned(len(x))), HALF))


def vision(photograph, depth, ops):
    weights = weights_of(VISION) / "vision_model"
    pixels = torch.from_numpy(np.array(Image.open(photograph).convert("RGB").resize((224, 224)))).permute(2, 0, 1)
    embedding = [weights.tensor(f"embeddings.patch_embedding.{part}") for part in ("weight", "bias")]
    x = torch.nn.functional.conv2d(pixels[None] / 127.5 - 1, *embedding, stride=16)[0].flatten(1).T
    stream, mask = stream_of(ops, x + weights.tensor("embeddings.position_embedding.weight")), padding_mask(ops, len(x))
    for index in range(depth):
        Block(ops, weights / "encoder.layers" / index, SIGLIP, 768, 12, 3072)(stream, 1, mask)
    return stream.normed(ops.make_norm(*weights.norm("post_layernorm", 768), SIGLIP.epsilon, HALF))


def language(depth, ops):
    weights = weights_of(TEXT) / "model"
    tokenizer = Tokenizer.from_file(hf_hub_download(TEXT, "tokenizer.json"))
    ids = list((tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode(PROMPT).ids)
    stream, rows = stream_of(ops, weights.tensor("embed_tokens.weight")[ids]), ops.aligned(len(ids))
    angles = (torch.arange(rows)[:, None] / 100000 ** (torch.arange(32) / 32)).repeat(1, 2)
    mask, *rotation = (
        ops.constant(x, HALF) for x in (torch.full((rows, rows), MASKED).triu(1), angles.cos(), angles.sin())
    )
    ops.attention = lambda *given: type(ops).attention(ops, *given[:5])  # without the head norms
    for index in range(depth):
        LanguageLayer(ops, weights / "layers" / index, SMOL)(stream, mask, rotation)
    return stream.normed(ops.make_norm(None, None, SMOL.rms_norm_eps, HALF, rms=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph")
    parser.add_argument("--layers", type=int, default=12, choices=range(1, 13))
    parser.add_argument("--card", action="store_true")
    args = parser.parse_args()
    if args.card:
        backend = open_backend("ttnn", 0, False, None)
        from tt_policy_nodes.backends.card.comparison import read_back
        from tt_policy_nodes.backends.card.ops import StockOps

        ways = {"accurate": backend.ops, "stock operations": StockOps(backend.ops.device, False)}
    else:
        read_back = torch.clone
        ways = {
            "accurate": Rounded(half, torch.clone),
            "with a bfloat16 stream": Rounded(half, half),
            "fast": Rounded(block_float, torch.clone),
        }
    with torch.inference_mode():
        for name, network in {VISION: partial(vision, args.photograph), TEXT: language}.items():
            exact = network(args.layers, TorchOps())
            for way, ops in ways.items():
                errors = (read_back(network(args.layers, ops))[: len(exact)] - exact).norm(dim=1) / exact.norm(dim=1)
                print(f"{name}, {way}: {errors.mean():.4f}, and {errors.max():.4f} at the worst token", flush=True)
    if args.card:
        backend.close()
