"""`tt-policy doctor`. What needs a library is imported late, so that this can say which library is missing."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tt_policy_nodes.backends.choice import BACKENDS, has_card
from tt_policy_nodes.cli.installation import check_card, check_python, check_ros
from tt_policy_nodes.cli.options import path
from tt_policy_nodes.control.findings import Finding

_LIVE_SECONDS = 5.0
_REPORT = Path("tt-policy-card.json")
_PICTURE = Path("tt-policy-cameras.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With a checkpoint and a robot file, the live robot or a bag is checked too. Nothing is commanded. "
        "--ros-args, last, takes -r FROM:=TO and -p NAME:=VALUE as the node does. "
        "The exit status is 1 if a check fails, and 0 otherwise."
    )
    add = parser.add_argument
    add("--params-file", action="append", default=[], metavar="FILE", help="the policy node's; may be repeated")
    add("--checkpoint", metavar="FOLDER", help="a GR00T checkpoint, in place of the parameter")
    add("--robot", metavar="FILE", help="a robot file, in place of the parameter")
    add("--backend", choices=BACKENDS, help="in place of the parameter")
    add("--bag", metavar="BAG", help="check a recording, not the live robot")
    add("--dataset", metavar="DATASET", help="the LeRobot dataset of training, to hold the robot file against")
    add("--calibration", type=path, action="append", default=[], metavar="FILE", help="LeRobot's; one for each arm")
    add("--picture", type=path, default=_PICTURE, metavar="FILE.png", help="of the cameras (default: %(default)s)")
    add(
        "--seconds",
        type=positive_seconds,
        help=f"how long to watch (default: {_LIVE_SECONDS:g} live, and the whole of a bag)",
    )
    add("--device-id", type=int, default=0, help="the card or GPU, where no robot is checked")
    add("--report", type=Path, metavar="FILE", help=f"for the results of running on the card (default: {_REPORT})")
    add("--no-run", action="store_true", help="do not run the kernels and the demo's models on the card")
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    wants_robot = bool(
        args.params_file or args.checkpoint or args.robot or args.bag or args.dataset or args.calibration
    )
    findings = _show("Installation", [*check_python(), *check_ros(is_needed=wants_robot and not args.bag)])
    if not (wants_robot or args.ros_args):
        backend = args.backend or "auto"
        is_usable = not _count(findings, "error")
        findings += _show("Device", check_card(backend, args.device_id))
        is_ready = backend in ("auto", "ttnn") and has_card() and not _count(findings, "error")
        if is_usable and (is_ready or args.report) and not args.no_run:
            from tt_policy_nodes.cli.card_check import run_on_card

            checks = run_on_card(backend == "mock", args.device_id, args.report or _REPORT, list(findings))
            findings += _show("On the card, which takes minutes while its kernels are new", checks)
    elif _count(findings, "error"):
        print("\nThe rest cannot be checked before the installation is mended.")
    else:
        from tt_policy_nodes.cli.robot_check import check_robot, node_settings

        setup, parameters = node_settings(args)
        findings += _show("Device", check_card(parameters["backend"], parameters["device_id"], parameters["precision"]))
        if wants_robot or parameters["checkpoint"] or parameters["robot"]:
            args.seconds = args.seconds or (None if args.bag else _LIVE_SECONDS)
            findings += _show(f"Bag {args.bag}" if args.bag else "Robot", check_robot(args, setup, parameters))
    errors = _count(findings, "error")
    print(f"\nErrors: {errors}. Warnings: {_count(findings, 'warning')}.")
    return 1 if errors else 0


def _show(title: str, findings: Iterable[Finding]) -> list[Finding]:
    print(title, flush=True)
    shown = []
    for finding in findings:
        print(f"  {finding.level:<8}{finding.text}", flush=True)
        shown.append(finding)
    return shown


def _count(findings: Iterable[Finding], level: str) -> int:
    return sum(finding.level == level for finding in findings)


def positive_seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
