"""`tt-policy doctor`. What needs a library is imported late, so that this can say which library is missing."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tt_policy_nodes.backends.choice import BACKENDS
from tt_policy_nodes.cli.installation import check_card, check_python, check_ros
from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.errors import ConfigError, PolicyNodesError

if TYPE_CHECKING:
    from tt_policy_nodes.control.robot import Robot
    from tt_policy_nodes.nodes.parameters import Parameters
    from tt_policy_nodes.policy.embodiment import Embodiment
    from tt_policy_nodes.replay.arguments import NodeSetup

_LIVE_SECONDS = 5.0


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
    add("--seconds", type=_seconds, help=f"how long to watch (default: {_LIVE_SECONDS:g} live, and the whole of a bag)")
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    wants_robot = bool(args.params_file or args.checkpoint or args.robot or args.bag)
    findings = _show("Installation", [*check_python(), *check_ros(is_needed=wants_robot and not args.bag)])
    if not (wants_robot or args.ros_args):
        findings += _show("Device", check_card(args.backend or "auto", 0))
    elif _count(findings, "error"):
        print("\nThe rest cannot be checked before the installation is mended.")
    else:
        setup, parameters = _settings(args)
        findings += _show("Device", check_card(parameters["backend"], parameters["device_id"], parameters["precision"]))
        if wants_robot or parameters["checkpoint"] or parameters["robot"]:
            findings += _show(f"Bag {args.bag}" if args.bag else "Robot", _check_robot(args, setup, parameters))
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


def _settings(args: argparse.Namespace) -> tuple[NodeSetup, Parameters]:
    from tt_policy_nodes.nodes.assembly import KINDS, node_class, parameter_names
    from tt_policy_nodes.nodes.parameters import Parameters
    from tt_policy_nodes.replay.arguments import node_setups

    (setup,) = node_setups(args.params_file, args.ros_args, ["policy"])
    flags: dict[str, Any] = {name: getattr(args, name) for name in ("checkpoint", "robot", "backend")}
    values = {**setup.values, **{name: value for name, value in flags.items() if value}}
    return setup, Parameters(setup.node.PARAMETERS, values, parameter_names(map(node_class, KINDS)))


def _check_robot(args: argparse.Namespace, setup: NodeSetup, parameters: Parameters) -> Iterator[Finding]:
    from tt_policy_nodes.control.groups import action_groups
    from tt_policy_nodes.control.robot_file import load_robot
    from tt_policy_nodes.policy.registry import read_embodiment

    if not (parameters["checkpoint"] and parameters["robot"]):
        raise ConfigError("Give --checkpoint and --robot, or a --params-file that sets both for groot_policy.")
    try:
        robot = load_robot(parameters["robot"])
        embodiment = read_embodiment(parameters["checkpoint"], robot.embodiment, robot.data_config)
        groups = action_groups(robot, embodiment)
        yield Finding("ok", f"The robot file fits the checkpoint's '{embodiment.tag}'.")
        if velocities := [group.name for group in groups if group.is_velocity and group.action.route]:
            yield Finding(
                "warning",
                f"Velocities are sent for {', '.join(velocities)}. If the node is killed or its link is cut, the last "
                "one stays in force. Set a time-out in the robot's controller or driver.",
            )
        for key, size in embodiment.camera_sizes.items():
            if key in robot.cameras and robot.cameras[key].size != tuple(size):
                yield Finding(
                    "warning", f"cameras.{key} was {size[0]}x{size[1]} in training, unlike in the robot file."
                )
        if args.bag:
            yield from _check_bag(args, setup, parameters, robot, embodiment)
        else:
            yield from _check_live(args, setup, robot, embodiment)
    except PolicyNodesError as error:
        yield Finding("error", str(error))


def _check_live(args: argparse.Namespace, setup: NodeSetup, robot: Robot, embodiment: Embodiment) -> list[Finding]:
    from tt_policy_nodes.nodes.policy.checks import InputMonitor
    from tt_policy_nodes.ros.peer import joined

    rules = [("__ns", setup.namespace), *setup.remappings]
    arguments = [word for source, target in rules for word in ("-r", f"{source}:={target}")]
    clock = f"use_sim_time:={str(setup.values.get('use_sim_time', False)).lower()}"
    with joined("doctor", ["--ros-args", *arguments, "-p", clock, "--log-level", "error"]) as peer:
        monitor = InputMonitor(peer, robot, embodiment)
        peer.spin_until(lambda: False, args.seconds or _LIVE_SECONDS)
        return monitor.findings(recorded=False)


def _check_bag(
    args: argparse.Namespace, setup: NodeSetup, parameters: Parameters, robot: Robot, embodiment: Embodiment
) -> list[Finding]:
    from tt_policy_nodes.bags.reader import FOR_EVER, Bag
    from tt_policy_nodes.messages.codec import SECOND
    from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
    from tt_policy_nodes.nodes.policy.checks import InputMonitor
    from tt_policy_nodes.replay.playback import clock_at, play

    class Quiet(Lockstep):
        def logged(self, *line: object) -> None:
            """The findings say it all."""

    with Bag(args.bag) as bag:
        world = Quiet(clock_at(bag, 0))
        monitor = InputMonitor(
            LockstepHost(world, setup.name, parameters, setup.namespace, setup.remappings), robot, embodiment
        )
        play(bag, world, stop=min(bag.start + round(args.seconds * SECOND), FOR_EVER) if args.seconds else FOR_EVER)
        findings = [*monitor.findings(recorded=True), *(Finding("warning", damage) for damage in bag.damage)]
        if _count(findings, "error"):
            findings.append(Finding("ok", f"The bag has {', '.join(sorted(bag.topics)) or 'no topic'}."))
        return findings


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
