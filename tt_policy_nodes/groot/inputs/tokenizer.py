"""Qwen's byte-level BPE, which GR00T's checkpoints use and do not hold."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import cache_folder, model_folder, read_json, refuse_lfs_pointer, write_text
from tt_policy_nodes.groot.checkpoint.config import GrootConfig

HUB_NAME = "Qwen/Qwen3-1.7B"  # not gated
_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN_SAMPLE = "You are a helpful assistant.\n", [2610, 525, 264, 10950, 17847, 624]


def tokenizer_json(vocabulary: Mapping[str, int], merges: Sequence[Any]) -> str:
    """A `tokenizer.json` without added tokens, so that no instruction can spell a special token."""
    split = {"type": "Split", "pattern": {"Regex": _PIECES}, "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
        }
    )


class TextTokenizer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            tokenizer: Any = Tokenizer.from_str(tokenizer_json(*_vocabulary_and_merges(folder)))
            # Version 1.0 added this step, and has no release for Python 3.10.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except CheckpointError:
            raise
        except Exception as error:  # which is all that tokenizers 0.x raises
            raise CheckpointError(f"The tokenizer in {folder} cannot be read: {error}") from error

    def __call__(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def store(self) -> Path:
        """Keep a copy where `find_tokenizer` looks before it asks the hub."""
        write_text(_stored_folder() / "tokenizer.json", tokenizer_json(*_vocabulary_and_merges(self.folder)))
        return _stored_folder()


def find_tokenizer(named: str | os.PathLike[str] | None, checkpoint: Path, config: GrootConfig) -> TextTokenizer:
    """The one that is named, else the checkpoint's own, else the one that `tt-policy init` stored, else the hub's."""
    places = [checkpoint, _stored_folder()] if config.uses_qwen_tokenizer else [checkpoint]
    folder = None if named else next(filter(_has_tokenizer, places), None)
    if folder is None and not named and not config.uses_qwen_tokenizer:
        raise CheckpointError(f"{checkpoint / 'tokenizer.json'} is missing, and this backbone does not use Qwen's.")
    try:
        folder = folder or model_folder(named or HUB_NAME, ["tokenizer.json", "vocab.json", "merges.txt"])
    except CheckpointError as error:
        raise CheckpointError(
            f"No tokenizer: {error} Set `tokenizer` to a folder with the tokenizer.json of any Qwen3 model."
        ) from error
    tokenizer = TextTokenizer(folder)
    if config.uses_qwen_tokenizer and tokenizer(_QWEN_SAMPLE[0]) != _QWEN_SAMPLE[1]:
        raise CheckpointError(
            f"The tokenizer in {folder} is not Qwen's. Use that of any Qwen3 model, such as {HUB_NAME}."
        )
    return tokenizer


def _stored_folder() -> Path:
    return cache_folder() / "tokenizer"


def _has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer.json").exists() or (folder / "vocab.json").exists()


def _vocabulary_and_merges(folder: Path) -> tuple[dict[str, int], list[Any]]:
    if not _has_tokenizer(folder):
        raise CheckpointError(f"{folder} holds neither tokenizer.json nor vocab.json with merges.txt.")
    if (folder / "tokenizer.json").exists():
        model = read_json(folder / "tokenizer.json")["model"]
        return model["vocab"], model["merges"]
    refuse_lfs_pointer(folder / "merges.txt")
    lines = (folder / "merges.txt").read_text("utf-8-sig").splitlines()
    return read_json(folder / "vocab.json"), [
        line.split(" ") for line in lines if line and not line.startswith("#version")
    ]
