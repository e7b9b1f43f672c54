"""`tt-policy export`."""

from __future__ import annotations

import argparse
import logging
import math
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from tt_policy_nodes.cli import options
from tt_policy_nodes.errors import ConfigError, InputError, require_extra

if TYPE_CHECKING:
    from tt_policy_nodes.control.robot import Robot
    from tt_policy_nodes.policy.embodiment import Embodiment
    from tt_policy_nodes.replay.arguments import NodeSetup

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--ros-args, last, takes -r FROM:=TO and -r __ns:=NAMESPACE as a live node does. The exit status is 0 if every "
        "bag was exported whole, 1 if one is damaged or gave no episode, and 2 if nothing was exported."
    )
    add = parser.add_argument
    add("bags", nargs="+", type=options.path, metavar="BAG", help="a bag's folder or file, or a folder of bags")
    add("--robot", metavar="FILE", help="the robot file, unless a parameter file names it")
    add("-o", "--output", type=options.path, required=True, metavar="FOLDER", help="a new dataset, or one that fits")
    add("--instruction", default="", metavar="TEXT", help="for every row; by default the bag's")
    add("--checkpoint", help="for the order and widths of its keys; by default those of the robot file")
    add("--format", choices=("v3.0", "v2.1"), default="auto", help="by default the dataset's, or else v3.0")
    add("--codec", choices=("h264", "av1"), default="auto", help="by default the dataset's, or else h264")
    add("--whole", action="store_true", help="also the times in which the policy was not enabled")
    add("--start", type=float, default=0.0, metavar="SECONDS", help="from each bag's beginning")
    add("--end", type=float, default=math.inf, metavar="SECONDS", help="likewise")
    add("--params-file", action="append", default=[], metavar="FILE", help="the node's parameters; may be repeated")
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    require_extra("datasets", "Exporting", "av", "pyarrow")
    if not 0 <= args.start < args.end:
        raise ConfigError("--start must not be negative, and --end must be after it.")

    from tqdm.contrib.logging import logging_redirect_tqdm

    from tt_policy_nodes.control.cuts import cut_embodiment
    from tt_policy_nodes.control.robot_file import load_robot
    from tt_policy_nodes.datasets.folder import DatasetError
    from tt_policy_nodes.policy.registry import read_embodiment
    from tt_policy_nodes.replay.arguments import node_setups
    from tt_policy_nodes.replay.bag_folders import find_bags
    from tt_policy_nodes.replay.export import embodiment_of

    (setup,) = node_setups(args.params_file, args.ros_args, ["policy"])
    if not (robot_file := args.robot or setup.values.get("robot")):
        raise ConfigError("Give --robot, or a --params-file that sets 'robot' for groot_policy.")
    robot = load_robot(str(robot_file))
    if checkpoint := args.checkpoint or setup.values.get("checkpoint"):
        embodiment = cut_embodiment(robot, read_embodiment(str(checkpoint), robot.embodiment, robot.data_config))
    else:
        embodiment = embodiment_of(robot)

    bags, results = list(find_bags(args.bags, [args.output]).values()), []
    with logging_redirect_tqdm():
        for path in bags:
            try:
                results.append(_export(path, args, robot, embodiment, setup))
            except InputError as error:
                if len(bags) == 1 or isinstance(error, DatasetError):  # the next bag would meet that too
                    raise
                log.error("%s", error)
    if not results:
        raise InputError("No bag gave an episode.")
    episodes, rows, whole = map(sum, zip(*results, strict=True))
    print(f"Added {episodes} episode{'s' * (episodes != 1)} with {rows} rows to {args.output}.")
    return 0 if whole == len(bags) else 1


def _export(
    path: Path, args: argparse.Namespace, robot: Robot, embodiment: Embodiment, setup: NodeSetup
) -> tuple[int, int, bool]:
    """Gives the episodes, their rows, and whether all of the bag could be read."""
    from tqdm import tqdm

    from tt_policy_nodes.bags.reader import FOR_EVER, Bag
    from tt_policy_nodes.datasets.writer import DatasetWriter
    from tt_policy_nodes.messages.codec import SECOND
    from tt_policy_nodes.replay.export import BagExport
    from tt_policy_nodes.terminal import one_line

    with Bag(path) as bag:
        if args.start * SECOND > bag.end - bag.start:
            raise InputError(f"{path} is {(bag.end - bag.start) / SECOND:.1f} s long, and --start is {args.start:g}.")
        start, stop = (min(bag.start + round(min(it * SECOND, FOR_EVER)), FOR_EVER) for it in (args.start, args.end))
        export = BagExport(bag, robot, embodiment, setup, args.instruction, args.whole)
        layout = "{desc} {percentage:3.0f}% |{bar}| {remaining} left"
        with (
            closing(DatasetWriter(args.output, export.contents, args.format, args.codec)) as writer,
            tqdm(
                desc=one_line(path.name), total=min(stop, bag.end) - start, bar_format=layout, disable=None, leave=False
            ) as bar,
        ):
            sink = export.run(writer, start, stop, lambda time: bar.update(max(time - start - bar.n, 0)))
        for damage in bag.damage:
            log.warning("Warning: in %s, %s", path, damage)
        return sink.episodes, sink.rows, not bag.damage
