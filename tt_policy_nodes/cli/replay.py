"""`tt-policy replay`."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from tt_policy_nodes.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--ros-args, last, takes -r FROM:=TO and -p NAME:=VALUE as a live node does. "
        "The exit status is 0 if every bag passes, 1 if one does not, and 2 if nothing could be replayed."
    )
    add = parser.add_argument
    add("bags", nargs="+", type=_path, metavar="BAG", help="a bag's folder, or its .mcap or .db3 file")
    add("--params-file", action="append", default=[], metavar="FILE", help="a ROS parameter file; may be repeated")
    add("--node", action="append", default=[], metavar="NODE", help="policy or planner, for `/**` files")
    add("-o", "--output", type=_path, metavar="OUT_BAG", help="a new bag; for several bags, a folder of them")
    add("--start", type=float, default=0.0, metavar="SECONDS", help="from the bag's beginning")
    add("--end", type=float, default=math.inf, metavar="SECONDS", help="from the bag's beginning")
    add("--latency", type=float, default=0.0, metavar="SECONDS", help="that an inference takes on the bag's clock")

    add = parser.add_argument_group("the verdict").add_argument
    add("--expect", type=_path, metavar="BAG", help="an earlier output or a recording; for several bags, their folder")
    add("--expect-motion", action="store_true", help="compare with the measured motion, by default that in BAG itself")
    add(
        "--tolerance",
        action="append",
        default=[],
        type=_tolerance,
        metavar="[NAME=]SIZE",
        help="for an action group, for `trajectory`, or for all; may be repeated; inf leaves an output out",
    )
    add("--horizon", type=float, default=math.inf, metavar="SECONDS", help="compare only so far into each prediction")
    add("--report", type=_path, metavar="FILE.html", help="write a page with plots and pictures")
    add("--json", type=_path, metavar="FILE", help="write the verdict as JSON")
    add("--junit", type=_path, metavar="FILE", help="write the verdict as JUnit XML")
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from tt_policy_nodes.bags.writer import require_new
    from tt_policy_nodes.files import write_text
    from tt_policy_nodes.replay import Replayer
    from tt_policy_nodes.replay.report import Report
    from tt_policy_nodes.replay.result import as_json, as_junit

    if not (args.output or args.expect or args.expect_motion or args.report or args.json or args.junit):
        raise ConfigError("The replay would leave nothing behind. Give -o OUT_BAG, --expect BAG or --report FILE.")
    # Before the models load, which can take minutes.
    if not any(bag.exists() for bag in args.bags):
        raise ConfigError(f"The bag {args.bags[0]} does not exist.")
    outputs = _for_each(args.bags, args.output)
    for path in filter(None, outputs):
        require_new(path)
    for file in filter(None, (args.report, args.json, args.junit)):
        if file.is_dir() or file.suffix in (".mcap", ".db3", ".zstd", ".yaml"):
            raise ConfigError(f"{file} is a folder or is named like an input. Give the verdict a file of its own.")

    report = Report(args.report) if args.report else None
    results, expected = [], _for_each(args.bags, args.expect)
    with (
        logging_redirect_tqdm(),
        Replayer(
            args.params_file,
            ros_args=args.ros_args,
            nodes=args.node,
            start=args.start,
            end=args.end,
            latency=args.latency,
            tolerances=dict(args.tolerance),
            horizon=args.horizon,
            expect=None if args.expect_motion else expected[0],
        ) as replayer,
    ):
        for bag, output, expect in zip(args.bags, outputs, expected, strict=True):
            results.append(replayer.run(bag, output, expect=expect, expect_motion=args.expect_motion, report=report))
            print(results[-1], flush=True)
    if len(results) > 1:
        print(f"{sum(map(bool, results))} of {len(results)} bags passed.")
    if report:
        report.write()
    for file, render in ((args.json, as_json), (args.junit, as_junit)):
        if file:
            write_text(file, render(results))
    return 0 if all(results) else 1


def _for_each(bags: list[Path], place: Path | None) -> list[Path | None]:
    """`place` itself for one bag. For several it is a folder, with an entry named after each."""
    if place is None or len(bags) == 1:
        return [place] * len(bags)
    names = [bag.resolve().name if bag.is_dir() else Path(bag.name.removesuffix(".zstd")).stem for bag in bags]
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [place / (f"{name}-{count + 1}" if count else name) for name, count in zip(names, repeats, strict=True)]


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _tolerance(text: str) -> tuple[str, float]:
    name, _, size = text.rpartition("=")
    try:
        return name.removesuffix(":") or "*", float(size)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number nor NAME=NUMBER") from None
