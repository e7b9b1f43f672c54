"""`tt-policy run`."""

from __future__ import annotations

import argparse
from itertools import pairwise
from pathlib import Path

from tt_policy_nodes.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s {policy,planner,both} [--ros-args ...]"
    parser.epilog = "Example: tt-policy run policy --ros-args --params-file policy.yaml -p backend:=torch"
    parser.add_argument("nodes", choices=("policy", "planner", "both"), help="both share one process and one card")
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    from tt_policy_nodes.nodes.assembly import KINDS, node_class
    from tt_policy_nodes.ros.process import run_nodes

    for flag, value in pairwise(args.ros_args):
        if flag == "--params-file" and not Path(value).exists():
            raise ConfigError(f"The parameter file {value} does not exist.")
    run_nodes([node_class(kind) for kind in KINDS if args.nodes in (kind, "both")], args.ros_args)
    return 0
