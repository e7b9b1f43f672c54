"""`tt-policy replay`."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tt_policy_nodes.cli import options
from tt_policy_nodes.errors import ConfigError

if TYPE_CHECKING:
    from tt_policy_nodes.replay import Result
    from tt_policy_nodes.replay.verdict_files import VerdictFiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--ros-args, last, takes -r FROM:=TO and -p NAME:=VALUE as a live node does. "
        "The exit status is 0 if every bag passes, 1 if one does not, and 2 if nothing could be replayed."
    )
    add = parser.add_argument
    add(
        "bags",
        nargs="+",
        type=options.path,
        metavar="BAG",
        help="a bag's folder or its .mcap or .db3 file, or a folder of bags",
    )
    options.add_parameter_files(parser)
    add("--node", action="append", default=[], metavar="NODE", help="policy or planner, for `/**` files")
    add("-o", "--output", type=options.path, metavar="OUT_BAG", help="a new bag; for several bags, a folder of them")
    add("--start", type=float, default=0.0, metavar="SECONDS", help="from the bag's beginning")
    add("--end", type=float, default=math.inf, metavar="SECONDS", help="from the bag's beginning")
    add("--latency", type=float, default=0.0, metavar="SECONDS", help="that an inference takes on the bag's clock")

    add = parser.add_argument_group("the verdict").add_argument
    add(
        "--expect",
        type=options.path,
        metavar="BAG",
        help="an earlier output or a recording; for several bags, their folder",
    )
    add("--expect-motion", action="store_true", help="compare with the measured motion, by default that in BAG itself")
    add(
        "--tolerance",
        action="append",
        default=[],
        type=_tolerance,
        metavar="[NAME=]SIZE",
        help="for an action group, `trajectory`, `speed` and so on, or for all; may be repeated; inf leaves one out",
    )
    add("--horizon", type=float, default=math.inf, metavar="SECONDS", help="compare only so far into each prediction")
    add(
        "--report",
        type=options.path,
        metavar="FILE.html",
        help="write a page with plots and pictures; for several bags, an index",
    )
    add("--json", type=options.path, metavar="FILE", help="write the verdict as JSON")
    add("--junit", type=options.path, metavar="FILE", help="write the verdict as JUnit XML")

    options.add_fleet(parser)


def run(args: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from tt_policy_nodes.replay.bag_folders import namesake
    from tt_policy_nodes.replay.many import Drive, Fleet
    from tt_policy_nodes.replay.result import summary
    from tt_policy_nodes.replay.verdict_files import VerdictFiles

    if not (args.output or args.expect or args.expect_motion or args.report or args.json or args.junit):
        raise ConfigError("The replay would leave nothing behind. Give -o OUT_BAG, --expect BAG or --report FILE.")
    # Before the models load, which can take minutes.
    files = VerdictFiles(args.json, args.junit, args.report)
    files.reserve(args.bags, [args.output, *map(options.path, args.params_file)])
    bags, is_one = options.named_bags(args, args.output, args.expect)

    def drive(name: str, bag: Path) -> Drive:
        if is_one:
            return Drive(name, bag, args.output, args.expect, args.expect_motion)
        expected = args.expect and namesake(args.expect, name)
        return Drive(name, bag, args.output and args.output / name, expected, args.expect_motion)

    with logging_redirect_tqdm():
        if is_one and not args.ray_address:
            return 0 if _replay_here(args, files) else 1
        fleet = Fleet(_settings(args), files, args.ray_address, args.workers, resumes=not args.fresh)
        results = fleet.replay([drive(name, bag) for name, bag in bags.items()], options.show)
    print(summary(results))
    return 0 if all(results) else 1


def _replay_here(args: argparse.Namespace, files: VerdictFiles) -> Result:
    from tt_policy_nodes.bags.writer import require_new
    from tt_policy_nodes.replay import Replayer
    from tt_policy_nodes.replay.verdict_files import require_writable

    if args.output:
        require_writable(args.output)
        require_new(args.output)
    report = None
    if args.report:
        from tt_policy_nodes.replay.report import Report  # matplotlib is slow to import

        report = Report(args.report)
    with Replayer(**_settings(args), expect=None if args.expect_motion else args.expect) as replayer:
        result = replayer.run(
            args.bags[0], args.output, expect=args.expect, expect_motion=args.expect_motion, report=report
        )
    print(result, flush=True)
    files.write([result])
    if report:
        report.write()
    return result


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    """Replayer's."""
    times = {name: getattr(args, name) for name in ("start", "end", "latency", "horizon")}
    nodes = {"params_files": args.params_file, "ros_args": options.ros_arguments(args), "nodes": args.node}
    return {**nodes, **times, "tolerances": dict(args.tolerance)}


def _tolerance(text: str) -> tuple[str, float]:
    name, _, size = text.rpartition("=")
    try:
        return name.removesuffix(":") or "*", float(size)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number nor NAME=NUMBER") from None
