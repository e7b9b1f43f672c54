"""The doctor's checks of a live robot or a bag against a checkpoint."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from tt_policy_nodes.bags.reader import FOR_EVER, Bag
from tt_policy_nodes.commissioning.calibration import read_calibration
from tt_policy_nodes.commissioning.checks import check_file, check_zero
from tt_policy_nodes.commissioning.empty_keys import empty_keys
from tt_policy_nodes.commissioning.urdf import Urdf
from tt_policy_nodes.control.cuts import cut_embodiment
from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import ConfigError, PolicyNodesError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.assembly import KINDS, node_class, parameter_names
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy.checks import InputMonitor
from tt_policy_nodes.nodes.policy.rows import describe_rows
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.registry import open_checkpoint
from tt_policy_nodes.replay.arguments import NodeSetup, node_setups
from tt_policy_nodes.replay.playback import Unheard, clock_at, play

_Seen = tuple[list[Finding], InputMonitor]


def node_settings(args: argparse.Namespace) -> tuple[NodeSetup, Parameters]:
    (setup,) = node_setups(args.params_file, args.ros_args, ["policy"])
    flags = {name: getattr(args, name) for name in ("checkpoint", "robot", "backend")}
    values = {**setup.values, **{name: value for name, value in flags.items() if value}}
    return setup, Parameters(setup.node.PARAMETERS, values, parameter_names(map(node_class, KINDS)))


def check_robot(args: argparse.Namespace, setup: NodeSetup, parameters: Parameters) -> Iterator[Finding]:
    if not (parameters["checkpoint"] and parameters["robot"]):
        raise ConfigError("Give --checkpoint and --robot, or a --params-file that sets both for groot_policy.")
    try:
        checkpoint, path = open_checkpoint(parameters["checkpoint"]), Path(parameters["robot"]).expanduser()
        if empty := empty_keys(path, checkpoint):
            yield from (Finding("error", f"{path} leaves {key} empty. Fill it in or remove it.") for key in empty)
            return
        robot = load_robot(path)
        embodiment = cut_embodiment(robot, checkpoint.embodiment(robot.embodiment, robot.data_config))
        groups = action_groups(robot, embodiment)
        yield Finding("ok", f"The robot file fits the checkpoint's '{embodiment.tag}'.")
        yield from (Finding("ok", line) for line in describe_rows(robot, embodiment, groups))
        if velocities := [group.name for group in groups if group.is_velocity and group.action.route]:
            yield Finding(
                "warning",
                f"Velocities are sent for {', '.join(velocities)}. If the node is killed or its link is cut, the last "
                "one stays in force. Set a time-out in the robot's controller or driver.",
            )
        dataset = Dataset(args.dataset) if args.dataset else None
        calibration = read_calibration(args.calibration)
        yield from check_file(robot, embodiment, groups, dataset, calibration)
        if args.bag:
            findings, monitor = _check_bag(args, setup, parameters, robot, embodiment)
        else:
            findings, monitor = _check_live(args.seconds, setup, robot, embodiment)
        yield from findings
        if calibration and monitor.urdf:
            yield from check_zero(robot, embodiment, groups, dataset, calibration, Urdf(monitor.urdf, "The URDF"))
        if dataset:
            from tt_policy_nodes.commissioning.picture import compare_cameras  # matplotlib is slow to import

            yield compare_cameras(args.picture, monitor.pictures, embodiment, dataset)
    except PolicyNodesError as error:
        yield Finding("error", str(error))


def _check_live(seconds: float, setup: NodeSetup, robot: Robot, embodiment: Embodiment) -> _Seen:
    from tt_policy_nodes.ros.peer import joined  # a bag is checked without ROS

    rules = [("__ns", setup.namespace), *setup.remappings]
    arguments = [word for source, target in rules for word in ("-r", f"{source}:={target}")]
    clock = f"use_sim_time:={str(setup.values.get('use_sim_time', False)).lower()}"
    with joined("doctor", ["--ros-args", *arguments, "-p", clock, "--log-level", "error"]) as peer:
        monitor = InputMonitor(peer, robot, embodiment)
        peer.spin_until(lambda: False, seconds)
        peer.wait_for_answers()
        return monitor.findings(recorded=False), monitor


def _check_bag(
    args: argparse.Namespace, setup: NodeSetup, parameters: Parameters, robot: Robot, embodiment: Embodiment
) -> _Seen:
    with Bag(args.bag) as bag:
        world = Unheard(clock_at(bag, 0))
        host = LockstepHost(world, setup.name, parameters, setup.namespace, setup.remappings)
        monitor = InputMonitor(host, robot, embodiment)
        stop = min(bag.start + round(args.seconds * SECOND), FOR_EVER) if args.seconds else FOR_EVER
        notes = [play(bag, world, stop=stop), *bag.damage]
        findings = [*monitor.findings(recorded=True), *(Finding("warning", note) for note in notes if note)]
        if any(finding.level == "error" for finding in findings):
            findings.append(Finding("ok", f"The bag has {', '.join(sorted(bag.topics)) or 'no topic'}."))
        return findings, monitor
