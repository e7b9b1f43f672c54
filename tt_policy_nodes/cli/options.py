"""Options that several commands have."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tt_policy_nodes.errors import ConfigError

if TYPE_CHECKING:
    from tt_policy_nodes.scoring.limits import Limits
    from tt_policy_nodes.scoring.measures import Quantity


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_parameter_files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--params-file", action="append", default=[], metavar="FILE", help="a ROS parameter file; may be repeated")
    add("--data-path", metavar="FOLDER", help="for $(var data_path) in the planner's files; by default Autoware's")
    parser.set_defaults(ros_args=[])


def ros_arguments(args: argparse.Namespace) -> list[str]:
    return [*(["--data-path", args.data_path] if args.data_path else []), *args.ros_args]


def add_limits_and_verdict(
    parser: argparse.ArgumentParser, example: str = "clearance=0.5", page: str = "a picture of each worst moment"
) -> None:
    add = parser.add_argument_group("the verdict").add_argument
    add(
        "--limit",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help=f"as {example}; none lifts one; may be repeated",
    )
    add("--limits", action="append", default=[], metavar="FILE", help="a YAML file of them, over which --limit wins")
    add("--report", type=path, metavar="FILE.html", help=f"write a page with {page}")
    add("--json", type=path, metavar="FILE", help="write the verdict as JSON")
    add("--junit", type=path, metavar="FILE", help="write the verdict as JUnit XML")


def limits(args: argparse.Namespace, known: Mapping[str, Quantity]) -> Limits:
    from tt_policy_nodes.scoring.limits import read_limits, typed_limits

    found: Limits = {}
    for file in args.limits:
        found |= read_limits(file, known)
    for text in args.limit:
        name, is_split, size = text.partition("=")
        if not is_split:
            raise ConfigError(f"--limit takes NAME=SIZE, not '{text}'. For a file, write --limits.")
        found |= typed_limits({name.removesuffix(":"): size or None}, known, "--limit")
    return found


def add_fleet(parser: argparse.ArgumentParser, noun: str = "bags") -> None:
    add = parser.add_argument_group(f"several {noun}").add_argument
    add("--ray-address", metavar="HOST:PORT", help="of a Ray cluster, or auto; by default a local Ray is started")
    add("--workers", type=_count, metavar="N", help="by default one for each card, GPU or else machine; 0 uses no Ray")
    add("--fresh", action="store_true", help="take no verdict from an earlier run")


def check_fleet(args: argparse.Namespace) -> None:
    if args.ray_address and args.workers == 0:
        raise ConfigError("--workers 0 uses no Ray, and --ray-address names one. Keep one of them.")


def named_bags(args: argparse.Namespace, *skipped: Path | None) -> tuple[dict[str, Path], bool]:
    """The bags by name, and whether the user gave one and not a fleet."""
    from tt_policy_nodes.replay.bag_folders import find_bags

    if not any(bag.exists() for bag in args.bags):
        raise ConfigError(f"The bag {args.bags[0]} does not exist.")
    check_fleet(args)
    bags = find_bags(args.bags, skipped)
    return bags, len(args.bags) == 1 and list(bags.values()) in (args.bags, [args.bags[0].parent])


def show(result: object) -> None:
    from tqdm import tqdm

    with tqdm.external_write_mode():
        print(result, flush=True)


def _count(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)
