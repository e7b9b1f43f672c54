"""`tt-policy sim`."""

from __future__ import annotations

import argparse
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tt_policy_nodes.cli import options
from tt_policy_nodes.demo.loopback import LAST_DOMAIN
from tt_policy_nodes.errors import ConfigError, require_extra

if TYPE_CHECKING:
    from tt_policy_nodes.sim.result import EpisodeResult
    from tt_policy_nodes.sim.scene import Scene

_ONLY_LOCKSTEP = ("episodes", "latency", "films", "all_frames", "limit", "limits", "report", "json", "junit")
_ONLY_LIVE = ("domain", "speed")
_EPISODES, _LATENCY, _FILMS = 20, 0.1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Without --model it runs the demo's arm. --ros-args, last, takes -p and -r as a live node does. "
        "The exit status is 0, or 1 if a limit is not kept or an episode cannot be played, and 2 on an error."
    )
    parser.set_defaults(ros_args=[])
    add = parser.add_argument
    add("--checkpoint", help="a folder or hub name")
    add("--robot", type=options.path, metavar="FILE.yaml", help="the robot file")
    add("--model", type=options.path, metavar="FILE", help="the robot and its scene as MJCF, or the robot as a URDF")
    add("--task", type=options.path, metavar="FILE.yaml", help="start and goals (default: MODEL.task.yaml, if there)")
    add("--instruction", help="in place of the task's")
    add("--judge", metavar="FILE.py:FUNCTION", help="a function of MuJoCo's model and data that is true at the goal")
    add("--time-limit", type=_number(float, 0.1, 3600), metavar="SECONDS", help="in place of the task's")
    add("--seed", type=_number(int, 0, 2**62), default=0, help="of the first episode (default: 0)")
    add("--backend", choices=("auto", "ttnn", "cuda", "torch"))
    add("--params-file", action="append", default=[], metavar="FILE", help="a ROS parameter file; may be repeated")
    add("--plain", action="store_true", help="draw no shadows, reflections or antialiasing; much faster without a GPU")
    add("-o", "--output", type=options.path, help="a new folder for the report, films and bags (default: sim-N)")

    add = parser.add_argument_group("in lockstep").add_argument
    add("--episodes", type=_number(int, 1, 100_000), metavar="N", help=f"(default: {_EPISODES})")
    add("--latency", type=float, metavar="SECONDS", help=f"that an inference takes (default: {_LATENCY})")
    add(
        "--films", type=_number(int, 0, 100_000), metavar="N", help=f"of successes, and of failures (default: {_FILMS})"
    )
    add("--all-frames", action="store_true", default=None, help="draw and record the frames that are not used too")
    add("--limit", action="append", metavar="NAME=SIZE", help="as success_rate=0.9; may be repeated")
    add("--limits", action="append", metavar="FILE", help="a YAML file of them, over which --limit wins")
    add("--report", type=options.path, metavar="FILE.html", help="in place of report.html in the output folder")
    add("--json", type=options.path, metavar="FILE", help="write the verdict as JSON")
    add("--junit", type=options.path, metavar="FILE", help="write the verdict as JUnit XML")

    add = parser.add_argument_group("over DDS").add_argument
    add("--live", action="store_true", help="serve the world on loopback, for a node that you start")
    add(
        "--domain", type=_number(int, 0, LAST_DOMAIN), help="the DDS domain (default: one that the shell is not set to)"
    )
    add("--speed", type=_number(float, 0.001, 1), help="of the clock; lower it for a slow back end (default: 1)")


def run(args: argparse.Namespace) -> int:
    for name in _ONLY_LOCKSTEP if args.live else _ONLY_LIVE:
        if getattr(args, name) is not None:
            raise ConfigError(f"--{name.replace('_', '-')} {'does not go with' if args.live else 'needs'} --live.")
    require_extra("sim", "The simulator", "mujoco")
    from tt_policy_nodes.sim.opengl import choose_backend

    choose_backend()
    return _serve(args) if args.live else _judge(args)


def _judge(args: argparse.Namespace) -> int:
    from tt_policy_nodes.cli.verdict import reserved_files
    from tt_policy_nodes.files import new_folder
    from tt_policy_nodes.sim.report import write_report
    from tt_policy_nodes.sim.result import MEASURES, SimResult
    from tt_policy_nodes.sim.simulator import Simulator

    args.limit, args.limits = args.limit or [], args.limits or []
    files = reserved_files(args, SimResult, [args.model or "the demo's arm"], [args.output])
    limits, scene = options.limits(args, MEASURES), _scene(args)
    with Simulator(
        scene,
        latency=_LATENCY if args.latency is None else args.latency,
        limits=limits,
        films=_FILMS if args.films is None else args.films,
        plain=args.plain,
        all_frames=bool(args.all_frames),
    ) as simulator:
        if not scene.is_judged:  # said now, since a large model takes hours over these episodes
            print("Nothing judges the episodes, so each runs to its time limit and there is no success rate.")
        if scene.has_one_start and args.episodes != 1:
            print("Every episode starts alike. A task file's 'joints' and 'bodies' vary the start.")
        folder, began = new_folder(args.output, "sim"), time.perf_counter()
        result = simulator.run(range(args.seed, args.seed + (args.episodes or _EPISODES)), folder, _printer())
    files.write([result])
    report = args.report or folder / "report.html"
    write_report(report, result, simulator.views)
    print(
        f"{result.duration:.1f} s were simulated in {time.perf_counter() - began:.1f} s, of which "
        f"{simulator.renderer.seconds:.1f} s went to {simulator.renderer.frames} frames.\n"
        f"{result}\nLook at {report}. The films and bags are in {folder}."
    )
    return 0 if result else 1


def _serve(args: argparse.Namespace) -> int:
    from tt_policy_nodes.files import new_folder
    from tt_policy_nodes.sim.live import serve

    scene = _scene(args)
    serve(scene, new_folder(args.output, "sim").resolve(), args.seed, args.domain, args.speed or 1.0, args.plain)
    return 0


def _scene(args: argparse.Namespace) -> Scene:
    from tt_policy_nodes.demo.world import MODELS
    from tt_policy_nodes.resources import data_folder
    from tt_policy_nodes.sim.goals import load_judge
    from tt_policy_nodes.sim.scene import Scene

    checkpoint, robot, model = args.checkpoint, args.robot, args.model
    if not args.model:
        if args.checkpoint or args.robot:
            raise ConfigError("--model is missing. Give your robot as MJCF or URDF: see docs/sim.md.")
        example = data_folder("config") / "sim"
        checkpoint, robot, model = MODELS / "arm", example / "robot.yaml", example / "scene.xml"
        print(f"No model is named, so the demo's toy drives the demo's arm. Its files are in {example}.")
    scene = Scene(
        checkpoint,
        robot,
        model,
        args.task,
        instruction=args.instruction,
        judge=load_judge(args.judge) if args.judge else None,
        time_limit=args.time_limit,
        params_files=args.params_file,
        ros_args=[*args.ros_args, *(["-p", f"backend:={args.backend}"] if args.backend else [])],
        is_live=args.live,
    )
    if scene.task_path and not args.task:
        print(f"The task is {scene.task_path}.")
    return scene


def _printer() -> Callable[[EpisodeResult], None]:
    """Each episode on a line, with those of its warnings that are new but for their numbers."""
    said: set[str] = set()

    def show(episode: EpisodeResult) -> None:
        print(episode, flush=True)
        for warning in episode.warnings:
            if (wording := re.sub(r"[-\d.]+", "", warning)) not in said:
                said.add(wording)
                print(f"  at {warning}", flush=True)

    return show


def _number(kind: type[float] | type[int], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}, not {text}")
        return value

    return number
