"""`tt-policy init`: what a checkpoint needs of a robot, and a robot file to fill in."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from tt_policy_nodes.cli.robot_template import described, open_data_config, robot_file
from tt_policy_nodes.errors import CheckpointError, ConfigError, in_known_case
from tt_policy_nodes.files import write_text
from tt_policy_nodes.policy import Checkpoint, open_checkpoint

_FINE_TUNED = "new_embodiment"  # the tag that NVIDIA's fine-tuning gives a user's own robot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a GR00T checkpoint's folder or hub name")
    parser.add_argument("--embodiment", help=f"the one to write the file for (default: the only one, or {_FINE_TUNED})")
    parser.add_argument("--data-config", help="for N1.5, the name of the data config that it was trained with")
    parser.add_argument("--tokenizer", help="a folder or hub name with Qwen's tokenizer, to store for later starts")
    parser.add_argument("-o", "--output", type=Path, default=Path("robot.yaml"), help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    checkpoint = open_checkpoint(args.checkpoint)
    tags, output = checkpoint.tags, args.output.expanduser()
    print(f"{checkpoint.title} {checkpoint.version}".strip(), "in", checkpoint.folder)
    for tag in tags:
        print("", *_listing(checkpoint, tag), sep="\n")

    if not args.embodiment and len(tags) != 1 and _FINE_TUNED not in tags:
        raise ConfigError(f"Choose one with --embodiment: {', '.join(tags) or 'the checkpoint has none'}.")
    tag = in_known_case(args.embodiment or (_FINE_TUNED if _FINE_TUNED in tags else tags[0]), tags)
    data_config, fitting = args.data_config, checkpoint.data_configs(tag) if tag in tags else None
    if fitting is not None and not data_config:
        # Even a single one that fits may not be the one of training, so it is shown but left for the user to confirm.
        embodiment = checkpoint.outline(tag, fitting[0] if fitting else None)
        lines = robot_file(embodiment, open_data_config(embodiment, fitting))
    else:
        embodiment = checkpoint.embodiment(tag, data_config)
        lines = robot_file(embodiment, [f"data_config: {data_config}"] if data_config else [])

    if output.exists():
        raise ConfigError(f"{output} exists and was left as it is. Name another file with -o.")
    if stored := checkpoint.store_tokenizer(args.tokenizer):
        print(f"\nStored the tokenizer in {stored}.")
    write_text(output, "\n".join(lines) + "\n")
    print(f"Wrote {output} for '{tag}'. Fill in its empty keys, and check it with `tt-policy doctor`.")
    return 0


def _listing(checkpoint: Checkpoint, tag: str) -> Iterator[str]:
    try:
        embodiment = checkpoint.outline(tag)
    except CheckpointError as error:
        yield f"{tag}: unusable. {error}"
        return
    if (fitting := checkpoint.data_configs(tag)) is not None:
        yield f"{tag}: stock data configs that fit: {', '.join(fitting) or 'none'}"
    else:
        yield f"{tag}: {embodiment.rows} action rows, from frames {list(embodiment.video_history)}"
    yield f"  cameras: {', '.join(embodiment.cameras)}"
    for kind, keys in (("state", embodiment.state), ("action", embodiment.actions)):
        for name, key in keys.items():
            yield f"  {kind} {name}: {described(key)}"
