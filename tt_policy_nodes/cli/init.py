"""`tt-policy init`: what a checkpoint needs of a robot, and a robot file for it."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Iterator
from pathlib import Path

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.cli.doctor import positive_seconds
from tt_policy_nodes.cli.options import path
from tt_policy_nodes.commissioning.calibration import read_calibration
from tt_policy_nodes.commissioning.draft import Draft
from tt_policy_nodes.commissioning.empty_keys import empty_keys
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.joint_mode import JOINT_MODES
from tt_policy_nodes.commissioning.survey import Survey, survey_bag, survey_live
from tt_policy_nodes.commissioning.template import described, draft_lines, open_data_config
from tt_policy_nodes.commissioning.urdf import read_urdf
from tt_policy_nodes.commissioning.zero import ZEROS
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import CheckpointError, ConfigError, gist, in_known_case
from tt_policy_nodes.files import write_text
from tt_policy_nodes.policy import Checkpoint, open_checkpoint
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.interface import FINE_TUNED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Nothing is commanded, and what is not certain is left empty. See docs/setup.md."
    add = parser.add_argument
    add("checkpoint", help="a GR00T checkpoint's folder or hub name")
    add("--embodiment", help=f"the one to write the file for (default: the only one, or {FINE_TUNED})")
    add("--data-config", help="for N1.5, the name of the data config that it was trained with")
    add("--tokenizer", help="a folder or hub name with Qwen's tokenizer, to store for later starts")
    add("-o", "--output", type=path, default=Path("robot.yaml"), help="default: %(default)s")

    add = parser.add_argument_group("the training data").add_argument
    add("--dataset", help="the LeRobot dataset's folder or hub name")
    add("--calibration", type=path, action="append", default=[], metavar="FILE", help="LeRobot's; one for each arm")
    add("--joint-mode", type=str.lower, choices=JOINT_MODES, help="range is -100..100 (default: what the data shows)")

    robot = parser.add_argument_group("the robot, by default the live one")
    add = robot.add_mutually_exclusive_group().add_argument
    add("--bag", help="look at a recording")
    add("--no-robot", action="store_true", help="look at no robot")
    add("--seconds", type=positive_seconds, default=3.0, help="how long to look (default: %(default)g)")
    add = robot.add_argument
    add("--urdf", type=path, metavar="FILE", help="in place of the one on robot_description")
    add("--namespace", default="/", help="of its joints and controllers, where there are several robots")
    add("--zero", type=str.lower, choices=ZEROS, help="its 0 rad: the middle of a joint's travel, or tick 2048")


def run(args: argparse.Namespace) -> int:
    checkpoint = open_checkpoint(args.checkpoint)
    print(f"{checkpoint.title} {checkpoint.version}".strip(), "in", checkpoint.folder)
    for tag in checkpoint.tags:
        print("", *_listing(checkpoint, tag), sep="\n")
    embodiment, data_config = _chosen(checkpoint, args)
    if args.output.exists():
        raise ConfigError(f"{args.output} exists and was left as it is. Name another file with -o.")

    print()
    draft = Draft(embodiment, _evidence(args))
    text = "\n".join(draft_lines(draft, data_config)) + "\n"
    _store_tokenizer(checkpoint, args.tokenizer)
    write_text(args.output, text)
    print(text, *(f"Warning: {warning}" for warning in draft.warnings), sep="\n")
    empty = empty_keys(args.output, checkpoint)
    left = f"Fill in {', '.join(empty)}." if empty else "Nothing is left to fill in."
    print(f"Wrote {args.output} for '{embodiment.tag}'. {left}")
    if empty and checkpoint.training_set and not args.dataset:
        print(f"The checkpoint was trained on {checkpoint.training_set}, which --dataset would read.")
    print(f"Check it with: {_doctor_command(args)}")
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


def _chosen(checkpoint: Checkpoint, args: argparse.Namespace) -> tuple[Embodiment, list[str]]:
    """With the robot file's lines for its data config."""
    tags, named = checkpoint.tags, args.embodiment or checkpoint.default_tag
    if not named:
        raise ConfigError(f"Choose one with --embodiment: {', '.join(tags) or 'the checkpoint has none'}.")
    tag = in_known_case(named, tags)
    data_config, fitting = args.data_config, checkpoint.data_configs(tag) if tag in tags else None
    if fitting is not None and not data_config:
        # Even a single one that fits may not be the one of training, so it is shown but left for the user to confirm.
        embodiment = checkpoint.outline(tag, fitting[0] if fitting else None)
        return embodiment, list(open_data_config(embodiment, fitting))
    return checkpoint.embodiment(tag, data_config), [f"data_config: {data_config}"] if data_config else []


def _evidence(args: argparse.Namespace) -> Evidence:
    return Evidence(
        dataset=Dataset(args.dataset) if args.dataset else None,
        calibration=read_calibration(args.calibration),
        urdf=read_urdf(args.urdf) if args.urdf else None,
        survey=None if args.no_robot else _survey(args),
        namespace=f"/{args.namespace.strip('/')}/".replace("//", "/"),
        joint_mode=args.joint_mode,
        zero=args.zero,
    )


def _survey(args: argparse.Namespace) -> Survey | None:
    if args.bag:
        with Bag(args.bag) as bag:
            survey = survey_bag(bag)
            for damage in bag.damage:
                print(f"Warning: {damage}")
        return survey
    try:
        from tt_policy_nodes.ros.peer import joined

        with joined("init", ["--ros-args", "--log-level", "error"]) as peer:
            print(f"Looking at the live robot for {args.seconds:g} s.\n", flush=True)
            survey = survey_live(peer, args.seconds)
    except (ImportError, OSError, ConfigError) as error:  # the checkpoint alone gives a file to fill in
        print(f"No live robot is looked at, because rclpy cannot be used ({gist(error)}). --bag needs no ROS.\n")
        return None
    if survey.is_empty:
        print("No robot was found. Start it in this ROS_DOMAIN_ID, or give --bag, to have its topics filled in.\n")
    return None if survey.is_empty else survey


def _store_tokenizer(checkpoint: Checkpoint, named: str | None) -> None:
    """The robot file needs none. A copy only spares the node a download at its first start."""
    try:
        if stored := checkpoint.store_tokenizer(named):
            print(f"Stored the tokenizer in {stored}.\n")
    except CheckpointError as error:
        if named:
            raise
        print(f"Warning: the node will need a tokenizer, and none was stored. {error}\n")


def _doctor_command(args: argparse.Namespace) -> str:
    options = [("--checkpoint", args.checkpoint), ("--robot", args.output), ("--dataset", args.dataset)]
    options += [*(("--calibration", file) for file in args.calibration), ("--bag", args.bag)]
    return shlex.join(["tt-policy", "doctor", *(str(word) for pair in options if pair[1] for word in pair)])
