"""`tt-policy init`: what a GR00T checkpoint needs of a robot, and a robot file to fill in."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from tt_policy_nodes.cli.robot_template import described, open_data_config, robot_file
from tt_policy_nodes.errors import CheckpointError, ConfigError
from tt_policy_nodes.files import write_text
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.checkpoint.metadata import MetadataFile
from tt_policy_nodes.groot.inputs.tokenizer import find_tokenizer

_FINE_TUNED = "new_embodiment"  # the tag that NVIDIA's fine-tuning gives a user's own robot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a GR00T checkpoint's folder or hub name")
    parser.add_argument("--embodiment", help=f"the one to write the file for (default: the only one, or {_FINE_TUNED})")
    parser.add_argument("--data-config", help="for N1.5, the name of the data config that it was trained with")
    parser.add_argument("--tokenizer", help="a folder or hub name with Qwen's tokenizer, to store for later starts")
    parser.add_argument("-o", "--output", type=Path, default=Path("robot.yaml"), help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    description = Description(args.checkpoint)
    tags, output = description.robots.tags, args.output.expanduser()
    print(f"GR00T {description.config.version} in {description.folder}")
    for tag in tags:
        print("", *_listing(description, tag), sep="\n")

    if args.embodiment is None and len(tags) != 1 and _FINE_TUNED not in tags:
        raise ConfigError(f"Choose one with --embodiment: {', '.join(tags) or 'the checkpoint has none'}.")
    tag = description.find_tag(args.embodiment or (_FINE_TUNED if _FINE_TUNED in tags else None))
    data_config = args.data_config
    if isinstance(description.robots, MetadataFile) and not data_config:
        # Even a single one that fits may not be the one of training, so it is shown but left for the user to confirm.
        fitting = description.robots.fitting_data_configs(tag)
        embodiment = description.robots.embodiment(tag, fitting[0] if fitting else description.robots.all_keys(tag))
        lines = robot_file(embodiment, open_data_config(embodiment, fitting))
    else:
        embodiment = description.embodiment(tag, data_config)
        lines = robot_file(embodiment, [f"data_config: {data_config}"] if data_config else [])

    if output.exists():
        raise ConfigError(f"{output} exists and was left as it is. Name another file with -o.")
    tokenizer = find_tokenizer(args.tokenizer, description.folder, description.config)
    if description.config.uses_qwen_tokenizer:
        print(f"\nStored the tokenizer in {tokenizer.store()}.")
    write_text(output, "\n".join(lines) + "\n")
    print(f"Wrote {output} for '{tag}'. Fill in its empty keys, and check it with `tt-policy doctor`.")
    return 0


def _listing(description: Description, tag: str) -> Iterator[str]:
    robots = description.robots
    try:
        embodiment = robots.embodiment(tag, robots.all_keys(tag) if isinstance(robots, MetadataFile) else None)
    except CheckpointError as error:
        yield f"{tag}: unusable. {error}"
        return
    if isinstance(robots, MetadataFile):
        yield f"{tag}: stock data configs that fit: {', '.join(robots.fitting_data_configs(tag)) or 'none'}"
    else:
        yield f"{tag}: {embodiment.rows} action rows, from frames {list(embodiment.video_history)}"
    yield f"  cameras: {', '.join(embodiment.cameras)}"
    for kind, keys in (("state", embodiment.state), ("action", embodiment.actions)):
        for name, key in keys.items():
            yield f"  {kind} {name}: {described(key)}"
