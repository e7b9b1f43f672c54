"""`tt-policy run`."""

from __future__ import annotations

import argparse
from itertools import pairwise
from pathlib import Path

from tt_policy_nodes.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s {policy,planner,both} [--ros-args ...]"
    parser.epilog = "Example: tt-policy run policy --ros-args --params-file policy.yaml -p backend:=torch"
    parser.add_argument(
        "nodes", choices=("policy", "planner", "both"), help="both share one card, and a node that dies is restarted"
    )
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    from tt_policy_nodes.nodes.assembly import KINDS, node_class
    from tt_policy_nodes.ros.deployment import OnServer
    from tt_policy_nodes.ros.process import run_nodes
    from tt_policy_nodes.ros.supervisor import Supervisor

    for flag, value in pairwise(args.ros_args):
        if flag == "--params-file" and not Path(value).exists():
            raise ConfigError(f"The parameter file {value} does not exist.")
    if args.nodes == "both":
        Supervisor([node_class(kind) for kind in KINDS], args.ros_args).run()
    else:
        run_nodes([node_class(args.nodes)], args.ros_args, OnServer())
    return 0
