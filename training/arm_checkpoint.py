"""All of the toy GR00T's checkpoint but its weights. It is an N1.6, the release that takes the smallest images."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from training.arm_demonstrations import ROWS, UNITS, Samples
from training.fitting import WIDTH
from tt_policy_nodes.demo.arm_body import COLOURS, JOINTS
from tt_policy_nodes.demo.arm_world import EMBODIMENT
from tt_policy_nodes.groot.inputs.tokenizer import tokenizer_json

_SPECIAL_TOKENS = ("im_start", "im_end", "vision_start", "vision_end", "image")
_WORDS = ("system", "You", " are", " a", " helpful", " assistant", "user", "<image", "reach", " the", " block")


def write_description(folder: Path, samples: Samples) -> None:
    def modality(keys: list[str], rows: int = 1, **more: object) -> dict[str, object]:
        return {"modality_keys": keys, "delta_indices": list(range(rows)), **more}

    vocabulary, merges = _byte_pairs([*_WORDS, *(f" {colour}" for colour in COLOURS)])
    keys, layer = ["single_arm", "gripper"], {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH}
    measured, commands = samples.measured * UNITS, samples.commands * UNITS
    files = {
        "config.json": {
            "model_type": "Gr00tN1d6",
            "select_layer": 2,
            "action_horizon": ROWS,
            "max_seq_len": ROWS,
            "max_state_dim": len(JOINTS),
            "max_action_dim": len(JOINTS),
            "max_num_embodiments": 1,
            "backbone_embedding_dim": WIDTH,
            "hidden_size": WIDTH,
            "input_embedding_dim": WIDTH,
            "diffusion_model_cfg": {
                "num_layers": 4,
                "num_attention_heads": 2,
                "attention_head_dim": WIDTH // 2,
                "interleave_self_attention": True,
            },
        },
        "backbone_config.json": {
            "vision_config": {**layer, "num_hidden_layers": 1, "num_attention_heads": 2, "num_patches": 36},
            "text_config": {**layer, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
            | {"vocab_size": len(vocabulary) + len(_SPECIAL_TOKENS)},
            **{f"{name}_token_id": number for number, name in enumerate(_SPECIAL_TOKENS, len(vocabulary))},
        },
        "processor_config.json": {
            "processor_kwargs": {
                "use_albumentations": True,
                "shortest_image_edge": 56,
                "crop_fraction": 1.0,
                "use_relative_action": True,
                "modality_configs": {
                    EMBODIMENT: {
                        "video": modality(["front"]),
                        "state": modality(keys),
                        "action": modality(keys, ROWS, action_configs=[{"rep": "RELATIVE"}, {"rep": "ABSOLUTE"}]),
                    }
                },
            }
        },
        "statistics.json": {
            EMBODIMENT: {
                "state": {"single_arm": _statistics(measured[:, :5]), "gripper": _statistics(measured[:, 5:])},
                "action": {"single_arm": _statistics(commands[:, 0, :5]), "gripper": _statistics(commands[:, 0, 5:])},
                "relative_action": {"single_arm": _statistics((commands - measured[:, None])[..., :5])},
            }
        },
        "embodiment_id.json": {EMBODIMENT: 0},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=None if name == "statistics.json" else 1) + "\n")
    (folder / "tokenizer.json").write_text(tokenizer_json(vocabulary, merges) + "\n")


def _statistics(values: np.ndarray) -> dict[str, list[float]]:
    low, q01, q99, high = np.quantile(values, [0, 0.01, 0.99, 1], axis=0)
    found = {"min": low, "max": high, "q01": q01, "q99": q99, "mean": values.mean(axis=0), "std": values.std(axis=0)}
    return {name: array.round(3).tolist() for name, array in found.items()}


def _byte_pairs(words: list[str]) -> tuple[dict[str, int], list[list[str]]]:
    """Byte-level BPE with a token for each of these words."""
    printable, others = {*range(33, 127), *range(161, 173), *range(174, 256)}, iter(range(256, 512))
    alphabet = [chr(byte if byte in printable else next(others)) for byte in range(256)]
    merges: list[list[str]] = []
    for word in words:
        parts = [alphabet[byte] for byte in word.encode()]
        while len(parts) > 1:
            pairs = [parts[index : index + 2] for index in range(len(parts) - 1)]
            if not any(pair in merges for pair in pairs):
                merges.append(pairs[0])
            index = pairs.index(next(merge for merge in merges if merge in pairs))
            parts[index : index + 2] = ["".join(pairs[index])]
    tokens = dict.fromkeys([*alphabet, *map("".join, merges)])
    return {token: number for number, token in enumerate(tokens)}, merges
