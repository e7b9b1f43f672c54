"""`tt-policy demo`."""

from __future__ import annotations

import argparse
import shlex

from tt_policy_nodes.demo.loopback import LAST_DOMAIN
from tt_policy_nodes.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", help="a new folder for the bag, the picture and the files (default: demo-N)")
    parser.add_argument("--backend", choices=("auto", "ttnn", "cuda", "torch"), default="auto")
    parser.add_argument("--checkpoint", help="your own GR00T for the arm: a folder or hub name")
    parser.add_argument("--model", help="your own planner for the car: a folder or hub name")
    parser.add_argument("--only", choices=("arm", "car"))
    parser.add_argument("--seed", type=int, default=0, help="decides the blocks, the route and the traffic")
    parser.add_argument("--domain", type=int, help="the DDS domain (default: one that the shell is not set to)")


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.seed < 2**63:
        raise ConfigError(f"--seed must be from 0 to 2^63 - 1, not {args.seed}.")
    if not 0 <= (args.domain or 0) <= LAST_DOMAIN:
        raise ConfigError(f"--domain must be from 0 to {LAST_DOMAIN}, not {args.domain}.")
    from tt_policy_nodes.demo.arm_world import ArmWorld
    from tt_policy_nodes.demo.car_world import CarWorld
    from tt_policy_nodes.demo.live import run_demo
    from tt_policy_nodes.demo.world import World
    from tt_policy_nodes.files import new_folder

    models: dict[type[World], str] = {}
    for name, kind, own in (("arm", ArmWorld, args.checkpoint), ("car", CarWorld, args.model)):
        if args.only in (None, name):
            models[kind] = own or str(kind.MODEL)
            print(f"The {name} is driven by {own or 'a built-in toy model, which knows this world and no other'}.")
    folder = new_folder(args.output, "demo")
    success = run_demo(folder.resolve(), models, args.backend, args.seed, args.domain)
    words = [folder / "bag", "--params-file", folder / "parameters.yaml", "--report", folder / "report.html"]
    print(f"Look at {folder / 'demo.gif'}, or try: tt-policy replay {shlex.join(map(str, words))}")
    return 0 if success else 1
