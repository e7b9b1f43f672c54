"""`tt-policy init`: what a checkpoint needs of a robot, and a robot file to fill in."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from tt_policy_nodes.errors import CheckpointError, ConfigError, in_known_case
from tt_policy_nodes.files import write_text
from tt_policy_nodes.policy import Checkpoint, open_checkpoint
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey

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
    print(f"Wrote {output} for '{embodiment.tag}'. Fill in its empty keys, and check it with `tt-policy doctor`.")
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
        frames = list(embodiment.action_frames)
        due = "" if frames == list(range(len(frames))) else f" at frames {frames}"
        yield f"{tag}: {embodiment.rows} action rows{due}, from frames {list(embodiment.video_history)}"
    yield f"  cameras: {', '.join(embodiment.cameras)}"
    for kind, keys in (("state", embodiment.state), ("action", embodiment.actions)):
        for name, key in keys.items():
            yield f"  {kind} {name}: {described(key)}"


def described(key: StateKey) -> str:
    ranges = ", ".join(f"{low:.4g}..{high:.4g}" for low, high in zip(key.low, key.high, strict=True))
    pose = f", a pose as {key.pose_format}" if isinstance(key, ActionKey) and key.pose_format else ""
    steps = ", steps from row to row" if isinstance(key, ActionKey) and key.steps else ""
    return f"{key.width} value(s){pose}{steps}, in training {ranges}"


def _name(text: str) -> str:
    """Quoted where YAML would read it as something else."""
    plain = text.isidentifier() and text.lower() not in ("yes", "no", "on", "off", "true", "false", "null")
    return text if plain else json.dumps(text)


def open_data_config(embodiment: Embodiment, fitting: list[str]) -> Iterator[str]:
    yield "# N1.5 does not record the keys, their order or their normalisation. Give those of training."
    yield f"data_config:  # a stock name (these fit: {', '.join(fitting) or 'none'}), or your own:"
    yield f"#  cameras: [{', '.join(map(_name, embodiment.cameras))}]"
    for kind, keys in (("state", embodiment.state), ("actions", embodiment.actions)):
        yield f"#  {kind}: {{{', '.join(f'{_name(name)}: min_max' for name in keys)}}}"


def robot_file(embodiment: Embodiment, data_config: Iterable[str]) -> list[str]:
    """What cannot be known is left empty, which the robot file's reader refuses: a guess could move a machine."""
    lines = [
        "# Fill in every empty key. docs/robot.md of tt_policy_nodes explains these and the optional ones.",
        "version: 1",
        f"embodiment: {_name(embodiment.tag)}",
        "fps:  # of the training data, which the checkpoint does not record",
        *data_config,
        "",
        "cameras:",
    ]
    for name in embodiment.cameras:
        size = f" {list(embodiment.camera_sizes[name])}" if name in embodiment.camera_sizes else ""
        lines += [f"  {_name(name)}:", "    topic:  # Image or CompressedImage", f"    size:{size}  # [width, height]"]
    lines += ["", "state:"]
    poses = {key.reference: key.pose_format for key in embodiment.actions.values() if key.pose_format}
    for name, key in embodiment.state.items():
        lines.append(f"  {_name(name)}:  # {described(key)}")
        if name in poses:
            lines += ["    topic:  # PoseStamped", f"    pose: {poses[name]}  # DROID's data needs xyz_rot6d_droid"]
        else:
            lines += [
                "    topic: /joint_states",
                f"    joints:  # {key.width} name(s), in the order of the training data",
                "    unit:  # of the training data: radians or degrees; or give scale and offset instead",
            ]
    lines += ["", "# A key without a topic of its own is only published in ~/action_chunk.", "actions:"]
    for name, action in embodiment.actions.items():
        lines.append(f"  {_name(name)}:  # {described(action)}")
        if action.pose_format:
            lines.append("    # pose_topic:")
        else:
            lines.append("    # trajectory_topic:  # or command_topic, twist_topic, gripper_action")
    return lines
