"""`tt-policy score`."""

from __future__ import annotations

import argparse
import math

from tt_policy_nodes.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--ros-args, last, takes -r FROM:=TO and -p NAME:=VALUE as a live node does. "
        "The exit status is 0 if every bag passes, 1 if one does not, and 2 if nothing could be scored."
    )
    add = parser.add_argument
    add("bags", nargs="+", type=options.path, metavar="BAG", help="a bag's folder or file, or a folder of bags")
    options.add_parameter_files(parser)
    add("--plans", choices=("ours", "recorded"), help="by default ours if the parameters name a model")
    add("--topic", help="of the recorded plans; by default the planner's candidates, else its trajectory")
    add("--map", type=options.path, metavar="FILE.osm", help="in place of map_path and of the bag's map")
    add("--warm-up", type=float, default=3.0, metavar="SECONDS", help="whose plans are left out (default: 3)")
    add("--horizon", type=float, default=math.inf, metavar="SECONDS", help="of plans, for contacts, rules and comfort")
    options.add_limits_and_verdict(parser)
    options.add_fleet(parser)


def run(args: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from tt_policy_nodes.cli.verdict import reserved_files
    from tt_policy_nodes.replay.many import Fleet
    from tt_policy_nodes.replay.result import summary
    from tt_policy_nodes.scoring import Score, Scorer
    from tt_policy_nodes.scoring.many import score_fleet
    from tt_policy_nodes.scoring.measures import OPEN_LOOP
    from tt_policy_nodes.scoring.report import write_report

    files = reserved_files(args, Score, args.bags)
    bags, is_one = options.named_bags(args)
    settings = {
        "params_files": args.params_file,
        "ros_args": options.ros_arguments(args),
        "plans": args.plans,
        "topic": args.topic,
        "map_path": args.map,
        "limits": options.limits(args, OPEN_LOOP),
        "warm_up": args.warm_up,
        "horizon": args.horizon,
        "pictures": bool(args.report),
    }
    with logging_redirect_tqdm():
        if not is_one or args.ray_address:
            fleet = Fleet(settings, files, args.ray_address, args.workers, resumes=not args.fresh)
            results = score_fleet(fleet, bags, options.show)
            print(summary(results))
            return 0 if all(results) else 1
        with Scorer(**settings) as scorer:
            result = scorer.run(args.bags[0])
    print(result)
    files.write([result])
    if args.report:
        write_report(args.report, [result])
    return 0 if result else 1
