"""Finds the command, and turns the errors that a user can mend into one message.

A command is a module with `add_arguments(parser)` and `run(args) -> int`. One that sets the default `ros_args=[]`
on its parser gets everything from `--ros-args` on there.
"""

from __future__ import annotations

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.terminal import PrintableFormatter, PrintableStream, printable

COMMANDS = {
    "demo": "drive a simulated arm and car with two toy models",
    "init": "write a robot file from a checkpoint, its dataset and the live robot",
    "doctor": "check the installation, the card, and a robot or a bag against a checkpoint",
    "eval": "measure a checkpoint's actions against a LeRobot dataset",
    "run": "run the policy node, the planner node or both",
    "task": "give the policy node a task, and wait for its end",
    "device": "start the device server, or show its status",
    "serve": "answer Isaac-GR00T's policy clients over ZeroMQ",
    "replay": "run the nodes on a bag, and compare the result",
    "export": "make LeRobot episodes from a bag",
    "score": "judge the planner's plans against the drive that a bag recorded",
    "drive": "judge the planner in closed loop, in scripted scenarios",
    "sim": "judge a checkpoint in closed loop, on your robot's model in MuJoCo",
    "bench": "measure the models on this machine",
}
ERROR_STATUS = 2  # as argparse's; 1 is left for a verdict
_OTHER_PYTHON = "Use the interpreter that has this package's dependencies. A launch file takes it as python:=PATH."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--ros-args") if "--ros-args" in words else len(words)
    parser = _Parser(
        prog="tt-policy", description="GR00T and the Diffusion Planner as ROS 2 nodes, on a card, a GPU or a CPU."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tt_policy_nodes").setLevel(logging.INFO)
    try:
        for name, summary in COMMANDS.items():
            command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
            if words[:1] == [name]:  # the others' imports are not worth waiting for
                module = importlib.import_module(f"tt_policy_nodes.cli.{name}")
                module.add_arguments(command)
        args = parser.parse_args(words[:split])
        if words[split:]:
            if "ros_args" not in args:
                parser.error(f"{args.command} takes no --ros-args")
            args.ros_args = words[split:]
        with redirect_stdout(PrintableStream(sys.stdout)):
            return module.run(args)
    except PolicyNodesError as error:
        print(f"tt-policy: error: {printable(str(error))}", file=sys.stderr)
        return ERROR_STATUS
    except ImportError as error:
        if (error.name or "").startswith("tt_policy_nodes"):
            raise
        print(f"tt-policy: error: {sys.executable} lacks a library: {error}. {_OTHER_PYTHON}", file=sys.stderr)
        return ERROR_STATUS
    except KeyboardInterrupt:
        print("tt-policy: interrupted", file=sys.stderr)
        return 130
