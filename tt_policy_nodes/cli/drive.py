"""`tt-policy drive`."""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tt_policy_nodes.cli import options
from tt_policy_nodes.errors import ConfigError

if TYPE_CHECKING:
    from tt_policy_nodes.driving import Scenario


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--ros-args, last, takes -p NAME:=VALUE as a live node does. "
        "The exit status is 0 if every scenario passes, 1 if one does not, and 2 on an error."
    )
    add = parser.add_argument
    add(
        "scenarios",
        nargs="*",
        metavar="SCENARIO",
        help="a file, a folder, or a shipped one's name (default: all those)",
    )
    options.add_parameter_files(parser)
    add("--model", help="a folder or hub name, in place of the parameters' model; with neither, the demo's toy")
    add("--map", type=options.path, metavar="FILE.osm", help="in place of the scenarios' own")
    add("--route", type=_ids, metavar="ID,ID,...", help="lanelets, in place of the scenarios' own")
    add("--latency", type=float, metavar="SECONDS", help="that an inference takes, in place of the scenarios' own")
    add("-o", "--output", type=options.path, help="a new folder for each scenario's film and bag (default: drive-N)")
    options.add_limits_and_verdict(parser)


def run(args: argparse.Namespace) -> int:
    from tt_policy_nodes.cli.verdict import reserved_files
    from tt_policy_nodes.demo.world import MODELS
    from tt_policy_nodes.driving import Driver
    from tt_policy_nodes.driving.scenario import shipped
    from tt_policy_nodes.files import new_folder
    from tt_policy_nodes.replay.result import summary
    from tt_policy_nodes.scoring.measures import CLOSED_LOOP
    from tt_policy_nodes.scoring.report import write_report
    from tt_policy_nodes.scoring.result import DriveScore

    sources = args.scenarios or shipped()
    files = reserved_files(args, DriveScore, sources, [args.output])
    limits = options.limits(args, CLOSED_LOOP)
    with Driver(
        args.params_file,
        ros_args=options.ros_arguments(args),
        model=args.model,
        limits=limits,
        pictures=bool(args.report),
    ) as driver:
        stages = [driver.stage(scenario) for scenario in _scenarios(sources, args)]  # before a model loads
        if not driver.has_model:
            print("No model is named, so the demo's toy drives. It knows the built-in town and nothing else.")
            driver.use_model(MODELS / "car")
        driver.check_model()
        folder, results = new_folder(args.output, "drive"), []
        for stage in stages:
            name = re.sub(r"[^\w -]", "_", stage.scenario.name)[:60]
            places = (folder / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
            results.append(driver.run(stage, next(place for place in places if not place.exists())))
            print(results[-1], flush=True)
    files.write(results)
    if args.report:
        write_report(args.report, results)
    print(f"{summary(results)}\nThe films and bags are in {folder}.")
    return 0 if all(results) else 1


def _scenarios(sources: list[str], args: argparse.Namespace) -> Iterator[Scenario]:
    from tt_policy_nodes.driving.scenario import LONGEST_LATENCY, find_scenarios, load_scenario

    if args.latency is not None and not 0 <= args.latency <= LONGEST_LATENCY:
        raise ConfigError(f"--latency must be from 0 to {LONGEST_LATENCY} s, not {args.latency}.")
    given = {"map": args.map and str(args.map.absolute()), "route": args.route, "latency": args.latency}
    for path in (path for source in sources for path in find_scenarios(source)):
        yield load_scenario(path).model_copy(update={key: it for key, it in given.items() if it is not None})


def _ids(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\[?\s*-?\d{1,19}([\s,]+-?\d{1,19})*\s*\]?", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of lanelet ids, such as 12,13,20")
    return tuple(map(int, re.findall(r"-?\d+", text)))
